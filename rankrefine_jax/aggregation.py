"""Place queries among anchors of known position, and score the order that results."""

from rankrefine_jax._models.aggregation.orders import MergedOrder, kendall_tau, merge_order
from rankrefine_jax._models.aggregation.ranks import order_rank, softmax_rank

__all__ = ["MergedOrder", "kendall_tau", "merge_order", "order_rank", "softmax_rank"]

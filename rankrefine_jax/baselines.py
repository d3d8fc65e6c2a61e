"""Earlier ways to use comparisons: on their own, averaged with a prediction, or as bounds on it."""

from rankrefine_jax._models.paper.baselines import Estimate, projection, rank_only, rankrefine

__all__ = ["Estimate", "projection", "rank_only", "rankrefine"]

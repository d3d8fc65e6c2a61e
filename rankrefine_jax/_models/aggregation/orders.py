"""One order of queries and anchors, and its agreement with the true one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class MergedOrder(NamedTuple):
    """An order of `n` queries and `k` anchors, in which item `n + i` is anchor `i`.

    Attributes:
        order: The items from first to last, padding at the end. Shape `(*batch, n + k)`.
        places: Each item's place in that order, from 0, or NaN for padding. The same shape.
    """

    order: Array
    places: Array


def merge_order(ranks: ArrayLike, positions: ArrayLike) -> MergedOrder:
    """Sort queries, by their ranks, in among the anchors, by their positions.

    On a tie a query comes before an anchor, and otherwise the order given is kept.

    Args:
        ranks: The queries' ranks, shape `(*batch, n)`. NaN pads a shorter list.
        positions: The anchors' positions, shape `(*batch, k)` or `(k,)`. NaN pads here too.

    >>> merged = merge_order(jnp.array([1.5, -0.5]), jnp.array([0, 1, 2]))
    >>> merged.order.tolist(), merged.places.tolist()
    ([1, 2, 3, 0, 4], [3.0, 0.0, 1.0, 2.0, 4.0])
    """
    ranks, positions = jnp.asarray(ranks), jnp.asarray(positions)
    if 0 in (ranks.ndim, positions.ndim) or positions.shape[:-1] not in ((), ranks.shape[:-1]):
        raise ValueError(
            "ranks must have shape (*batch, n) and positions (*batch, k) or (k,), "
            f"not {ranks.shape} and {positions.shape}"
        )
    positions = jnp.broadcast_to(positions, (*ranks.shape[:-1], positions.shape[-1]))
    with jax.numpy_dtype_promotion("standard"):
        keys = jnp.concatenate([ranks, positions], axis=-1) * 1.0
    order = jnp.argsort(keys, stable=True)
    places = jnp.argsort(order).astype(keys.dtype)
    return MergedOrder(order, jnp.where(jnp.isnan(keys), jnp.nan, places))


@jax.jit
def kendall_tau(predicted: ArrayLike, truth: ArrayLike) -> Array:
    """Kendall's tau, pooled over a batch of lists so that every pair counts the same.

        tau = sum(concordant pairs - discordant pairs) / sum(pairs)

    Pairs are formed within a list, and those tied in `truth` are left out. Without ties this is
    `1 - 4 sum(inversions) / sum(n (n - 1))`. A list takes `O(n log^2 n)` time and `O(n)` memory.

    Args:
        predicted: Each item's predicted place, or any number that sorts as it does.
        truth: Each item's true place or value. Both have shape `(*batch, n)`. NaN here pads a
            shorter list.

    Returns:
        A scalar from -1 to 1. It is NaN if there is no pair, or if an item that is not padding
        has a NaN prediction.

    >>> print(f"{kendall_tau(jnp.array([0, 2, 1, 3]), jnp.array([0, 1, 2, 3])):.3f}")
    0.667
    """
    predicted, truth = jnp.asarray(predicted), jnp.asarray(truth)
    if predicted.shape != truth.shape or truth.ndim == 0:
        raise ValueError(
            "predicted and truth must have the same shape (*batch, n), "
            f"not {predicted.shape} and {truth.shape}"
        )
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(predicted, truth, float)
    if truth.size == 0:
        return jnp.array(jnp.nan, dtype)
    count = jnp.vectorize(_count_pairs, signature="(n),(n)->(),()")
    balance, pairs = count(predicted, truth)
    is_missing = jnp.any(jnp.isnan(predicted) & ~jnp.isnan(truth))
    return jnp.where(is_missing, jnp.nan, balance.sum() / pairs.sum()).astype(dtype)


def _count_pairs(predicted: Array, truth: Array) -> tuple[Array, Array]:
    """Concordant less discordant pairs, and all the pairs that `truth` orders."""
    is_item = ~jnp.isnan(truth)
    predicted, truth = (jnp.searchsorted(jnp.sort(x), x) for x in (predicted, truth))

    def discordant(keys: Array) -> Array:
        # Padding sorts last in both, so it inverts nothing.
        keys = jnp.where(is_item, keys, keys.size)
        return _count_inversions(keys[jnp.lexsort((keys, truth))])

    return discordant(-predicted) - discordant(predicted), truth.sum(where=is_item, dtype=float)


def _count_inversions(keys: Array) -> Array:
    """Count as a merge sort does: at each level, between the two halves of every block."""
    index = jnp.arange(keys.size)

    def across_halves(level: Array) -> Array:
        block, in_second_half = index >> (level + 1), (index >> level) & 1
        *_, in_second_half = jax.lax.sort((block, keys, in_second_half), num_keys=3)
        greater_in_first_half = ((block + 1) << level) - jnp.cumsum(1 - in_second_half)
        return (in_second_half * greater_in_first_half).sum(dtype=float)

    return jax.lax.map(across_halves, jnp.arange((keys.size - 1).bit_length())).sum()

"""A query's rank among anchors of known position, from one score per anchor."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def softmax_rank(
    scores: ArrayLike,
    positions: ArrayLike,
    *,
    sharpness: ArrayLike = 20.0,
    mask: ArrayLike | None = None,
) -> Array:
    """Rank a query from adjacency scores, which peak at the anchors next to it.

        rank = sum_i softmax(sharpness * (scores - mean(scores)))_i * positions_i

    This is the formula of the Kaggle notebook "AI4Code Pairwise BertSmall inference". Scores that
    mean `P(query > anchor)` need `order_rank` instead.

    Args:
        scores: Shape `(*batch, k)`. NaN leaves an anchor out.
        positions: The anchors' positions, shape `(k,)` or any that broadcasts to `scores`.
        sharpness: A scalar. 0 gives the mean position, and a large one the argmax.
        mask: Booleans that broadcast to `scores`. False leaves an anchor out.

    Returns:
        The ranks, shape `batch`. A query with no anchors gets NaN.

    >>> print(f"{softmax_rank(jnp.array([0.1, 0.9, 0.9, 0.1]), jnp.arange(4)):.2f}")
    1.50
    """
    scores, positions, used = _per_anchor("scores", scores, positions, mask)
    sharpness = jnp.asarray(sharpness, scores.dtype)
    if sharpness.ndim:
        raise ValueError(f"sharpness must be a scalar, not of shape {sharpness.shape}")
    if not isinstance(sharpness, jax.core.Tracer) and not 0 <= float(sharpness) < math.inf:
        raise ValueError(f"sharpness must be finite and not negative, not {float(sharpness):g}")
    # A softmax ignores shifts, and shifting by the best score, not the mean, cannot overflow.
    limit = jnp.finfo(scores.dtype).max / 4
    scores = jnp.clip(scores, -limit, limit)
    best = jax.lax.stop_gradient(scores.max(-1, where=used, initial=-limit, keepdims=True))
    weights = jnp.where(used, jnp.exp(sharpness * jnp.where(used, scores - best, 0)), 0)
    has_anchors = used.any(-1)
    rank = (weights * positions).sum(-1) / jnp.where(has_anchors, weights.sum(-1), 1)
    return jnp.where(has_anchors, rank, jnp.nan)


def order_rank(
    probabilities: ArrayLike, positions: ArrayLike, *, mask: ArrayLike | None = None
) -> Array:
    """Rank a query from order probabilities: the expected midpoint of the gap that it falls in.

    With the anchors sorted and `m_0 .. m_k` the midpoints of the gaps around them,

        rank = m_0 + sum_i probabilities_i * (m_i - m_(i-1))

    Each outer gap is as wide as its neighbour, or 1 wide around a lone anchor. Anchors at one
    position count as one, with their mean probability.

    Args:
        probabilities: `P(query > anchor)`, shape `(*batch, k)`. NaN leaves an anchor out.
        positions: The anchors' positions, in any order and at any spacing, shape `(k,)` or any
            that broadcasts to `probabilities`.
        mask: Booleans that broadcast to `probabilities`. False leaves an anchor out.

    Returns:
        The ranks, shape `batch`. A query with no anchors, or with a probability outside 0 to 1,
        gets NaN.

    >>> positions = jnp.arange(1, 31)
    >>> float(order_rank(positions <= 15, positions))
    15.5
    """
    probabilities, positions, used = _per_anchor("probabilities", probabilities, positions, mask)
    if probabilities.shape[-1] == 0:
        return jnp.full(probabilities.shape[:-1], jnp.nan, probabilities.dtype)
    rank = jnp.vectorize(_expected_midpoint, signature="(k),(k),(k)->()")(
        probabilities, positions, used
    )
    valid = (probabilities >= 0) & (probabilities <= 1) & jnp.isfinite(positions)
    return jnp.where(used.any(-1) & valid.all(-1), rank, jnp.nan)


@jax.jit
def _expected_midpoint(probabilities: Array, positions: Array, used: Array) -> Array:
    ordered = jnp.sort(jnp.where(used, positions, jnp.inf))
    start = jnp.searchsorted(ordered, positions, side="left")
    stop = jnp.searchsorted(ordered, positions, side="right")
    is_first, is_last = start == 0, stop == used.sum()
    below = jnp.where(used & ~is_first, positions - ordered[start - 1], 1)
    above = jnp.where(used & ~is_last, ordered[stop] - positions, 1)
    below, above = jnp.where(is_first, above, below), jnp.where(is_last, below, above)
    share = jnp.where(used, 1 / jnp.maximum(stop - start, 1).astype(positions.dtype), 0)
    first_midpoint = jnp.where(is_first, positions - below / 2, 0)
    return (share * (first_midpoint + probabilities * (below + above) / 2)).sum()


def _per_anchor(
    name: str, scores: ArrayLike, positions: ArrayLike, mask: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """Scores and positions in one shape and dtype, zero where unused, and which are used."""
    scores, positions = jnp.asarray(scores), jnp.asarray(positions)
    if scores.ndim == 0:
        raise ValueError(f"{name} must have shape (*batch, k), not ()")
    shape = scores.shape

    def broadcast(label: str, array: Array) -> Array:
        sizes = zip(array.shape[::-1], shape[::-1], strict=False)
        fits = array.ndim <= len(shape) and all(size in (1, full) for size, full in sizes)
        if not fits or array.shape[-1:] != shape[-1:]:
            raise ValueError(
                f"{label} has shape {array.shape}, but needs one entry per anchor on its last "
                f"axis and must broadcast to the shape of {name}, {shape}"
            )
        return jnp.broadcast_to(array, shape)

    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(scores, positions, float)
    scores, positions = scores.astype(dtype), broadcast("positions", positions.astype(dtype))
    used = ~jnp.isnan(scores)
    if mask is not None:
        used &= broadcast("mask", jnp.asarray(mask, bool))
    return jnp.where(used, scores, 0), jnp.where(used, positions, 0), used

"""The totals of a query's comparisons that do not depend on its value."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.blocks import Block
from rankrefine_jax._numerics.shapes import ComparisonArrays

FEW = 32  # the comparisons whose flags fit in one integer
_ORIGIN = 4  # the least power of two at which `FEW` invalid outcomes do not overflow


class Totals(NamedTuple):
    """Totals over the comparisons that are used. `wins` is NaN if any of them is invalid."""

    n_used: Array
    weight: Array
    wins: Array


def used(columns: ComparisonArrays, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """Whether each comparison is used, and its outcome and weight, which are 0 if it is not.

    Nothing else is masked: a query with any other oddity is left to `newton`.
    """
    outcome = columns.outcomes.astype(dtype)
    weight = jnp.ones_like(outcome) if columns.weights is None else columns.weights.astype(dtype)
    is_used = ~jnp.isnan(outcome) & (weight != 0)
    return is_used, jnp.where(is_used, outcome, 0), jnp.where(is_used, weight, 0)


def of_few(block: Block, comparisons: ComparisonArrays, dtype: np.dtype) -> tuple[Totals, Array]:
    """The totals of up to `FEW` comparisons, and an integer with a bit for each that is used."""
    k = comparisons.outcomes.shape[-1]
    each_bit = 1 << np.arange(k, dtype=np.uint32)[None]
    if comparisons.weights is None:
        outcomes = _in_whole_vectors(block, comparisons.outcomes, dtype)
        is_used, each_bit = ~jnp.isnan(outcomes), np.pad(each_bit, ((0, 0), (0, FEW - k)))
        flags, fixed = fusion.reduce_jointly(
            [jnp.where(is_used, x, 0) for x in (each_bit, _encoded(outcomes))]
        )
        count = lax.population_count(flags).astype(jnp.int32)
        return Totals(count, count.astype(dtype), _decoded(fixed, dtype)), flags
    is_used, outcome, weight = used(block.of_comparisons(comparisons), dtype)
    wins = jnp.where(_is_probability(outcome) & (weight >= 0), weight * outcome, jnp.nan)
    flags, weight, wins = fusion.reduce_jointly([jnp.where(is_used, each_bit, 0), weight, wins])
    return Totals(lax.population_count(flags).astype(jnp.int32), weight, wins), flags


def of_complete(block: Block, outcomes: Array, dtype: np.dtype) -> Totals:
    """The totals without weights. Here an unasked comparison counts as invalid."""
    k = outcomes.shape[-1]
    if k <= FEW:
        (fixed,) = fusion.reduce_jointly([_encoded(_in_whole_vectors(block, outcomes, dtype))])
        wins = _decoded(fixed, dtype)
    else:
        outcomes = block.of_comparisons(outcomes).astype(dtype)
        are_valid = (outcomes.min(-1) >= 0) & (outcomes.max(-1) <= 1)
        wins = jnp.where(are_valid, outcomes.sum(-1), jnp.nan)
    return Totals(jnp.int32(k), jnp.asarray(k, dtype), wins)


def _in_whole_vectors(block: Block, outcomes: Array, dtype: np.dtype) -> Array:
    """Pad the outcomes with zeros to `FEW`, so that their vectorised loop has no remainder."""
    return fusion.inline(block.widened(outcomes, FEW).astype(dtype))


def _is_probability(outcomes: Array) -> Array:
    """Read as an unsigned integer, any float outside [0, 1] is greater than 1 is."""
    return fusion.bits(outcomes, "uint") <= fusion.bits(jnp.ones((), outcomes.dtype), "uint")


def _encoded(outcomes: Array) -> Array:
    """Outcomes in fixed point, as in `fusion.bounded_sums`. An invalid one exceeds `FEW` wins."""
    origin = jnp.asarray(_ORIGIN, outcomes.dtype)
    fixed = fusion.bits(outcomes + origin, "uint") - fusion.bits(origin, "uint")
    return jnp.where(_is_probability(outcomes), fixed, FEW * _one_win(outcomes.dtype) + 1)


def _decoded(total: Array, dtype: np.dtype) -> Array:
    """The wins that a sum of `_encoded` outcomes stands for, or NaN."""
    wins = fusion.bits(total).astype(dtype) * (1 / _one_win(dtype))
    return jnp.where(total <= FEW * _one_win(dtype), wins, jnp.nan)


def _one_win(dtype: np.dtype) -> int:
    return 2 ** jnp.finfo(dtype).nmant // _ORIGIN

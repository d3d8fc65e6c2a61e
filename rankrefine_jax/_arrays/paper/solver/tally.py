"""What a query's comparisons add up to, wherever the query lies."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._arrays import fusion
from rankrefine_jax._arrays.inputs import Comparisons

FEW = 32


class Tally(NamedTuple):
    """Totals over the comparisons that are used. `wins` is NaN if any of them is invalid."""

    n_used: Array
    weight: Array
    wins: Array


def used(columns: Comparisons, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """Whether each comparison is used, and its outcome and weight, which are 0 if it is not.

    Nothing else is masked: a query with any other oddity is left to `newton`.
    """
    outcome = columns.outcomes.astype(dtype)
    weight = jnp.ones_like(outcome) if columns.weights is None else columns.weights.astype(dtype)
    is_used = ~jnp.isnan(outcome) & (weight != 0)
    return is_used, jnp.where(is_used, outcome, 0), jnp.where(is_used, weight, 0)


def of_few(columns: Comparisons, dtype: np.dtype) -> tuple[Tally, Array]:
    """The tally of up to `FEW` comparisons, and an integer with a bit for each that is used."""
    is_used, outcome, weight = used(columns, dtype)
    flags = jnp.where(is_used, 1 << np.arange(is_used.shape[-1], dtype=np.uint32)[None], 0)
    terms = [flags, outcome]
    if columns.weights is not None:
        terms = [flags, jnp.where(weight >= 0, weight * outcome, jnp.nan), weight]
    are_valid, (flags, wins, *weights) = _checked_sums(outcome, terms)
    count = lax.population_count(flags).astype(jnp.int32)
    weight = weights[0] if weights else count.astype(dtype)
    return Tally(count, weight, jnp.where(are_valid, wins, jnp.nan)), flags


def of_complete(outcomes: Array) -> Tally:
    """The tally without weights. Here an unasked comparison counts as invalid."""
    k = outcomes.shape[-1]
    if k <= FEW:
        are_valid, (wins,) = _checked_sums(outcomes, [outcomes])
    else:
        are_valid, wins = (outcomes.min(-1) >= 0) & (outcomes.max(-1) <= 1), outcomes.sum(-1)
    return Tally(jnp.int32(k), jnp.asarray(k, wins.dtype), jnp.where(are_valid, wins, jnp.nan))


def _checked_sums(outcomes: Array, terms: list[Array]) -> tuple[Array, list[Array]]:
    """Whether all the outcomes lie in [0, 1], and in the same loop the sums of `terms`."""
    # Read as an unsigned integer, any float outside that range is greater than 1 is.
    one, outcomes = (fusion.bits(x, "uint") for x in (jnp.ones((), outcomes.dtype), outcomes))
    steps = [jnp.maximum] + [jnp.add] * len(terms)
    highest, *sums = fusion.reduce_jointly([outcomes, *terms], steps)
    return highest <= one, sums

"""The safeguarded solver, which converges on every valid query."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._arrays import inputs
from rankrefine_jax._arrays.inputs import Comparisons
from rankrefine_jax._arrays.likelihood import Link
from rankrefine_jax._arrays.paper import density, roots
from rankrefine_jax._arrays.paper.density import Query
from rankrefine_jax._arrays.status import Status


class Solution(NamedTuple):
    """The fields of `Refined`, in the working dtype."""

    value: Array
    std: Array
    status: Array
    n_used: Array
    iterations: Array


def solve(
    query: Query, comparisons: Comparisons, link: Link, dtype: np.dtype, guess: Array | None = None
) -> Solution:
    """Solve a few queries together, starting from `guess` wherever that is finite."""
    query, valid_query = density.mask_query(query, dtype)
    masked, valid_comparisons = inputs.mask(comparisons, dtype)
    mean, std = density.fold_prior(query)
    temperature = query.temperature

    # The regressor's and the ranking's precisions stand as 1 to ratio^2. Scaled like this, neither
    # overflows, and `std = 0` needs no special case.
    ratio = std / temperature
    own = 1 / jnp.maximum(ratio, 1)
    ranking = ratio * jnp.minimum(ratio, 1)

    def step(search: roots.Search) -> roots.Search:
        score, curvature = density.rank_terms(search.point, masked, temperature, link)
        value = own * (mean - search.point) + ranking * (temperature * score)
        moved = roots.advance(search, value, own + ranking * curvature, temperature)
        return jax.tree.map(functools.partial(jnp.where, search.running), moved, search)

    valid = valid_query & valid_comparisons
    start = mean if guess is None else jnp.where(jnp.isfinite(guess), guess, mean)
    # Adding zeros gives the loop's state the devices of all its inputs, as `shard_map` requires.
    start += jnp.zeros_like(valid, dtype)
    search = roots.begin(start, std + temperature)
    search = lax.while_loop(lambda search: search.running.any(), step, search)

    slope = own + ranking * density.rank_terms(search.point, masked, temperature, link)[1]
    std *= jnp.where(slope == own, 1, jnp.sqrt(own) / jnp.sqrt(slope))
    converged = search.converged & jnp.isfinite(search.point) & jnp.isfinite(std)
    status = jnp.where(converged, Status.OK.value, Status.NOT_CONVERGED.value)
    status = jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)
    value, std = (jnp.where(valid & converged, x, jnp.nan) for x in (search.point, std))
    return Solution(value, std, status, masked.n_used, search.iterations)

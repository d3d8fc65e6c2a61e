"""The safeguarded solver, which converges on every valid query."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.paper import density, roots
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._numerics import fusion, shapes
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import ComparisonArrays
from rankrefine_jax._numerics.status import Status

# Longer sums are left to XLA, which adds in a tree and so rounds less.
_MOST_IN_SEQUENCE = 64


class Solution(NamedTuple):
    """The fields of `Refined`, in the working dtype."""

    value: Array
    std: Array
    status: Array
    n_used: Array
    iterations: Array


def precisions(std: Array, temperature: Array) -> tuple[Array, Array]:
    """The regressor's and the ranking's, which stand as 1 to `(std / temperature)^2`.

    Scaled like this, neither overflows, and `std = 0` needs no special case.
    """
    ratio = std / temperature
    return 1 / jnp.maximum(ratio, 1), ratio * jnp.minimum(ratio, 1)


def solve(
    query: Query,
    comparisons: ComparisonArrays,
    link: Link,
    dtype: np.dtype,
    guess: Array | None = None,
) -> Solution:
    """Solve a few queries together, starting from `guess` wherever that is finite."""
    query, valid_query = density.mask_query(query, dtype)
    masked, valid_comparisons = shapes.mask(comparisons, dtype)
    masked = fusion.together(masked)
    mean, std = density.fold_prior(query)
    temperature, valid = query.temperature, valid_query & valid_comparisons

    regressor, ranking = precisions(std, temperature)
    start = mean if guess is None else jnp.where(jnp.isfinite(guess), guess, mean)
    # `shard_map` needs the loop's state to vary over every input's devices, as it does after this.
    search, mean, std, temperature, regressor, ranking, valid = fusion.together(
        (roots.begin(start, std + temperature), mean, std, temperature, regressor, ranking, valid)
    )

    def step(carry: tuple[roots.Search, Array, Array]) -> tuple[roots.Search, Array, Array]:
        search = carry[0]
        terms = density.comparison_terms(search.point, masked, temperature, link)
        is_short = terms[0].shape[-1] <= _MOST_IN_SEQUENCE
        plateau, remainder, curvature = (
            fusion.reduce_jointly(terms) if is_short else (x.sum(axis=-1) for x in terms)
        )
        value = regressor * (mean - search.point) + ranking * (temperature * (plateau + remainder))
        slope = regressor + ranking * curvature
        moved = roots.advance(search, value, slope, temperature)
        moved = jax.tree.map(functools.partial(jnp.where, search.running), moved, search)
        return fusion.together((moved, slope, search.running))

    # The last iteration moves no query, so its slope is the one at the modes.
    first = search, regressor, search.running
    search, slope, _ = lax.while_loop(lambda carry: fusion.any_of(carry[2]), step, first)

    std *= jnp.where(slope == regressor, 1, jnp.sqrt(regressor) / jnp.sqrt(slope))
    converged = search.converged & jnp.isfinite(search.point) & jnp.isfinite(std)
    status = jnp.where(converged, Status.OK.value, Status.NOT_CONVERGED.value)
    status = jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)
    value, std = (jnp.where(valid & converged, x, jnp.nan) for x in (search.point, std))
    return Solution(value, std, status, masked.n_used, search.iterations)

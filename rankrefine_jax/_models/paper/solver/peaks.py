"""The safeguarded Newton search from several starts, for a posterior that need not be concave.

The whole batch is one problem, so that a caller's functions may close over arrays of its shape.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._models.paper import density, roots
from rankrefine_jax._models.paper.density import Form, Gaussian, Query
from rankrefine_jax._models.paper.solver.newton import Solution, precisions
from rankrefine_jax._numerics import shapes
from rankrefine_jax._numerics.normal import slope_and_curvature
from rankrefine_jax._numerics.shapes import ComparisonArrays, Masked
from rankrefine_jax._numerics.status import Status

_MOST_REFERENCES, _CLIMBS = 32, 4
_LONGEST_LAST_STEP = 0.01  # in the result's std: with more than this to go, it is no smooth peak


def solve(query: Query, comparisons: ComparisonArrays, form: Form) -> Solution:
    """Differentiable to any order, in the arrays and in whatever the functions close over."""
    dtype = shapes.working_dtype(shapes.float_dtype(query, comparisons))
    query, masked, valid = density.mask_batch(query, comparisons, dtype)
    gaussian, temperature = density.fold_prior(query), query.temperature
    regressor, ranking = precisions(gaussian.std, temperature)

    def factors(y: Array) -> Array:
        return density.log_factors(y, temperature, masked, form)

    def height(y: Array) -> Array:
        total = lax.stop_gradient(factors(y) + density.log_kernel(y, *gaussian))
        return jnp.where(jnp.isnan(total), -jnp.inf, total)

    def residual(y: Array) -> tuple[Array, Array]:
        slope, curvature = slope_and_curvature(lambda t: factors(y + temperature * t), 0 * y)
        pull = regressor * (gaussian.mean - y) + ranking * (temperature * slope)
        return pull, regressor + ranking * curvature

    def climb(start: Array, least: Array) -> tuple[roots.Root, Array]:
        def uphill(y: Array) -> tuple[Array, Array]:
            """From below its start the search turns back. Where it is convex, it bisects."""
            pull, slope = residual(y)
            is_lost = height(y) <= least - 64 * jnp.finfo(dtype).eps * (1 + jnp.abs(least))
            return jnp.where(is_lost, start - y, pull), jnp.where(is_lost | (slope <= 0), 0, slope)

        reach = jnp.minimum(gaussian.std, temperature)
        root = roots.search_root(uphill, start, scale=temperature, reach=reach)
        return root, height(root.value)

    points = lax.stop_gradient(landmarks(gaussian, temperature, masked))
    heights, pulls = lax.map(lambda y: (height(y), lax.stop_gradient(residual(y)[0])), points)
    starts, start_heights = _starts(points, heights, pulls > 0)
    found, tops = jax.vmap(climb)(starts, start_heights)
    best = jnp.argmax(tops, axis=0)[None]
    found, top = jax.tree.map(lambda x: jnp.take_along_axis(x, best, 0)[0], (found, tops))

    pull, slope = residual(found.value)
    width = gaussian.std * jnp.sqrt(regressor / slope)
    allowed = _LONGEST_LAST_STEP * width + 4 * jnp.finfo(dtype).eps * jnp.abs(found.value)
    is_peak = jnp.isfinite(top + slope) & (slope > 0) & (jnp.abs(pull / slope) <= allowed)
    solved = valid & found.converged & is_peak

    def where_solved(y: Array) -> tuple[Array, Array]:
        """A failed query stays at its best start, so that it gives no NaN to a shared gradient."""
        pull, slope = residual(jnp.where(solved, y, starts[0]))
        return jnp.where(solved, pull, -y), jnp.where(solved, slope, 1)

    value = roots.differentiable(where_solved, jnp.where(solved, found.value, 0))
    std = gaussian.std * jnp.sqrt(regressor / where_solved(value)[1])
    status = jnp.where(solved, Status.OK.value, Status.NO_MAXIMUM.value)
    status = jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)
    value, std = (jnp.where(solved, x, jnp.nan) for x in (value, std))
    return Solution(value, std, status, masked.n_used, found.iterations)


def landmarks(gaussian: Gaussian, temperature: Array, masked: Masked) -> Array:
    """Ascending on a new first axis: points across the Gaussian, and beside the references."""
    mean, std = (x[..., None] for x in gaussian)
    ordered = jnp.sort(jnp.where(masked.weights > 0, masked.ref_values, jnp.inf))
    count = min(ordered.shape[-1], _MOST_REFERENCES)
    with jax.numpy_rank_promotion("allow"):
        last = jnp.maximum(masked.n_used - 1, 0)[..., None]
        places = last * jnp.arange(count, dtype=last.dtype) // max(count - 1, 1)
        chosen = jnp.take_along_axis(ordered, places, -1)
        chosen = jnp.where(jnp.isfinite(chosen), chosen, mean)
        across = mean + std * jnp.arange(-16, 17, dtype=std.dtype) / 4
    beside = (chosen + side * temperature[..., None] for side in (-2, 2))
    return jnp.moveaxis(jnp.sort(jnp.concatenate([across, *beside], axis=-1)), -1, 0)


def _starts(points: Array, heights: Array, is_rising: Array) -> tuple[Array, Array]:
    """The highest points whose next one uphill is no higher, and their heights."""
    next_point, next_height = (
        jnp.where(is_rising, jnp.roll(x, -1, 0), jnp.roll(x, 1, 0)) for x in (points, heights)
    )
    peaks = jnp.where((next_height <= heights) & (next_point != points), heights, -jnp.inf)
    tops, places = (jnp.moveaxis(x, -1, 0) for x in lax.top_k(jnp.moveaxis(peaks, 0, -1), _CLIMBS))
    places = jnp.where(tops > -jnp.inf, places, jnp.argmax(heights, 0).astype(places.dtype)[None])
    return jnp.take_along_axis(points, places, 0), jnp.take_along_axis(heights, places, 0)

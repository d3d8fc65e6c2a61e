"""A safeguarded Newton search for the root of a decreasing function of one variable."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

# Maps a point to the function's value there and to minus its derivative.
Residual = Callable[[Array], tuple[Array, Array]]


class Root(NamedTuple):
    value: Array
    converged: Array
    iterations: Array


class Search(NamedTuple):
    """The state of a search. The root lies in `[lower, upper]`, at first the whole line."""

    point: Array
    lower: Array
    upper: Array
    reach: Array  # The longest step allowed while one end is still infinite.
    last_step: Array
    step_before: Array  # The length of the step before the last.
    converged: Array
    iterations: Array

    @property
    def running(self) -> Array:
        # Enough to grow across the dtype's whole range and to bisect all the way back.
        limit = 4 * jnp.finfo(self.point.dtype).maxexp
        return ~self.converged & (self.iterations < limit) & jnp.isfinite(self.point)


def find_root(residual: Residual, start: Array, *, scale: Array, reach: Array) -> Root:
    """Find roots, elementwise, differentiable to any order in whatever `residual` closes over.

    Args:
        residual: the function and minus its derivative.
        start: a first guess. No bracket is needed.
        scale: a distance over which the derivative changes by no more than a small factor.
        reach: how far from `start` the root may plausibly be. It affects only the speed.
    """
    root = search_root(residual, start, scale=scale, reach=reach)
    return root._replace(value=differentiable(residual, root.value))


def search_root(residual: Residual, start: Array, *, scale: Array, reach: Array) -> Root:
    """`find_root` without the derivatives."""
    chex.assert_equal_shape([start, scale, reach])
    start, scale, reach = lax.stop_gradient((start, scale, reach))

    def step(search: Search) -> Search:
        moved = advance(search, *lax.stop_gradient(residual(search.point)), scale)
        return jax.tree.map(functools.partial(jnp.where, search.running), moved, search)

    # Under `shard_map`, a loop's state must vary over the same devices as what it is computed from.
    start += jnp.zeros_like(residual(start)[0] * scale * reach)
    search = lax.while_loop(lambda search: search.running.any(), step, begin(start, reach))
    return Root(search.point, search.converged, search.iterations)


def differentiable(residual: Residual, root: Array) -> Array:
    """`root`, with the derivatives that the implicit function theorem gives it."""
    return lax.custom_root(
        lambda point: residual(point)[0],
        root,
        solve=lambda _, found: found,
        tangent_solve=lambda linear, change: change / _nonzero(linear(jnp.ones_like(change))),
    )


def begin(start: Array, reach: Array) -> Search:
    """A search that knows nothing yet."""
    far = jnp.full_like(start, jnp.inf)
    never = jnp.zeros_like(start, bool)
    return Search(
        start, -far, far, reach + jnp.zeros_like(start), far, far, never, never.astype(jnp.int32)
    )


def advance(search: Search, value: Array, slope: Array, scale: Array) -> Search:
    """Take one step, given the residual at `search.point`. Elementwise."""
    point = search.point
    rising = value > 0
    lower = jnp.where(rising, point, search.lower)
    upper = jnp.where(rising, search.upper, point)
    newton = jnp.where(value == 0, 0, value / slope)
    length = jnp.abs(newton)

    # Newton can cycle inside a bracket, or crawl along an exponential tail, so it has to keep
    # halving its steps. Otherwise bisect, or stride out if there is no bracket yet.
    middle = lower / 2 + upper / 2
    trusted = (point + newton >= lower) & (point + newton <= upper)
    trusted &= length <= search.step_before / 2
    stride = jnp.where(length > search.last_step / 2, 2 * search.last_step, 0)
    stride = jnp.minimum(jnp.maximum(length, stride), search.reach)
    bracketed = jnp.isfinite(middle)
    target = jnp.where(
        bracketed,
        jnp.where(trusted, point + newton, middle),
        point + jnp.where(rising, stride, -stride),
    )
    # A step too short to register proves nothing when `scale` is below the floats' spacing.
    floats = jnp.finfo(point.dtype)
    spacing = jnp.abs(jnp.nextafter(point, jnp.where(rising, upper, lower)) - point)
    spacing = jnp.maximum(spacing, floats.tiny)  # XLA flushes anything smaller to 0.
    target = jnp.where(target == point, point + jnp.where(rising, spacing, -spacing), target)

    # Convergence is quadratic: a last step this short leaves an error of `eps * scale`.
    tolerance = float(floats.eps) ** 0.5 * scale
    converged = (length <= tolerance) | (upper - lower <= spacing)
    converged &= ~jnp.isnan(newton)
    return Search(
        point=jnp.where(converged, jnp.clip(point + newton, lower, upper), target),
        lower=lower,
        upper=upper,
        reach=jnp.where(stride < search.reach, search.reach, 4 * search.reach),
        last_step=jnp.abs(target - point),
        step_before=search.last_step,
        converged=converged,
        iterations=search.iterations + 1,
    )


def _nonzero(slope: Array) -> Array:
    """Where the function is flat to the last bit, give the root no derivative rather than NaN."""
    return jnp.where(slope == 0, -jnp.inf, slope)

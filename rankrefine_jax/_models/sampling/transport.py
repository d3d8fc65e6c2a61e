"""A change of variable that makes a posterior of one dimension nearly a standard normal.

Comparisons at a low temperature put walls in a posterior, and NUTS diverges at a wall. Under a
monotone map through the posterior's approximate quantiles it meets none. The map affects only the
sampler's efficiency: with its Jacobian, the chains target the exact density whatever the quantiles.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtr

_REACH, _SPACING = 4.0, 0.5
PROBABILITIES = ndtr(np.arange(-_REACH, _REACH + _SPACING, _SPACING))


def from_normal(quantiles: Array) -> Callable[[Array], tuple[Array, Array]]:
    """The map from a standard normal `z` to a point, and its log-Jacobian.

    It is a rational-quadratic spline (Gregory and Delbourgo, 1982) through the `quantiles` at
    `PROBABILITIES`, and linear beyond them.
    """
    limits = jnp.finfo(quantiles.dtype)
    rises = jnp.maximum(jnp.diff(quantiles), limits.eps**2 * (quantiles[-1] - quantiles[0]))
    roots = jnp.sqrt(jnp.pad(rises, 1, mode="edge"))
    slopes = roots[:-1] * roots[1:]
    pieces = jnp.stack([quantiles[:-1], rises, slopes[:-1] / rises, slopes[1:] / rises], axis=-1)

    def transport(z: Array) -> tuple[Array, Array]:
        position = (z + _REACH) / _SPACING
        index = jnp.clip(jnp.floor(position), 0, len(pieces) - 1)
        start, rise, first, last = pieces[index.astype(jnp.int32)]
        t = jnp.clip(position - index, 0, 1)
        bulge = t * (1 - t)
        denominator = 1 + (first + last - 2) * bulge
        slope = (first * (1 - t) ** 2 + 2 * bulge + last * t**2) / denominator**2
        height = (t**2 + first * bulge) / denominator + slope * (position - index - t)
        return start + rise * height, jnp.log(rise * slope / _SPACING)

    return transport


def rough_quantiles(
    log_density: Callable[[Array], Array], widest: Array, landmarks: Array | None
) -> Array:
    """At `PROBABILITIES`, of a density whose mode is 0.

    The nodes are where it has fallen to set heights, so they find a wall wherever it stands. Unless
    it falls steadily, and at least as fast as a normal of standard deviation `widest`, it needs
    ascending `landmarks` among its other peaks.
    """
    z = jnp.linspace(-6, 6, 65, dtype=widest.dtype)
    drops = z**2 / 2
    peak = log_density(jnp.zeros_like(widest))

    def bisect(step: Array, log_distance: Array) -> Array:
        is_near = jax.vmap(log_density)(z * widest * jnp.exp(log_distance)) > peak - drops
        return log_distance + jnp.where(is_near, 8, -8) * jnp.exp2(-step.astype(widest.dtype))

    nodes = jnp.sort(z * widest * jnp.exp(lax.fori_loop(0, 24, bisect, 0 * z - 16)))
    heights = jnp.exp(-drops)
    if landmarks is not None:
        between = jnp.linspace(landmarks[:-1], landmarks[1:], 4, endpoint=False)
        nodes = jnp.sort(jnp.concatenate([nodes, between.ravel(), z * widest]))
        heights = jnp.nan_to_num(jnp.exp(jax.vmap(log_density)(nodes) - peak))
    mass = jnp.cumulative_sum(jnp.diff(nodes) * (heights[:-1] + heights[1:]), include_initial=True)
    return jnp.interp(PROBABILITIES.astype(widest.dtype), mass / mass[-1], nodes)

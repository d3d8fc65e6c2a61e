"""One fourth-order step towards a logistic posterior's mode, with a test of its own accuracy.

With `t = tanh(gap / 2)`, the score is `outcome - 1/2 - t/2`, and each of its derivatives is a
polynomial in `t`. So one `tanh` for each comparison gives the whole cubic expansion.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rankrefine_jax._arrays.paper.density import Gaussian

# What rounding may add to the error, in posterior standard deviations, by the size of a float.
_ROUNDING_BUDGET = {4: 3e-4, 8: 1e-10}
# The seventh power of anything smaller would underflow.
_LEAST_CURVATURE = 1e-4


class Expansion(NamedTuple):
    """Weighted sums over a query's comparisons, at one point; `u` is `1 - t^2`."""

    surplus: Array  # 2 outcome - 1 - t, which is twice the score
    u: Array
    ut: Array
    uu: Array


def terms(half_gap: Array, outcome: Array, weight: Array) -> Expansion:
    """One comparison's share of an `Expansion`."""
    t = jnp.tanh(half_gap)
    u = 1 - t * t
    weighted = weight * u
    return Expansion(weight * (2 * outcome - 1 - t), weighted, weighted * t, weighted * u)


def longest_step(like: Array) -> float:
    """The longest last step, in temperatures: the term left out, step^4 / 24, is then 11 eps."""
    return 4 * float(jnp.finfo(like.dtype).eps) ** 0.25


def step(
    point: Array, sums: Expansion, total_weight: Array, prior: Gaussian, temperature: Array
) -> tuple[Array, Array]:
    """The next point, and the posterior's std if that point is certainly the mode, else NaN."""
    precision = jnp.square(temperature / prior.std)
    unit = 1 / (1 + precision)  # Keeps the powers of `a` below in range.
    # After a step of h temperatures, the log-posterior's slope is g - h (a + b h + c h^2).
    g = unit * (sums.surplus / 2 + precision * (prior.mean - point) / temperature)
    a = unit * (sums.u / 4 + precision)
    b = unit * sums.ut / -8
    c = unit * (2 * sums.u - 3 * sums.uu) / 48

    # Householder's step is h = g * above / below; where the expansion is no guide, take Newton's.
    # It stays a fraction, because a quotient that is used twice would split the fused pass.
    above, below = a * a + b * g, a * a * a + g * (2 * a * b + c * g)
    trusted = (jnp.abs(g) < 2 * a) & (a * above < 2 * below) & (below < 2 * a * above)
    above, below = jnp.where(trusted, g * above, g), jnp.where(trusted, below, a)
    information = a * below * below + above * (2 * b * below + 3 * c * above)  # Times below^2.

    # `tanh` is exact only to a few eps in absolute terms, which swamps a nearly flat posterior.
    noise = total_weight * (2 * float(jnp.finfo(a.dtype).eps) / _ROUNDING_BUDGET[a.dtype.itemsize])
    curvature = sums.u / 4 + precision
    settled = trusted & (jnp.abs(above) <= longest_step(point) * below)
    settled &= (jnp.maximum(noise, noise * noise) <= curvature) & (curvature > _LEAST_CURVATURE)
    std = temperature * below * jnp.sqrt(unit / information)
    return point + temperature * above / below, jnp.where(settled, std, jnp.nan)

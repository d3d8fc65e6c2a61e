"""The way from a point to a logistic posterior's mode, as a power series with a bounded error.

With `t = tanh(gap / 2)`, a comparison's gradient is `outcome - 1/2 - t/2`. A step of `2 artanh(s)`
temperatures turns `t` into `(t + s) / (1 + t s)`, which is

    t + s (1 - t^2) (1 - t s + t^2 s^2 - ...).

So one `tanh` for each comparison gives the slope all around the point, and since `|t| < 1` the
last term that is kept bounds all those that are left out.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._models.paper.solver.tally import Totals
from rankrefine_jax._numerics.fusion import inline

MOST_STEPS = 10  # Even so many cost less than the safeguarded Newton solver that follows them.
_ORDER = 6
# What the series and rounding may each add to the error, in posterior standard deviations, by the
# size of a float. The relative error of the std may be ten times as much.
_BUDGET = {4: 3e-4, 8: 1e-10}
_FARTHEST = 0.6  # the largest `s` at which the series is used
_LONGEST_STRIDE = 4  # in temperatures: the limit on the plain Newton step that is taken otherwise
_LEAST_CURVATURE = 1e-4


class Folded(NamedTuple):
    """A query's prediction and prior as one Gaussian, by `fold_prior`, and its temperature."""

    mean: Array
    std: Array
    temperature: Array


def terms(half_gap: Array, weight: Array | None = None) -> list[Array]:
    """A comparison's `t` and its `(1 - t^2) t^j`, weighted. None is larger than the weight."""
    t = inline(jnp.tanh(half_gap))
    moments = [1 - t * t if weight is None else weight - weight * (t * t)]
    for _ in range(_ORDER // 2):
        moments += [moments[-1] * t, moments[-1] * (t * t)]
    return [t if weight is None else weight * t, *moments]


def step(
    folded: Folded, totals: Totals, point: Array, sums: Sequence[Array], rounding: Array | int
) -> Array:
    """The next point, plus `1j` times the posterior's std if that point is certainly the mode.

    In place of the std, NaN asks for another step, and infinity for a solver that rounds less.
    `sums` are the `terms` at `point`, summed over a query's comparisons to within `rounding` eps.
    """
    temperature, moments = folded.temperature, sums[1:]
    pull = inline(temperature / (folded.std * folded.std))
    precision = temperature * pull
    curvature = moments[0] / 4 + precision
    gradient = totals.wins - (totals.weight + sums[0]) / 2 + pull * (folded.mean - point)

    # The mode is where `s (a_0 + a_1 s + ...)`, with `a_0 = 1`, equals half of Newton's step.
    unit = inline(0.25 / curvature)
    target = 2 * unit * gradient
    a = [unit * (-m if j % 2 else m + 4 / (j + 1) * precision) for j, m in enumerate(moments)]
    rates = [(j + 1) * coefficient for j, coefficient in enumerate(a)]

    # Start from the series of `target / s` in powers of `target`, and correct that by Newton.
    inverse = [1, a[1], a[2] - a[1] * a[1], a[3] + a[1] * (2 * a[1] * a[1] - 3 * a[2])]
    s = inline(target / jnp.maximum(_polynomial(inverse, target), 0.3))
    correction = inline((target - s * _polynomial(a, s)) / _polynomial(rates, s))
    s += correction
    size, slope = jnp.abs(s), _polynomial(rates, s)
    is_in_range = (size < _FARTHEST) & (jnp.abs(correction) < 0.1)
    artanh = s * _polynomial([1 / (2 * j + 1) for j in range(5)], s * s)
    stride = jnp.clip(2 * target, -_LONGEST_STRIDE, _LONGEST_STRIDE)
    value = point + temperature * jnp.where(is_in_range, 2 * artanh, stride)

    # `1 + 2.5 s` bounds `1 / (1 - s)`, and `s^11 / 5` the terms left out of the artanh.
    information = curvature * slope * (1 - s * s)
    left_out = a[-1] * size ** (_ORDER + 1) * (1 + 2.5 * size)
    miss = left_out * size + slope * size**11 / 5 + 3 * correction * correction
    budget = _BUDGET[point.dtype.itemsize]
    is_mode = is_in_range & (4 * information * miss * miss <= (budget * slope) ** 2)
    is_mode &= (_ORDER + 2) * left_out + 6 * correction * correction <= 20 * budget * slope

    # `tanh` is exact only to a few eps in absolute terms, which swamps a nearly flat posterior.
    noise = rounding * (2 * float(jnp.finfo(point.dtype).eps) / budget)
    is_resolved = information >= noise * (noise + 0.1) + _LEAST_CURVATURE
    std = jnp.where(is_resolved, temperature * lax.rsqrt(information), jnp.inf)

    is_uncompared = (totals.n_used == 0) & ~jnp.isnan(folded.mean)
    std = jnp.where(is_uncompared, folded.std, jnp.where(is_mode, std, jnp.nan))
    return lax.complex(jnp.where(is_uncompared, folded.mean, value), std)


def goes_on(state: Array) -> Array:
    """Whether a `step` asks for another. A NaN point is left to a solver that can say why."""
    return jnp.isnan(state.imag) & ~jnp.isnan(state.real)


def _polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """By Estrin's scheme, whose chain of dependent operations is half as long as Horner's."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = itertools.zip_longest(coefficients[::2], coefficients[1::2])
    return _polynomial([low if high is None else low + high * x for low, high in pairs], x * x)

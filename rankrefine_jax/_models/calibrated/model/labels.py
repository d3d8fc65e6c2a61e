"""The likelihood of a reference's labels."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rankrefine_jax._models.calibrated.model.items import Noise
from rankrefine_jax._models.calibrated.model.tables import Labels
from rankrefine_jax._models.calibrated.model.warp import Scale, Warp
from rankrefine_jax._numerics.normal import Normal, log_between

BLUNDER_RATE = 2e-3  # of references whose labels say nothing of them, as after a slip of the unit
MISJUDGED_RATE = 0.04  # of references whose answers say nothing of them, as after a run of lapses
_EXACT = 1e-6  # the variance of an exact label
_FAR = 1e5  # the open end of an interval


class References(NamedTuple):
    """Each item's labels pooled on the warped scale, in the row of its first label.

    Its points pool into their weighted mean, and its grades or limits into their mean interval.
    """

    item: Array
    is_used: Array
    has_point: Array
    point: Normal  # with the variance of the labels' own errors
    has_interval: Array
    low: Array
    high: Array
    interval_var: Array
    log_scatter: Array  # the points' density about their mean, in the labels' unit
    log_blunder: Array  # the probability that they are blunders, times their density if so

    def log_sound(self, value: Normal) -> Array:
        """The log-likelihood of labels that are no blunders, under a normal belief."""
        total = value.var + self.point.var
        miss = jnp.where(self.has_point, self.point.mean - value.mean, 0)
        of_point = self.log_scatter - (miss**2 / total + jnp.log(2 * math.pi * total)) / 2
        mean = value.mean + miss * value.var / total
        var = jnp.where(self.has_point, value.var * self.point.var / total, value.var)
        low, high = (
            (x - mean) * jax.lax.rsqrt(var + self.interval_var) for x in (self.low, self.high)
        )
        of_interval = log_between(low, high)
        return jnp.where(self.has_point, of_point, 0) + jnp.where(self.has_interval, of_interval, 0)

    def log_trusted(self, signal: Normal, noise: Noise) -> Array:
        """The same with the noise, which is given for these rows, times the prior of no blunder."""
        each = jax.vmap(lambda var: self.log_sound(Normal(signal.mean, signal.var + var)))
        terms = each(noise.variances) + jnp.log(noise.shares * (1 - BLUNDER_RATE))[:, None]
        return jnp.logaddexp(*terms)

    def log_likelihood(self, signal: Normal, noise: Noise) -> Array:
        either = jnp.logaddexp(self.log_trusted(signal, noise), self.log_blunder)
        return jnp.where(self.is_used, either, 0)

    def trust(self, signal: Normal, noise: Noise) -> Array:
        """The probability of no blunder."""
        odds = self.log_trusted(signal, noise) - self.log_blunder
        return jnp.where(self.is_used, jax.nn.sigmoid(odds), 0)

    def is_sound(self, unheard: Normal, signal: Normal, noise: Noise) -> Array:
        """Whether a blunder is the less likely reason for labels that disagree with the answers.

        The other is that the answers mislead, which leaves the signal as it was, `unheard`.
        """
        misjudged = math.log(MISJUDGED_RATE) + self.log_trusted(unheard, noise)
        sound = jnp.logaddexp(self.log_trusted(signal, noise), misjudged)
        return self.is_used & (sound >= self.log_blunder)

    def by_item(self, column: Array, items: int) -> Array:
        """A column over these rows as one over the items, with 0 for the queries."""
        rows = jnp.where(self.is_used, self.item, items)
        return jnp.zeros(items, column.dtype).at[rows].set(column, mode="drop")


def references_of(labels: Labels, warp: Warp, log_label_noise: Array) -> References:
    scale, is_given = warp.scale, jnp.isfinite(labels.value)
    value = jnp.where(is_given, labels.value, scale.middle)
    is_below = (labels.censored < 0) | ((labels.std == 0) & (value <= scale.low))
    is_above = (labels.censored > 0) | ((labels.std == 0) & (value >= scale.high))
    is_interval = is_given & (is_below | is_above | (scale.resolution > 0))

    log_slope = warp.log_slope(value)
    low, high = warp(value[None] + scale.resolution * jnp.array([[-0.5], [0.5]], value.dtype))
    stated = jnp.nan_to_num(labels.std) * jnp.exp(log_slope)
    var = jnp.where(jnp.isnan(labels.std), jnp.exp(2 * log_label_noise), stated**2) + _EXACT
    # Measured from the item's first label, so that a lone label has no scatter, however it rounds.
    away, log_height = low - low[labels.first], log_slope - jnp.log(2 * math.pi * var) / 2

    def sums(where: Array, *columns: Array) -> Array:
        """Over each item's rows: their number, and then each column."""
        terms = jnp.where(where[:, None], jnp.column_stack([jnp.ones_like(var), *columns]), 0)
        return jax.ops.segment_sum(terms, labels.first, len(var)).T

    labelled, log_blunder = sums(is_given, _log_blunder(value, is_below | is_above, scale))
    points, precision, pull, squares, log_heights = sums(
        is_given & ~is_interval, 1 / var, away / var, away**2 / var, log_height
    )
    intervals, variances = sums(is_interval, var)
    floors, lows = sums(is_interval & ~is_below, low)
    ceilings, highs = sums(is_interval & ~is_above, high)
    point_var = 1 / jnp.where(points > 0, precision, 1)
    scatter = squares - point_var * pull**2
    return References(
        item=labels.item,
        is_used=labelled > 0,
        has_point=points > 0,
        point=Normal(low + point_var * pull, point_var),
        has_interval=intervals > 0,
        low=jnp.where(floors > 0, lows / jnp.maximum(floors, 1), -_FAR),
        high=jnp.where(ceilings > 0, highs / jnp.maximum(ceilings, 1), _FAR),
        interval_var=variances / jnp.maximum(intervals, 1) ** 2,
        log_scatter=log_heights + (jnp.log(2 * math.pi * point_var) - scatter) / 2,
        log_blunder=math.log(BLUNDER_RATE) + log_blunder,
    )


def _log_blunder(value: Array, is_limit: Array, scale: Scale) -> Array:
    """A blunder is Cauchy and as wide as the labels, in their logarithms if they have a floor."""
    has_floor = jnp.isfinite(scale.floor)
    low, high = scale.outer
    ends = jnp.stack([low, high + scale.unit])
    away, (low, high) = (
        jnp.where(has_floor, scale.logarithm(x), x - scale.middle) for x in (value, ends)
    )
    log_density = -jnp.log(math.pi * (high - low)) - 2 * jnp.log(jnp.hypot(1, away / (high - low)))
    log_density -= jnp.log(jnp.where(has_floor, jnp.maximum(value - scale.floor, 1e-30), 1))
    log_density += jnp.log(jnp.where(scale.resolution > 0, scale.resolution, 1))
    return jnp.where(is_limit, math.log(1 / 3), log_density)

"""What a prediction says about the query's score before any comparison.

The prior mixes two readings of the regressor. The *direct* one is a Student-t around the
prediction, in label units: it suits a precise regressor, few references and queries beyond them.
The *ranked* one regresses the score on the prediction's rank: it suits a rough regressor, and
labels that are skewed, graded or piled at a limit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc

from rankrefine_jax._numerics.fusion import inline

# Six degrees of freedom have a closed-form distribution function. At this scale the 90% interval
# is that of a standard normal.
T_FREEDOM, T_SCALE = 6.0, 0.8465
_T_LOG_CONSTANT = math.log(15 / (16 * math.sqrt(6) * T_SCALE))


class Prior(NamedTuple):
    """The prior of one item, or of a batch."""

    direct_share: Array
    direct_mean: Array  # in label units
    direct_std: Array
    ranked_mean: Array  # in scores
    ranked_std: Array

    def masses(self, scores: Array, latent: Array) -> Array:
        """One item's probability between each two neighbours of the ascending `scores`."""
        direct = _between(_t_tail, (latent - self.direct_mean) / self.direct_std)
        ranked = _between(_normal_tail, (scores - self.ranked_mean) / self.ranked_std)
        return self.direct_share * direct + (1 - self.direct_share) * ranked

    def narrow_masses(self, scores: Array, latent: Array) -> Array:
        """`masses` by the midpoint rule: far cheaper, but only for cells narrower than it."""
        (score, width), (label, span) = (
            ((x[1:] + x[:-1]) / 2, jnp.diff(x)) for x in (scores, latent)
        )
        rate = 1 / self.direct_std
        direct = lax.rsqrt(1 + ((label - self.direct_mean) * (rate / T_SCALE)) ** 2 / 6) ** 7
        direct *= span * (math.exp(_T_LOG_CONSTANT) * self.direct_share * rate)
        rate = 1 / self.ranked_std
        ranked = jnp.exp(-(((score - self.ranked_mean) * rate) ** 2) / 2)
        return direct + ranked * width * ((1 - self.direct_share) * rate / math.sqrt(2 * math.pi))

    def log_densities(self, score: Array, latent: Array, slope: Array) -> tuple[Array, Array]:
        """Each reading's density of the score; `slope` is that of the latent label in the score."""
        miss = (latent - self.direct_mean) / (self.direct_std * T_SCALE)
        direct = _T_LOG_CONSTANT - 3.5 * jnp.log1p(miss**2 / 6) + jnp.log(slope / self.direct_std)
        miss = (score - self.ranked_mean) / self.ranked_std
        return direct, -(miss**2 + math.log(2 * math.pi)) / 2 - jnp.log(self.ranked_std)

    def log_density(self, score: Array, latent: Array, slope: Array) -> Array:
        direct, ranked = self.log_densities(score, latent, slope)
        return jnp.logaddexp(
            jnp.log(self.direct_share) + direct, jnp.log1p(-self.direct_share) + ranked
        )


class Regressor(NamedTuple):
    """How to turn a prediction, and its `std` if it has one, into a `Prior`."""

    direct_share: Array
    pivot: Array  # direct mean = prediction + offset + tilt * (prediction - pivot)
    offset: Array
    tilt: Array
    direct_std: Array
    predictions: Array  # some quantiles of the predictions,
    standings: Array  # and their normal scores, standardised over the references
    intercept: Array  # ranked mean = intercept + slope * standing
    slope: Array
    ranked_std: Array
    typical_std: Array  # each width grows as a power of std / typical_std
    direct_power: Array
    ranked_power: Array
    lowest: Any = -1e18  # the range of the references' predictions
    highest: Any = 1e18
    shift: Any = 0.0  # of the queries' pool, which adds to the offset
    raw_ratio: Any = 1.0  # the direct width without the tilt, over the width with it

    def standing(self, prediction: Array) -> Array:
        return jnp.interp(prediction, self.predictions, self.standings)

    def doubt(self, std: Array) -> Array:
        """The log of `std / typical_std`, kept off minus infinity. It is 0 where `std` is NaN."""
        ratio = jnp.where(jnp.isnan(std), self.typical_std, std) / self.typical_std
        return jnp.log(jnp.hypot(ratio, 0.01))

    def prior(self, prediction: Array, standing: Array, doubt: Array) -> Prior:
        """Well past the references' predictions, only the regressor's offset is corrected."""
        centred = prediction - self.pivot
        excess = jnp.maximum(self.lowest - prediction, prediction - self.highest)
        trust = jnp.exp(-2 * jnp.clip(excess / self.direct_std, 0, 10) ** 2)
        return Prior(
            self.direct_share + (1 - self.direct_share) * 0.98 * (1 - trust),
            prediction + self.offset + trust * (self.shift + self.tilt * centred),
            self.direct_std
            * jnp.exp(self.direct_power * doubt + (1 - trust) * jnp.log(self.raw_ratio)),
            self.intercept + self.slope * standing,
            self.ranked_std * jnp.exp(self.ranked_power * jnp.clip(doubt, -2, 2)),
        )


def _between(tail: Callable[[Array], Array], edges: Array) -> Array:
    """Differences of a symmetric distribution function, as accurate above 0 as below."""
    above = edges > 0
    outside = tail(jnp.where(above, edges, -edges))
    masses = jnp.diff(jnp.where(above, -outside, outside)) + jnp.diff(above.astype(edges.dtype))
    return jnp.maximum(masses, 0)


def _normal_tail(distance: Array) -> Array:
    return erfc(distance * math.sqrt(0.5)) / 2


def _t_tail(distance: Array) -> Array:
    distance = jnp.minimum(distance / T_SCALE, 1e8)
    radius = inline(jnp.sqrt(6 + distance**2))
    rest = inline(6 / (radius * (radius + distance)))  # 1 - distance / radius, uncancelled
    return rest**3 * (20 - 15 * rest + 3 * rest**2) / 16

"""An item's value and how the judges perceive it, and the likelihood of its label.

The value's departure from `T(prediction)` is split in two: the `signal`, which is jointly normal
with the perception, and a `Noise` that no judge can see, whose tails are heavy.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rankrefine_jax._models.calibrated.model.features import Features, Standards
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.warp import KNOTS, Warp
from rankrefine_jax._numerics.normal import Normal, log_between

WIDE = 2.5  # the wider of the noise's two normals, over the narrower
BLUNDER_RATE = 1e-3  # of labels that say nothing of their item, such as a slip of the unit
_LEAST_NOISE = 3e-4
_FAR = 1e3


class Noise(NamedTuple):
    """A mixture of two normals."""

    var: Array  # of the mixture, for each item
    wide_share: Array

    @property
    def shares(self) -> Float[Array, "2"]:
        return jnp.stack([1 - self.wide_share, self.wide_share])

    @property
    def variances(self) -> Float[Array, "2 ..."]:
        narrow = self.var / (1 + self.wide_share * (WIDE**2 - 1))
        return jnp.stack([narrow, narrow * WIDE**2])


class Design(NamedTuple):
    """Each item's signal and perception, as linear in unknowns that are all standard normal.

    signal     = rows[0] . coefficients + group * its group's effect + own[0] * r
    perception = rows[1] . coefficients + seen + own[1] * r
    """

    offset: Float[Array, " items"]  # T(prediction)
    seen: Float[Array, " items"]
    rows: Float[Array, "2 items coefficients"]
    group: Float[Array, " items"]
    own: Float[Array, "2 items"]
    noise: Noise


def design_of(features: Features, standards: Standards, warp: Warp, p: Parameters) -> Design:
    has_prediction = jnp.isfinite(features.prediction)
    middle = warp.scale.knots[KNOTS // 2]
    offset = warp(jnp.where(has_prediction, features.prediction, middle))
    usual = warp(standards.quantiles[0, 1:-1])
    # With the offset among the features, the fit can take back all that a poor regressor says.
    reach = warp(standards.measured)
    tested, typical = jnp.clip(offset, *reach), jnp.clip(usual, *reach)
    standing = jnp.where(has_prediction, tested - typical.mean(), 0) / jnp.sqrt(
        typical.var() + 0.01
    )
    blocks = dict(features.blocks)
    blocks["prediction"] = jnp.column_stack([blocks["prediction"], standing])
    # A score's effect levels off. Its most extreme values are seldom the most extreme items.
    for name in ("scores", "consensus"):
        blocks[name] = jnp.exp(p["log_reach"]) * jnp.tanh(blocks[name] / jnp.exp(p["log_reach"]))
    # A pool that is chosen by value matters as far as the regressor is unsure of the value, and
    # only where it overlaps the references.
    overlap = jnp.exp(-2 * (offset - tested) ** 2)
    for name in ("shift", "drift"):
        blocks[name] *= (overlap / (1 + usual.var()))[:, None]
    # A block's columns share its variance, so that many weak scores are no licence to overfit.
    spreads = {name: jnp.exp(p[name]) / max(x.shape[1], 1) ** 0.5 for name, x in blocks.items()}

    group_spreads = jnp.exp(p["groups"])
    shared = jnp.hstack([spreads[name] * block for name, block in sorted(blocks.items())])
    minor = (features.minor * group_spreads[None, 1:, None]).reshape(len(offset), -1)
    # A fit that saw no predictions has no reason to think that the judges follow them.
    untested = jnp.where(standards.per_spread[0] > 0, offset - tested, 0)
    echo = jnp.exp(p["echo"]) * jnp.column_stack([features.echo, standing, untested])
    echo = jnp.column_stack([echo, jnp.full_like(offset, 0.5)])
    rho = jnp.tanh(p["correlation"])
    rows = jnp.stack(
        [
            jnp.hstack([shared, minor, jnp.zeros_like(echo)]),
            jnp.hstack([rho * shared, jnp.zeros_like(minor), echo]),
        ]
    )

    error = jnp.exp(2 * p["std_power"] * features.doubt)
    for name, gap in features.gaps.items():
        error += gap * (spreads[name] * jnp.exp(p["log_gap_noise"])) ** 2
    error += jnp.where(has_prediction, 0, usual.var())
    unseen = 1 / jnp.cosh(p["correlation"]) ** 2 + _LEAST_NOISE
    unseen *= jnp.exp(2 * p["opinion_power"] * features.doubt)
    perceived = rho**2 * error + unseen
    unlisted = jnp.sum(features.unlisted * group_spreads[None] ** 2, axis=1)
    return Design(
        offset,
        rho * offset,
        rows,
        jnp.sum((1 - features.unlisted[:, :1]) * group_spreads[None, :1], axis=1),
        jnp.stack([rho * error, perceived]) / jnp.sqrt(perceived)[None],
        Noise(error * unseen / perceived + unlisted, jax.nn.sigmoid(p["logit_wide"])),
    )


class Labels(NamedTuple):
    """What each label says of the signal plus the noise: a point, or an interval."""

    low: Array
    high: Array
    is_known: Array
    is_exact: Array
    log_slope: Array  # of the warp, which turns a density of signals into one of labels
    log_blunder: Array  # the chance of this label as a blunder

    def log_likelihood(self, signal: Normal, noise: Noise) -> Array:
        """Of a label that is no blunder. It is 0 for a query."""
        std = jnp.sqrt(signal.var[None] + noise.variances)
        low, high = ((edge - signal.mean)[None] / std for edge in (self.low, self.high))
        point = -(low**2 + math.log(2 * math.pi)) / 2 - jnp.log(std) + self.log_slope[None]
        interval = log_between(low, jnp.where(self.is_exact[None], low + 1, high))
        terms = jnp.where(self.is_exact[None], point, interval) + jnp.log(noise.shares)[:, None]
        return jnp.where(self.is_known, jnp.logaddexp(*terms), 0)

    def trust(self, signal: Normal, noise: Noise) -> Array:
        """The chance that a label is no blunder, given this belief about its signal."""
        odds = self.log_likelihood(signal, noise) - self.log_blunder
        return jnp.where(self.is_known, jax.nn.sigmoid(odds), 0)


def labels_of(values: Array, censored: Array, offset: Array, warp: Warp) -> Labels:
    scale, is_known = warp.scale, jnp.isfinite(values)
    middle = scale.knots[KNOTS // 2]
    values = jnp.where(is_known, values, middle)
    is_ceiling = (censored < 0) | (values <= scale.low)
    is_floor = (censored > 0) | (values >= scale.high)
    low, high = (warp(values + side * scale.resolution / 2) - offset for side in (-1, 1))
    is_exact = ~is_known | ~(is_ceiling | is_floor | (scale.resolution > 0))

    # A blunder is Cauchy, and as wide as the labels are.
    width = 3 * (scale.knots[np.array([-3, 2])] @ np.array([1, -1], values.dtype) + scale.unit)
    density = -jnp.log(math.pi * width) - 2 * jnp.log(jnp.hypot(1, (values - middle) / width))
    span = jnp.where(is_ceiling | is_floor, width, jnp.where(is_exact, 1, scale.resolution))
    return Labels(
        jnp.where(is_ceiling & ~is_exact, jnp.minimum(high, 0) - _FAR, low),
        jnp.where(is_floor & ~is_exact, jnp.maximum(low, 0) + _FAR, high),
        is_known,
        is_exact,
        warp.log_slope(values),
        math.log(BLUNDER_RATE) + density + jnp.log(span),
    )

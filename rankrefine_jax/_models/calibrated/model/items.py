"""An item's value and perception, given the coefficients and the random effects.

The value's error `e` is split in two. The part that the judges see is normal, and with the terms
it makes the `signal`. The rest is a `Noise` with heavy tails.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rankrefine_jax._models.calibrated.model.covariates import Standards
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.terms import Design, smooth_shares
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics.normal import Normal, Site, matmul

WIDE = 2.5  # the wider of the noise's two normals, over the narrower
_LEAST_UNSEEN = 3e-4  # of the error's variance: no judge sees all of it
_LEAST_RANGE = 4.0  # in errors: a regressor counts as tested over at least so much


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

    def of_rows(self, rows: ArrayLike) -> "Noise":
        return Noise(self.var[rows], self.wide_share)


class Joint(NamedTuple):
    """A normal belief about each item's signal and perception."""

    signal: Normal
    perception: Normal
    covariance: Array

    def perception_given(self, on_signal: Site) -> Normal:
        return _conditional(self.perception, self.signal, self.covariance, on_signal)

    def signal_given(self, on_perception: Site) -> Normal:
        return _conditional(self.signal, self.perception, self.covariance, on_perception)

    @property
    def slope(self) -> Array:
        """Of the signal on the perception."""
        return self.covariance / self.perception.var

    def signal_at(self, perception: Array) -> Normal:
        return Normal(
            self.signal.mean + self.slope * (perception - self.perception.mean),
            jnp.maximum(self.signal.var - self.slope * self.covariance, 0),
        )


class Residual(NamedTuple):
    """What the terms leave of each item. With `r` standard normal:

    signal     = offset + the value's terms + random effects + in_signal * r
    perception = rho * (offset + the value's terms) + the perception's terms + in_perception * r
    """

    offset: Array
    rho: Array
    in_signal: Array
    in_perception: Array
    noise: Noise
    untested_share: Array  # of the error's variance, which comes from extrapolating

    @classmethod
    def of(
        cls, offset: Array, error: Array, private: Array, group_var: Array, p: Parameters
    ) -> "Residual":
        """From the variances of `e`, of `n`, and of the random effects that were not fitted."""
        rho = jnp.tanh(p["correlation"])
        perceived = rho**2 * error + private
        noise = Noise(error * private / perceived + group_var, jax.nn.sigmoid(p["logit_wide"]))
        root = jnp.sqrt(perceived)
        return cls(offset, rho, rho * error / root, root, noise, jnp.zeros_like(error))

    def joint(self, signal: Normal, perception: Normal, covariance: Array) -> Joint:
        """From the moments of the terms and the random effects alone."""
        return Joint(
            Normal(self.offset + signal.mean, signal.var + self.in_signal**2),
            Normal(
                self.rho * self.offset + perception.mean, perception.var + self.in_perception**2
            ),
            covariance + self.in_signal * self.in_perception,
        )


def residual_of(design: Design, standards: Standards, warp: Warp, p: Parameters) -> Residual:
    has_prediction = jnp.isfinite(design.prediction)
    predicted = warp(jnp.where(has_prediction, design.prediction, warp.scale.middle))
    marks = warp(jnp.concatenate([standards.tested[:, 0], standards.quantiles[0]]))
    (low, high), usual = marks[:2], marks[3:-1]

    # With a slope of its own, the fit can take back all that a poor regressor says.
    typical = jnp.clip(usual, low, high)
    standard = (jnp.clip(predicted, low, high) - typical.mean()) / jnp.sqrt(typical.var() + 0.01)
    offset = predicted + jnp.where(has_prediction, p["prediction_slope"] * standard, 0)

    # Past what the references show, a prediction is in doubt by a growing share of its excess.
    low, high = jnp.minimum(low, warp.heights[0]), jnp.maximum(high, warp.heights[-1])
    excess = jnp.clip(predicted - jnp.clip(predicted, low, high), -1e6, 1e6)
    doubted = -excess * jnp.expm1(-((excess / jnp.maximum(high - low, _LEAST_RANGE)) ** 2))

    variances = jnp.stack(design.by_column(design.spreads(p) ** 2), axis=1)
    missing, missing_taste = matmul(design.missing, variances).T
    untested = doubted**2 + matmul(design.untested, variances[:, 0])
    smooth, smooth_taste = smooth_shares(p)
    error = (1 - smooth) * jnp.exp(2 * p["std_power"] * design.log_std) + untested + missing
    error += jnp.where(has_prediction, 0, usual.var())
    private = (1 - smooth_taste) * private_variance(design.log_std, p) + missing_taste
    group_var = unfitted_variances(design, standards, p).sum(axis=1)
    residual = Residual.of(offset, error, private, group_var, p)
    return residual._replace(untested_share=untested / error)


def private_variance(log_std: Array, p: Parameters) -> Array:
    """Of `n`, the judges' own error about an item."""
    unseen = 1 / jnp.cosh(p["correlation"]) ** 2 + _LEAST_UNSEEN
    return unseen * jnp.exp(2 * p["perceived_std_power"] * log_std)


def unfitted_variances(
    design: Design, standards: Standards, p: Parameters
) -> Float[Array, "items groupings"]:
    """Of each item's random effects, where its group has no reference or it has no group."""
    counts = np.array([len(levels) for levels in standards.levels], np.int32)
    return jnp.where(design.levels == counts[None], jnp.exp(2 * p["log_group_spread"])[None], 0)


def _conditional(wanted: Normal, other: Normal, covariance: Array, on_other: Site) -> Normal:
    gain = covariance / (1 + other.var * on_other.precision)
    return Normal(
        wanted.mean + gain * (on_other.shift - on_other.precision * other.mean),
        jnp.maximum(wanted.var - gain * covariance * on_other.precision, 1e-6 * wanted.var),
    )

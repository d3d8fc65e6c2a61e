"""What one more answer would tell of which side of a threshold an item lies on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from rankrefine_jax._models.calibrated.calibration import StudyModel
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.model.judges import pair_variance, typical_curve
from rankrefine_jax._numerics.normal import Normal

_CELLS = 64


class Perception(NamedTuple):
    """The posterior of an item's perception: its moments, and its rough mass in wide cells."""

    moments: Normal
    masses: Array

    @classmethod
    def of(cls, window: Window, masses: Array) -> "Perception":
        mean = jnp.sum(masses * window.nodes)
        moments = Normal(mean, jnp.sum(masses * (window.nodes - mean) ** 2))
        return cls(moments, masses.reshape(_CELLS, -1).sum(axis=1).astype(jnp.float16))


class ValueGivenPerception(NamedTuple):
    """Each item's warped value, as a normal regression on its perception."""

    window: Window
    intercept: Array
    slope: Array
    var: Array  # no answer can remove it


@jax.jit
def gains(
    model: StudyModel,
    own: ValueGivenPerception,
    masses: Array,
    opponents: Normal,
    thresholds: Array,
) -> Array:
    """How much an answer of the typical judge is expected to move `P(value > threshold)`.

    It is the variance of that probability over the answers, for `(items, opponents)`.
    """
    typical, pair_noise = typical_curve(model.parameters), pair_variance(model.parameters)

    def one(row: tuple[ValueGivenPerception, Array, Normal, Array]) -> Array:
        own, masses, other, bar = row
        nodes = own.window.middles(_CELLS)
        masses = masses.astype(nodes.dtype)
        above = ndtr((own.intercept + own.slope * nodes - bar) * lax.rsqrt(own.var))
        departure = masses * (above - jnp.sum(masses * above))
        gaps = Normal(nodes[None] - other.mean[:, None], other.var[:, None] + pair_noise)
        chances = jnp.stack(typical.chances(gaps))
        moved, likely = (jnp.sum(chances * x[None, None], axis=-1) for x in (departure, masses))
        return jnp.sum(moved**2 / (likely + 1e-6), axis=0)

    bars = model.warp(thresholds)
    return lax.map(one, (own, masses, opponents, bars), batch_size=64)

"""What one more answer would tell of which side of a threshold an item lies on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from rankrefine_jax._models.calibrated.inference.fitting import Model
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.inference.propagation import Joint, Messages
from rankrefine_jax._models.calibrated.model.items import Design
from rankrefine_jax._models.calibrated.model.judges import curves
from rankrefine_jax._models.calibrated.model.warp import Warp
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


class Beliefs(NamedTuple):
    """How each item's warped value follows from its perception."""

    measured: Normal  # the perception given the label too, for a reference
    window: Window
    intercept: Array
    slope: Array
    unseen: Array  # the variance that no answer can remove


def beliefs_of(design: Design, prior: Joint, window: Window, messages: Messages) -> Beliefs:
    slope = prior.covariance / prior.perception.var
    return Beliefs(
        prior.perception_given(messages.labels).times(messages.heard),
        window,
        design.offset + prior.signal.mean - slope * prior.perception.mean,
        slope,
        jnp.maximum(prior.signal.var - slope * prior.covariance, 0) + design.noise.var,
    )


@jax.jit
def gains(model: Model, own: Beliefs, masses: Array, opponents: Normal, thresholds: Array) -> Array:
    """How much an answer of the typical judge is expected to move `P(value > threshold)`.

    It is the variance of that probability over the answers, for `(items, opponents)`.
    """
    p = model.parameters
    typical = curves(p, jnp.int32(len(p["own_skill"])), jnp.int32(0))
    pair_noise = jnp.exp(2 * p["log_pair_noise"])

    def one(row: tuple[Beliefs, Array, Normal, Array]) -> Array:
        own, masses, other, bar = row
        nodes = own.window.middles(_CELLS)
        masses = masses.astype(nodes.dtype)
        above = ndtr((own.intercept + own.slope * nodes - bar) * lax.rsqrt(own.unseen))
        departure = masses * (above - jnp.sum(masses * above))
        gaps = Normal(nodes[None] - other.mean[:, None], other.var[:, None] + pair_noise)
        chances = jnp.stack(typical.chances(gaps))
        moved, likely = (jnp.sum(chances * x[None, None], axis=-1) for x in (departure, masses))
        return jnp.sum(moved**2 / (likely + 1e-6), axis=0)

    bars = Warp.of(model.scale, p)(thresholds)
    return lax.map(one, (own, masses, opponents, bars), batch_size=64)

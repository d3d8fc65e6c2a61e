"""What one more answer would tell of which side of a threshold an item lies on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from rankrefine_jax._models.calibrated.inference.fitting import Model
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.inference.propagation import Joint
from rankrefine_jax._models.calibrated.inference.solving import Perceived
from rankrefine_jax._models.calibrated.model.items import Design, Labels
from rankrefine_jax._models.calibrated.model.judges import curves
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics.normal import Normal


class Beliefs(NamedTuple):
    """Each item's perception, and how its warped value follows from that."""

    perception: Normal
    window: Window
    masses: Array
    intercept: Array
    slope: Array
    unseen: Array  # the variance that no answer can remove


def beliefs_of(
    design: Design, prior: Joint, labels: Labels, perceived: Perceived, masses: Array
) -> Beliefs:
    messages, nodes = perceived.messages, perceived.window.nodes
    mean = jnp.sum(masses * nodes, axis=1)
    on_grid = Normal(mean, jnp.sum(masses * (nodes - mean[:, None]) ** 2, axis=1))
    measured = prior.perception_given(messages.labels).times(messages.heard)
    slope = prior.covariance / prior.perception.var
    return Beliefs(
        Normal(*(jnp.where(labels.is_known, *x) for x in zip(measured, on_grid, strict=True))),
        perceived.window,
        masses,
        design.offset + prior.signal.mean - slope * prior.perception.mean,
        slope,
        jnp.maximum(prior.signal.var - slope * prior.covariance, 0) + design.noise.var,
    )


@jax.jit
def gains(model: Model, own: Beliefs, opponents: Normal, thresholds: Array) -> Array:
    """How much an answer of the typical judge is expected to move `P(value > threshold)`.

    It is the variance of that probability over the answers, for `(items, opponents)`.
    """
    p = model.parameters
    typical = curves(p, jnp.int32(len(p["own_skill"])), jnp.int32(0))
    pair_noise = jnp.exp(2 * p["log_pair_noise"])

    def one(row: tuple[Beliefs, Normal, Array]) -> Array:
        own, other, bar = row
        nodes = own.window.nodes
        above = ndtr((own.intercept + own.slope * nodes - bar) * lax.rsqrt(own.unseen))
        departure = own.masses * (above - jnp.sum(own.masses * above))
        gaps = Normal(nodes[None] - other.mean[:, None], other.var[:, None] + pair_noise)
        chances = jnp.stack(typical.chances(gaps))
        moved, likely = (jnp.sum(chances * x[None, None], axis=-1) for x in (departure, own.masses))
        return jnp.sum(moved**2 / (likely + 1e-6), axis=0)

    return lax.map(one, (own, opponents, Warp.of(model.scale, p)(thresholds)), batch_size=64)

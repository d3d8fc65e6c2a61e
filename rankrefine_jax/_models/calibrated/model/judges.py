"""How a gap between two perceptions becomes a judge's answer."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erf

from rankrefine_jax._models.calibrated.model.priors import HABITS, Parameters
from rankrefine_jax._numerics.normal import Normal

_LEAST_CHANCE = 1e-6


class Curve(NamedTuple):
    """A probit between two lapse rates, with a band in the middle where the judge sees a tie."""

    floor: Array  # the chance of a win, however far behind
    ceiling: Array
    temperature: Array
    side_offset: Array  # added to the gap
    tie_width: Array
    tie_rate: Array  # of ties, whatever the gap

    def chances(self, gap: Normal) -> tuple[Array, Array, Array]:
        """Of a win, a tie and a loss."""
        per_width = jax.lax.rsqrt(self.temperature**2 + gap.var) * math.sqrt(0.5)
        above, below = (
            0.5 + erf((side * (gap.mean + self.side_offset) - self.tie_width) * per_width) / 2
            for side in (1, -1)
        )
        decides = 1 - self.tie_rate
        return (
            decides * (above * self.ceiling + below * self.floor),
            self.tie_rate + decides * jnp.maximum(1 - above - below, 0),
            decides * (above * (1 - self.ceiling) + below * (1 - self.floor)),
        )

    def log_likelihood(self, gap: Normal, outcome: Array) -> Array:
        """An outcome of 0.5 is a tie, and one of 0.8 is three parts win to two parts tie."""
        win, tie, loss = self.chances(gap)
        decided = jnp.abs(2 * outcome - 1)
        verdict = jnp.where(outcome > 0.5, win, loss)
        return decided * jnp.log(verdict + _LEAST_CHANCE) + (1 - decided) * jnp.log(
            tie + _LEAST_CHANCE
        )

    def information(self, gap: Normal) -> Array:
        """The Fisher information that one answer has about the gap's mean."""
        ones = jnp.ones_like(gap.mean)
        chances, slopes = jax.jvp(lambda m: self.chances(Normal(m, gap.var)), (gap.mean,), (ones,))
        win, tie, loss = (d**2 / (x + _LEAST_CHANCE) for x, d in zip(chances, slopes, strict=True))
        return win + tie + loss


def habits(p: Parameters) -> Parameters:
    """Each judge's own, and last the typical judge's."""
    return {name: p[name] + jnp.pad(p[f"own_{name}"], (0, 1)) for name in HABITS}


def curves(p: Parameters, judge: Array, side: Array) -> Curve:
    """`side` is 1 for the item that stood on the left, -1 on the right, and 0 if it is unknown."""
    own, side = habits(p), jnp.broadcast_to(side, jnp.broadcast_shapes(judge.shape, side.shape))
    count, dtype = len(own["skill"]), own["skill"].dtype
    if count == 1:
        return _curve({name: x[0] for name, x in own.items()}, side.astype(dtype))
    # A row for each side and judge, so that the answers only look their curve up.
    table = _curve(
        {name: x[None] for name, x in own.items()}, jnp.arange(-1, 2, dtype=dtype)[:, None]
    )
    rows = jnp.stack(table, axis=-1).reshape(-1, len(table))
    return Curve(*jnp.moveaxis(rows[(side + 1) * count + judge], -1, 0))


def _curve(own: Parameters, side: Array) -> Curve:
    temperature, sigmoid = jnp.exp(own["log_temperature"]), jax.nn.sigmoid
    parts = (
        sigmoid(side * own["side_bias"] - own["skill"]),
        sigmoid(side * own["side_bias"] + own["skill"]),
        temperature,
        side * own["side_offset"] * temperature,
        jnp.exp(own["log_tie_width"]),
        sigmoid(own["logit_tie_rate"]),
    )
    return Curve(*jnp.broadcast_arrays(*parts))


def directions(p: Parameters) -> Array:
    """1 for each judge who tends to call the greater item greater, and -1 for a reversed one."""
    return jnp.where(habits(p)["skill"] * p["correlation"] < 0, -1, 1).astype(p["skill"].dtype)


def typical_curve(p: Parameters) -> Curve:
    return curves(p, jnp.int32(len(p["own_skill"])), jnp.int32(0))


def pair_variance(p: Parameters) -> Array:
    """Of the noise that all the answers to one pair share."""
    return jnp.exp(2 * p["log_pair_noise"])


def voice_variances(p: Parameters, voices: int) -> Array:
    """Of each voice's own error about an item. First comes the crowd, which has none."""
    return jnp.pad(jnp.exp(2 * p["log_voice_noise"][:voices]), (1, 0))

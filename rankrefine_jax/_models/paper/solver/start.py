"""A first guess at a logistic posterior's mode, in closed form."""

import math

import jax.numpy as jnp
from jax import Array

from rankrefine_jax._models.paper.solver.series import Anchor
from rankrefine_jax._models.paper.solver.tally import Tally
from rankrefine_jax._numerics.fusion import bits, inline

# Between the logistic curve that has a normal one's slope, pi / 8, and that with its variance.
_WIDTH_PER_VARIANCE = 0.35


def guess(anchor: Anchor, tally: Tally, centre: Array, variance: Array) -> Array:
    """Take the references for one wide sigmoid, at `centre` from the anchor's mean."""
    mean, std, temperature = anchor
    width = inline(jnp.sqrt(temperature * temperature + _WIDTH_PER_VARIANCE * jnp.abs(variance)))
    stiffness = inline(width * temperature / (std * std))

    # Average the sigmoid's inverse with the mean, each by its precision.
    wins, losses = tally.wins + 0.25, tally.weight - tally.wins + 0.25
    estimate = centre + width * _rough_log_ratio(wins, losses)
    move = inline(estimate * wins * losses / (wins * losses + tally.weight * stiffness))

    # Where the two disagree the sigmoid is far from straight, so add a Newton step.
    t = inline(jnp.tanh((move - centre) * inline(0.5 / width)))
    slope = width * (tally.wins - tally.weight * (1 + t) / 2) - stiffness * move
    return mean + (move + slope / (stiffness + tally.weight * (1 - t * t) / 4))


def _rough_log_ratio(above: Array, below: Array) -> Array:
    """To within 0.06: a positive float's bits, read as an integer, are nearly its logarithm."""
    per_bit = math.log(2) / 2 ** jnp.finfo(above.dtype).nmant
    return (bits(above) - bits(below)).astype(above.dtype) * per_bit

"""A first guess at a logistic posterior's mode, in closed form."""

import math

import jax.numpy as jnp
from jax import Array

from rankrefine_jax._models.paper.solver.series import Folded
from rankrefine_jax._models.paper.solver.tally import Totals
from rankrefine_jax._numerics.fusion import bits, inline

# A logistic curve stands in for a normal one. Equal slopes need pi / 8, equal variances 3 / pi^2.
_WIDTH_PER_VARIANCE = 0.35


def guess(folded: Folded, totals: Totals, centre: Array, variance: Array) -> Array:
    """Approximate the references' sigmoids by one wide one, `centre` above the query's mean."""
    mean, std, temperature = folded
    width = inline(jnp.sqrt(temperature * temperature + _WIDTH_PER_VARIANCE * jnp.abs(variance)))
    stiffness = inline(width * temperature / (std * std))

    # Average the sigmoid's inverse with the mean, each by its precision.
    wins, losses = totals.wins + 0.25, totals.weight - totals.wins + 0.25
    estimate = centre + width * _rough_log_ratio(wins, losses)
    move = inline(estimate * wins * losses / (wins * losses + totals.weight * stiffness))

    # Where the two disagree the sigmoid is far from straight, so add a Newton step.
    t = inline(jnp.tanh((move - centre) * inline(0.5 / width)))
    slope = width * (totals.wins - totals.weight * (1 + t) / 2) - stiffness * move
    return mean + (move + slope / (stiffness + totals.weight * (1 - t * t) / 4))


def _rough_log_ratio(above: Array, below: Array) -> Array:
    """To within 0.06: a positive float's bits, read as an integer, are nearly its logarithm."""
    per_bit = math.log(2) / 2 ** jnp.finfo(above.dtype).nmant
    return (bits(above) - bits(below)).astype(above.dtype) * per_bit

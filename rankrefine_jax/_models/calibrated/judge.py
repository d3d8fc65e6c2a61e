"""How an item's position becomes a judge's answers.

An item is perceived once, at `z`: its position, plus an error that all its comparisons share. Each
answer is then a noisy reading of `z` against the reference's position.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rankrefine_jax._numerics import likelihood

_LEAST_CHANCE = 1e-6


class Judges(NamedTuple):
    """Each judge's habits. Entry 0 is the typical judge, and judge `j` is entry `j + 1`."""

    skill: Array  # log-odds of the right answer across a wide gap; below 0 for a reversed judge
    temperature: Array
    lean: Array  # log-odds towards the left item, however wide the gap
    nudge: Array  # the same, for close pairs
    own_opinion: Array  # correlation of one judge's answers on an item, beyond the shared error

    def select(self, judge: Array) -> "Judges":
        """The habits behind each comparison. A judge who was not calibrated counts as typical."""
        return jax.tree.map(lambda habit: habit[self.entry(judge)], self)

    def entry(self, judge: Array) -> Array:
        return jnp.where((judge >= 0) & (judge < len(self.skill) - 1), judge + 1, 0)

    def curve(self, side: Array) -> "Curve":
        """`side` is 1 where the item stands on the left, -1 on the right and 0 if unknown."""
        lean = side * self.lean
        return Curve(
            jax.nn.sigmoid(lean - self.skill),
            jax.nn.sigmoid(lean + self.skill),
            1 / self.temperature,
            side * self.nudge,
        )

    def discount(self, count: Array) -> Array:
        """The weight of each of one judge's `count` answers about one item."""
        return discount(count, self.own_opinion)


class Curve(NamedTuple):
    """The chance of a win against the gap: the logistic likelihood between two lapse rates."""

    floor: Array
    ceiling: Array
    sharpness: Array
    nudge: Array

    @property
    def most_evidence(self) -> Array:
        """The most that the log-likelihood of either answer changes over all gaps."""
        low, high = jnp.minimum(self.floor, self.ceiling), jnp.maximum(self.floor, self.ceiling)
        return -jnp.log(jnp.maximum(jnp.minimum(low, 1 - high), _LEAST_CHANCE))

    @property
    def reach(self) -> Array:
        """The gap beyond which the log-likelihood hardly changes."""
        return (7 + self.most_evidence + jnp.abs(self.nudge)) / self.sharpness

    def win_probability(self, gap: Array) -> Array:
        clear = likelihood.win_probability(gap * self.sharpness + self.nudge)
        return jnp.clip(
            self.floor + (self.ceiling - self.floor) * clear, _LEAST_CHANCE, 1 - _LEAST_CHANCE
        )

    def log_likelihood(self, gap: Array, outcome: Array | float) -> Array:
        win = self.win_probability(gap)
        return outcome * jnp.log(win) + (1 - outcome) * jnp.log(1 - win)


class Opinion(NamedTuple):
    """The error in how an item is perceived, which all the judges share.

    `z ~ Normal(offset + gain * position + echo * standing, std^2)`, where `standing` is that of the
    item's prediction: a judge who knows what the regressor knows repeats its mistakes. With
    probability `blunder`, `z` is instead logistic with scale `range`, whatever the item.
    """

    offset: Array
    gain: Array
    echo: Array
    std: Array
    blunder: Array
    range: Array
    horizon: Any = 1e18  # the posterior reads any `z` beyond it as just "at least so far"

    def centre(self, position: Array, standing: Array) -> Array:
        return self.offset + self.gain * position + self.echo * standing

    def within_horizon(self, perceived: Array) -> Array:
        """Where to evaluate the answers' likelihood, for an item that is perceived so."""
        return jnp.clip(perceived, -self.horizon, self.horizon)

    def with_blunders(self, blurred: Array, nodes: Array, likelihood: Array) -> Array:
        """Mix the likelihood of each centre with that of a blunder, from its values at `nodes`."""
        of_blunder = jnp.sum(self.blunder_masses(nodes) * likelihood)
        return (1 - self.blunder) * blurred + self.blunder * of_blunder

    def blunder_masses(self, nodes: Array) -> Array:
        """The chance that a blunder falls nearest to each of these ascending nodes."""
        below = jax.nn.sigmoid((nodes[1:] + nodes[:-1]) / (2 * self.range))
        return jnp.diff(below, prepend=0.0, append=1.0)


def discount(count: Any, correlation: Any) -> Any:
    """The weight of each of `count` answers that are correlated so, in NumPy or in JAX."""
    return 1 / (1 + (count - 1).clip(0) * correlation)

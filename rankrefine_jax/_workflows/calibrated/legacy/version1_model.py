"""The model that calibration files of version 1 hold. It is frozen, and nothing fits it.

A label is a tabulated function of a standard normal `rank`. A query's prior mixes a Student-t about
its prediction with a normal of its rank. The judges perceive its position with one shared error, or
else blunder, and answer by a logistic curve between two lapse rates.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid
from jax.scipy.special import logit, ndtr, ndtri

from rankrefine_jax._models.calibrated.calibration import Panel
from rankrefine_jax._models.calibrated.query import NO_JUDGES, Comparisons, Marginal
from rankrefine_jax._numerics import cells

RANKS = np.linspace(-4.0, 4.0, 129)
_T_SCALE = 0.8465  # with six degrees of freedom
_PERCEPTIONS = 1024
_TAIL = 5 + 0.05 * 1.5 ** np.arange(1, 49)
_FIRST_EDGES = np.concatenate([-_TAIL[::-1], np.linspace(-5, 5, 257), _TAIL])
_MISSES, _LEVELS = np.sinh(np.linspace(-4, 4, 160)), np.linspace(-4.5, 4.5, 256)
_ERRORS = np.linspace(-3.0, 3.0, 16)


class FirstModel(NamedTuple):
    """The entries of the file, under their names there."""

    scale: dict[str, Array]
    regressor: dict[str, Array]
    judges: dict[str, Array]  # entry 0 is the typical judge
    opinion: dict[str, Array]
    repeat_correlation: Array

    def queries(self, panel: Panel, answers: int) -> Callable[[Comparisons], "FirstQuery"]:
        return functools.partial(FirstQuery, self)

    def in_units(self, origins: np.ndarray, units: np.ndarray) -> "FirstModel":
        scale, regressor = dict(self.scale), dict(self.regressor)
        scale |= {name: origins[0] + units[0] * scale[name] for name in ("label", "latent")}
        for name in ("pivot", "predictions", "lowest", "highest"):
            regressor[name] = origins[0] + units[0] * regressor[name]
        for name in ("offset", "shift", "direct_std", "typical_std"):
            regressor[name] = units[0] * regressor[name]
        return self._replace(scale=scale, regressor=regressor)


class FirstQuery:
    """One query under that model, with the methods of `Query`."""

    def __init__(self, model: FirstModel, compared: Comparisons) -> None:
        self.scale, self.regressor, self.opinion = (
            SimpleNamespace(**part) for part in (model.scale, model.regressor, model.opinion)
        )
        self.judges, self.comparisons = model.judges, compared
        r, known = self.regressor, len(model.judges["skill"])
        self.standing = jnp.interp(compared.prediction, r.predictions, r.standings)
        self.entry = jnp.where(
            (compared.judges >= 0) & (compared.judges < known - 1), compared.judges + 1, 0
        )
        self.positions = self.locate(compared.ref_values)
        self.weights = compared.weights
        if known > 1:
            who = jnp.clip(compared.judges + 1, 0, known)
            answered = jax.ops.segment_sum(compared.weights, who, known + 1)[who]
            shared = jnp.where(
                compared.judges == NO_JUDGES, 0, model.judges["own_opinion"][self.entry]
            )
            self.weights /= 1 + jnp.maximum(answered - 1, 0) * shared

    def locate(self, values: Array) -> Array:
        label, position = self.scale.label, self.scale.position
        below = jnp.clip(jnp.searchsorted(label, values, side="right") - 1, 0, len(label) - 2)
        width = label[below + 1] - label[below]
        share = jnp.where(width > 0, (values - label[below]) / jnp.where(width > 0, width, 1), 0)
        return position[below] + share * (position[below + 1] - position[below])

    def win(self, perceived: Array, position: Array, entry: Any, side: Any) -> Array:
        skill, temperature, lean, nudge = (
            self.judges[name][entry] for name in ("skill", "temperature", "lean", "nudge")
        )
        floor, ceiling = sigmoid(side * lean - skill), sigmoid(side * lean + skill)
        gap = jnp.clip(perceived, -self.opinion.horizon, self.opinion.horizon) - position
        clear = sigmoid(gap / temperature + side * nudge)
        return jnp.clip(floor + (ceiling - floor) * clear, 1e-6, 1 - 1e-6)

    def log_likelihood(self, perceived: Array) -> Array:
        def add(total: Array, one: tuple[Array, ...]) -> tuple[Array, None]:
            outcome, weight, *where = one
            win = self.win(perceived, *where)
            return total + weight * (
                outcome * jnp.log(win) + (1 - outcome) * jnp.log(1 - win)
            ), None

        sides = self.comparisons.sides.astype(perceived.dtype)
        answers = self.comparisons.outcomes, self.weights, self.positions, self.entry, sides
        return lax.scan(add, 0 * (perceived + self.standing), answers)[0]

    def centre(self, ranks: Array) -> Array:
        o = self.opinion
        return o.offset + o.gain * at_rank(self.scale.position, ranks) + o.echo * self.standing

    def prior_masses(self, ranks: Array) -> Array:
        """Between each two of these ascending ranks."""
        r = self.regressor
        share, mean, width, doubt = self._direct()
        direct = _between(_t_tail, (at_rank(self.scale.latent, ranks) - mean) / width)
        ranked_std = r.ranked_std * jnp.exp(r.ranked_power * jnp.clip(doubt, -2, 2))
        ranked = (ranks - r.intercept - r.slope * self.standing) / ranked_std
        return share * direct + (1 - share) * _between(lambda x: ndtr(-x), ranked)

    def likelihood_table(self) -> tuple[Array, Array, Array]:
        """Even perceptions, the likelihood of each as a centre, and a blunder's log-likelihood."""
        o, used = self.opinion, self.weights > 0
        reach = 20 * self.judges["temperature"][self.entry] + 4 * o.std
        low = jnp.min(self.positions - reach, where=used, initial=-0.1)
        high = jnp.max(self.positions + reach, where=used, initial=0.1)
        nodes = jnp.linspace(low, high, _PERCEPTIONS)
        table = self.log_likelihood(nodes)
        sharp = jnp.exp(table - lax.stop_gradient(table.max()))
        smooth = cells.blurred(
            sharp, (o.std / (nodes[1] - low))[None] ** 2, jnp.ones_like(low)[None]
        )
        rounding = 4 * float(jnp.finfo(sharp.dtype).eps)
        smooth = jnp.where(smooth > rounding, smooth, jnp.minimum(sharp, rounding))
        below = sigmoid((nodes[1:] + nodes[:-1]) / (2 * o.range))
        blunder = o.blunder * jnp.sum(jnp.diff(below, prepend=0.0, append=1.0) * sharp)
        return (
            nodes,
            (1 - o.blunder) * smooth + blunder + 1e-30,
            jnp.log(blunder + 1e-30) + table.max(),
        )

    def integrate(self) -> tuple[Array, Array]:
        """Ranks, and the posterior probability below each. A first pass places the second."""
        nodes, likelihood, _ = self.likelihood_table()

        def cdf(ranks: Array) -> Array:
            edges = self.centre(ranks)
            at = [jnp.interp(x, nodes, likelihood) for x in (edges, (edges[1:] + edges[:-1]) / 2)]
            return cells.cdf(self.prior_masses(ranks) * (at[0][1:] + 4 * at[1] + at[0][:-1]))

        first, misses, levels = (
            jnp.asarray(x, nodes.dtype) for x in (_FIRST_EDGES, _MISSES, _LEVELS)
        )
        _, mean, width, _ = self._direct()
        near = jnp.interp(mean + width * misses, at_rank(self.scale.latent, first), first)
        # Further out, the rounding of a probability would outweigh the variance itself.
        first = jnp.clip(first, jnp.minimum(near[0], -12), jnp.maximum(near[-1], 12))
        ranks = jnp.sort(lax.stop_gradient(jnp.concatenate([first, near])))
        found = jnp.interp(ndtr(levels), cdf(ranks), ranks)
        ranks = jnp.sort(lax.stop_gradient(jnp.concatenate([ranks, found])))
        return ranks, cdf(ranks)

    def marginal(self) -> Marginal:
        ranks, cdf = self.integrate()
        nodes = lax.cummax(at_rank(self.scale.label, ranks))
        said = (self.comparisons.outcomes - 0.5) * jnp.where(
            self.judges["skill"][self.entry] < 0, -1, 1
        )
        is_certain = self.comparisons.std == 0
        nodes, said = (
            jnp.where(is_certain, self.comparisons.prediction, nodes),
            jnp.where(is_certain, 0, said),
        )
        return Marginal(
            nodes, cdf, said, self.positions > 1.5, self.positions < -1.5, jnp.bool_(False)
        )

    def wins(self, candidates: Array) -> tuple[Array, Array, Array]:
        normal = jnp.asarray(np.linspace(-3.2, 3.2, 48), candidates.dtype)
        ranks = jnp.interp(ndtr(normal), *self.integrate()[::-1])
        errors = jnp.asarray(_ERRORS, ranks.dtype)[None]
        perceived = self.centre(ranks)[:, None] + self.opinion.std * errors
        given = jax.nn.softmax(self.log_likelihood(perceived) - errors**2 / 2, axis=1)
        wins = self.win(perceived[None], self.locate(candidates)[:, None, None], 0, 0)
        wins = jnp.where(self.comparisons.std == 0, 0.5, jnp.sum(wins * given[None], axis=-1))
        return at_rank(self.scale.label, ranks), jax.nn.softmax(-(normal**2) / 2), wins

    def pair_wins(self) -> Array:
        o, (left, right) = self.opinion, jnp.split(self.positions, 2)
        even = (np.arange(64, dtype=left.dtype)[:, None] + 0.5) / 64
        usual = o.offset + o.gain * left[None] + o.std * ndtri(even)
        wins = (
            self.win(perceived, right[None], self.entry[None, : len(left)], 1).mean(axis=0)
            for perceived in (usual, o.range * logit(even))
        )
        return (1 - o.blunder) * next(wins) + o.blunder * next(wins)

    def _direct(self) -> tuple[Array, Array, Array, Array]:
        """The Student-t's share, mean and width, and the log of the std over the typical one."""
        r, prediction, std = self.regressor, self.comparisons.prediction, self.comparisons.std
        ratio = jnp.where(jnp.isnan(std), r.typical_std, std) / r.typical_std
        doubt = jnp.log(jnp.hypot(ratio, 0.01))
        excess = jnp.maximum(r.lowest - prediction, prediction - r.highest)
        trust = jnp.exp(-2 * jnp.clip(excess / r.direct_std, 0, 10) ** 2)
        return (
            r.direct_share + (1 - r.direct_share) * 0.98 * (1 - trust),
            prediction + r.offset + trust * (r.shift + r.tilt * (prediction - r.pivot)),
            r.direct_std * jnp.exp(r.direct_power * doubt + (1 - trust) * jnp.log(r.raw_ratio)),
            doubt,
        )


def at_rank(table: Array, ranks: Array) -> Array:
    """One of the scale's tables, continued in straight lines."""
    index = (ranks - float(RANKS[0])) / float(RANKS[1] - RANKS[0])
    below = jnp.clip(jnp.floor(index), 0, len(RANKS) - 2)
    start, end = (table[below.astype(jnp.int32) + step] for step in (0, 1))
    return start + (index - below) * (end - start)


def _between(tail: Any, edges: Array) -> Array:
    """Differences of a symmetric distribution function, as accurate above 0 as below."""
    above = edges > 0
    outside = tail(jnp.where(above, edges, -edges))
    masses = jnp.diff(jnp.where(above, -outside, outside)) + jnp.diff(above.astype(edges.dtype))
    return jnp.maximum(masses, 0)


def _t_tail(distance: Array) -> Array:
    distance = jnp.minimum(distance / _T_SCALE, 1e8)
    radius = jnp.sqrt(6 + distance**2)
    rest = 6 / (radius * (radius + distance))
    return rest**3 * (20 - 15 * rest + 3 * rest**2) / 16

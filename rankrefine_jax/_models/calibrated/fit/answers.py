"""The comparisons, arranged so that each step of the fit sums their likelihood cheaply."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated.fit.observations import Observations, Staged
from rankrefine_jax._models.calibrated.fit.parameters import Model
from rankrefine_jax._models.calibrated.judge import discount
from rankrefine_jax._models.calibrated.scale import KNOTS, SPACING

_BINS = KNOTS[np.abs(KNOTS) <= 3]
_LARGE_PANEL = 4096


class Answers(NamedTuple):
    """Every comparison from both sides: an item, playing the query, meets a reference."""

    item: Staged
    reference: Staged
    position: Staged  # the reference's
    outcome: Staged
    weight: Staged  # 0 where the opponent is a query
    side: Staged
    judge: Staged

    @classmethod
    def of(cls, seen: Observations, position: np.ndarray) -> "Answers":
        opponent = np.append(seen.right, seen.left)
        reference = np.minimum(opponent, len(position) - 1)
        return cls(
            np.append(seen.left, seen.right),
            reference,
            position[reference],
            np.append(seen.outcomes, 1 - seen.outcomes),
            np.where(opponent == reference, np.tile(seen.weights, 2), 0),
            np.repeat([1.0, -1.0], len(seen.left)),
            np.tile(seen.judges, 2),
        )

    def compacted(self) -> "Answers":
        """Without most of the entries of weight 0, at one of a few lengths."""
        size = (int(np.count_nonzero(self.weight)) // _LARGE_PANEL + 1) * _LARGE_PANEL
        order = np.argsort(self.weight == 0, kind="stable")[:size]
        return Answers(*(np.pad(column[order], (0, size - len(order))) for column in self))


class Tally(NamedTuple):
    """One judge's answers, counted by where the reference stands: a product then sums them."""

    counts: Staged  # (items, outcome * side * bin)

    @property
    def n_nodes(self) -> int:
        return len(KNOTS)

    @classmethod
    def of(cls, answers: Answers, n_items: int) -> "Tally":
        index = np.clip((answers.position - _BINS[0]) / SPACING, 0, len(_BINS) - 1.001)
        below, share = np.floor(index).astype(int), index % 1
        counts = np.zeros((n_items, 2, 2, len(_BINS)))
        for outcome, won in enumerate((1 - answers.outcome, answers.outcome)):
            for step, near in enumerate((1 - share, share)):
                cell: Staged = (answers.item, outcome, (answers.side > 0).astype(int), below + step)
                np.add.at(counts, cell, answers.weight * won * near)
        return cls(counts.reshape(n_items, -1))

    def log_likelihood(self, model: Model, nodes: Array) -> Array:
        """Of each item's answers, were it perceived at each node."""
        judge = jax.tree.map(lambda habit: habit[0], model.judges)
        curve = judge.curve(jnp.array([[[-1]], [[1]]], nodes.dtype))
        wins = curve.win_probability(nodes[None, None] - _BINS.astype(nodes.dtype)[None, :, None])
        table = jnp.log(jnp.stack([1 - wins, wins]))
        return self.counts @ table.reshape(-1, len(nodes))


class Panel(NamedTuple):
    """Several judges' answers, grouped into verdicts: one judge's answers about one item."""

    answers: Answers
    repeats: Staged  # for each answer, the weight of all the answers to the same pair
    verdict: Staged  # for each answer, its verdict
    verdict_item: Staged
    verdict_judge: Staged
    verdict_size: Staged
    items: Staged  # their numbers

    @property
    def n_nodes(self) -> int:
        """Each answer is evaluated at each node, so a large panel gets half of them."""
        return len(KNOTS) if len(self.verdict) <= _LARGE_PANEL else len(KNOTS) // 2 + 1

    @classmethod
    def of(cls, answers: Answers, n_items: int) -> "Panel":
        size = len(answers.item)
        _, pair = np.unique([answers.item, answers.reference], axis=1, return_inverse=True)
        keys, verdict = np.unique([answers.item, answers.judge], axis=1, return_inverse=True)
        return cls(
            answers,
            np.bincount(pair, answers.weight)[pair],
            verdict,
            np.pad(keys[0], (0, size - keys.shape[1])),
            np.pad(keys[1], (0, size - keys.shape[1])),
            np.bincount(verdict, answers.weight, size),
            np.arange(n_items),
        )

    def log_likelihood(self, model: Model, nodes: Array) -> Array:
        answers = self.answers
        # The weights are not fitted: the likelihood would always prefer them smaller.
        weight = answers.weight * lax.stop_gradient(
            discount(self.repeats, model.repeat_correlation)
        )
        curve = model.judges.select(answers.judge[:, None]).curve(answers.side[:, None])
        gaps = nodes[None, :] - answers.position[:, None]
        each = weight[:, None] * curve.log_likelihood(gaps, answers.outcome[:, None])
        verdicts = jax.ops.segment_sum(each, self.verdict, len(self.verdict))
        # Integrating out a judge's own error flattens a quadratic about its peak, at this price.
        kept = model.judges.select(self.verdict_judge).discount(self.verdict_size)[:, None]
        peak = jnp.max(verdicts, axis=1, keepdims=True)
        verdicts = peak + kept * (verdicts - peak) + jnp.log(kept) / 2
        return jax.ops.segment_sum(verdicts, self.verdict_item, len(self.items))


def first_skill(answers: Answers, n_entries: int) -> np.ndarray:
    """Start each judge in the direction of their answers: a lower reference is easier to beat."""
    centred = answers.position - answers.weight @ answers.position / max(answers.weight.sum(), 1)
    trend = -answers.weight * centred * (2 * answers.outcome - 1)
    typical = -1.5 if trend.sum() < 0 else 1.5
    own, sizes = (np.bincount(answers.judge, x, n_entries - 1) for x in (trend, answers.weight))
    is_contrary = own * np.sign(typical) < -2 * np.sqrt(sizes)
    return np.append(typical, np.where(is_contrary, -2 * typical, 0))[:n_entries]


def reference_effects(answers: Answers, standing: np.ndarray, n: int) -> np.ndarray:
    """How much more often than its value explains each reference loses to the queries.

    Row 0 holds these effects, and row 1 their precisions. Without pairs of references, nothing else
    shows whether a judge holds fixed opinions.
    """
    effects = np.zeros((2, n))
    asked = Answers(*(column[(answers.item >= n) & (answers.weight > 0)] for column in answers))
    if len(asked.item) < 2 * len(np.unique(asked.reference)) + 10:
        return effects
    centred = asked.weight * (asked.outcome - 0.5)
    others = np.bincount(asked.item, centred)[asked.item] - centred
    others /= np.bincount(asked.item, asked.weight)[asked.item] - asked.weight + 2
    curve = np.vander(np.tanh(0.8 * asked.position), 4)
    design = np.column_stack([curve, others, standing[asked.item]])
    residuals = asked.outcome - design @ np.linalg.lstsq(design, asked.outcome)[0]
    counts = np.bincount(asked.reference, asked.weight, n)
    np.divide(
        np.bincount(asked.reference, asked.weight * residuals, n),
        counts,
        out=effects[0],
        where=counts > 0,
    )
    effects[1] = counts / (residuals.var() + 1e-3)
    return effects

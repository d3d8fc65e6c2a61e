"""The composite likelihood that a calibration maximises, integrated on one fixed grid.

Each item in turn meets its references, which stand at their true positions. Its perception is
integrated out and, for a query, so is its score. The references' labels score the prior.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._arrays.calibrated.judge import Judges, Opinion
from rankrefine_jax._arrays.calibrated.parameters import Model
from rankrefine_jax._arrays.calibrated.regressor import Prior
from rankrefine_jax._arrays.calibrated.sample import (
    Answers,
    Items,
    Labelled,
    group_by,
    group_totals,
)
from rankrefine_jax._arrays.calibrated.scale import KNOTS, SPACING, Scale, at_score

# One cell of scores around each knot; the outer two take the tails.
EDGES = np.concatenate([[-1e4], KNOTS[:-1] + SPACING / 2, [1e4]])


class Tally(NamedTuple):
    """One judge's answers, counted by where the reference stands: a product then sums them."""

    counts: Array  # (items, side, outcome, knot)

    @classmethod
    def of(cls, answers: Answers, n_items: int) -> "Tally":
        index = jnp.clip((answers.position - float(KNOTS[0])) / SPACING, 0, len(KNOTS) - 1.001)
        below = jnp.floor(index)
        near = jnp.stack([1 - (index - below), index - below], axis=1)
        shares = jnp.stack([1 - answers.outcome, answers.outcome], axis=1) * answers.weight[:, None]
        cell = (
            answers.item[:, None, None],
            (answers.side > 0).astype(jnp.int32)[:, None, None],
            jnp.arange(2)[None, :, None],
            below.astype(jnp.int32)[:, None, None] + jnp.arange(2, dtype=jnp.int32)[None, None],
        )
        counts = jnp.zeros((n_items, 2, 2, len(KNOTS)), index.dtype)
        return cls(counts.at[cell].add(shares[:, :, None] * near[:, None, :]))

    def log_likelihood(self, model: Model, nodes: Array) -> Array:
        """Of each item's answers, were it perceived at each node."""
        judge = jax.tree.map(lambda habit: habit[0], model.judges)
        side = jnp.array([-1, 1], nodes.dtype).reshape(2, 1, 1, 1)
        outcome = jnp.array([0, 1], nodes.dtype).reshape(1, 2, 1, 1)
        gaps = nodes[None, :] - jnp.asarray(KNOTS, nodes.dtype)[:, None]
        table = judge.curve(side).log_likelihood(gaps[None, None], outcome)
        return self.counts.reshape(len(self.counts), -1) @ table.reshape(-1, len(nodes))


class Panel(NamedTuple):
    """Several judges' answers, grouped into verdicts: one judge's answers about one item."""

    answers: Answers
    repeats: Array  # for each answer, the answers to the same pair
    verdict: Array  # for each answer, its verdict
    verdict_item: Array
    verdict_judge: Array
    verdict_size: Array
    items: Array  # (items,), for its length

    @classmethod
    def of(cls, answers: Answers, n_items: int) -> "Panel":
        verdict = group_by(answers.item, answers.judge)
        blank = jnp.zeros_like(verdict)
        return cls(
            answers,
            group_totals(answers.weight, group_by(answers.item, answers.reference)),
            verdict,
            blank.at[verdict].set(answers.item),
            blank.at[verdict].set(answers.judge),
            jax.ops.segment_sum(answers.weight, verdict, len(verdict)),
            jnp.zeros(n_items),
        )

    def log_likelihood(self, model: Model, nodes: Array) -> Array:
        answers = self.answers
        # Weights are not parameters: the likelihood would always prefer them smaller.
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


def discount(repeats: Array, correlation: Array) -> Array:
    """The weight of each of `repeats` answers that are correlated so."""
    return 1 / (1 + (repeats > 1).astype(repeats.dtype) * (repeats - 1) * correlation)


def perception_grid(opinion: Opinion) -> tuple[Array, Array, Array]:
    """The grid's stretch, its nodes, and from each node the chance of being perceived at each."""
    stretch = lax.stop_gradient(opinion.range / 0.7)
    nodes = stretch * jnp.asarray(KNOTS, stretch.dtype)
    variance = opinion.std**2 + (0.3 * SPACING * stretch) ** 2
    near = jax.nn.softmax(-((nodes[None, :] - nodes[:, None]) ** 2) / (2 * variance), axis=1)
    blunders = opinion.blunder_masses(nodes)[None]
    return stretch, nodes, (1 - opinion.blunder) * near + opinion.blunder * blunders


def cell_masses(prior: Prior, scale: Scale) -> Array:
    """For a batch of priors, the probability of the cell around each knot."""
    edges = jnp.asarray(EDGES, scale.latent.dtype)
    return jax.vmap(Prior.masses, (0, None, None))(prior, edges, at_score(scale.latent, edges))


def on_grid(table: Array, centres: Array, stretch: Array) -> Array:
    """A function tabulated on the perception grid, at these centres."""
    return at_score(table, jnp.clip(centres / stretch, float(KNOTS[0]), float(KNOTS[-1])))


def answers_evidence(
    model: Model, answers: Tally | Panel, items: Items, labelled: Labelled, scale: Scale
) -> Array:
    """The log-probability of each item's answers."""
    stretch, nodes, perceived = perception_grid(model.opinion)
    log_likelihood = answers.log_likelihood(model, nodes)
    peak = lax.stop_gradient(jnp.max(log_likelihood, axis=1))
    by_centre = jnp.exp(jnp.maximum(log_likelihood - peak[:, None], -40)) @ perceived.T

    n = len(labelled.value)
    centres = model.opinion.centre(labelled.position, items.standing[:n]) - model.opinion.offset
    references = jax.vmap(on_grid, (0, 0, None))(by_centre[:n], centres, stretch)

    prior = model.for_queries.prior(items.prediction[n:], items.standing[n:], items.doubt[n:])
    centres = model.opinion.centre(scale.position[None, :], items.standing[n:, None])
    by_score = jax.vmap(on_grid, (0, 0, None))(by_centre[n:], centres, stretch)
    queries = jnp.sum(cell_masses(prior, scale) * by_score, axis=1)
    return peak + jnp.log(jnp.concatenate([references, queries]) + 1e-12)


def labels_evidence(model: Model, items: Items, labelled: Labelled) -> Array:
    """The log-probability of each reference's label, given its prediction."""
    n = len(labelled.value)
    prior = model.for_references.prior(items.prediction[:n], items.standing[:n], items.doubt[:n])
    alone = prior.log_density(labelled.score, labelled.value, labelled.slope)
    tied = jax.vmap(Prior.masses)(prior, labelled.tie_scores, labelled.tie_latent)[:, 0]
    return labelled.weight * jnp.where(labelled.is_tied, jnp.log(tied + 1e-12), alone)


def chance_evidence(judges: Judges, answers: Answers) -> Array:
    """The log-probability of each answer from judges with the same leanings and no skill."""
    habits = judges._replace(skill=jnp.zeros_like(judges.skill)).select(answers.judge)
    curve = habits.curve(answers.side)
    return answers.weight * curve.log_likelihood(answers.position, answers.outcome)

"""What the answers say of each item's perception, once the sites have converged.

A pair's only answer gives its exact likelihood, against an opponent who is held at its cavity.
Pairs with several answers, and judges with a voice, speak through their sites.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._models.calibrated.inference import propagation
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.inference.propagation import FactorGraph, Sites
from rankrefine_jax._models.calibrated.model.judges import curves, pair_variance
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._numerics.normal import Normal, Site

ANSWERS_AT_ONCE = 2048


class DirectedAnswers(NamedTuple):
    """Each answer twice, once as each of its items met it."""

    item: Array
    side: Array
    judge: Array
    outcome: Array
    weight: Array  # 0 unless it is its pair's only answer
    opponent: Normal  # with the pair's own noise

    def only_of(self, is_wanted: Array) -> "DirectedAnswers":
        return self._replace(weight=jnp.where(is_wanted[self.item], self.weight, 0))


class PerceptionLikelihood(NamedTuple):
    window: Window
    site: Site  # of the other answers, on the distance from the window's centre
    answers: DirectedAnswers


def perception_likelihood(factors: FactorGraph, sites: Sites) -> PerceptionLikelihood:
    p, graph, prior = factors.parameters, factors.graph, factors.prior.perception
    ends, belief = propagation.cavities(factors, sites).ends, prior.times(sites.items)
    others = Site(*(jnp.where(graph.is_single, 0, x) for x in sites.answers))
    *_, site = propagation.gathered(p, graph, others, ends, len(belief.var))

    # These are the largest arrays of a large study, hence the narrow integers.
    opponent = Normal(*(x[::-1][:, graph.pair] for x in ends))
    answers = DirectedAnswers(
        item=graph.ends[:, graph.pair],
        side=jnp.stack([graph.side, -graph.side]).astype(jnp.int8),
        judge=graph.judge[None].astype(jnp.int16),
        outcome=jnp.stack([graph.outcome, 1 - graph.outcome]),
        weight=jnp.where(graph.is_single, graph.weight, 0)[None],
        opponent=Normal(opponent.mean, opponent.var + pair_variance(p)),
    )
    return PerceptionLikelihood(
        Window.around(belief, prior),
        Site(site.precision, site.shift - site.precision * belief.mean),
        jax.tree.map(lambda x: jnp.broadcast_to(x, answers.item.shape).reshape(-1), answers),
    )


def log_site(window: Window, site: Site) -> Array:
    """In each cell of the windows."""
    away = window.nodes - window.centre[..., None]
    return away * (site.shift[..., None] - site.precision[..., None] * away / 2)


def log_answers(p: Parameters, window: Window, answers: DirectedAnswers) -> Array:
    """Each item's total, in each cell of its window."""

    def in_chunks(column: Array) -> Array:
        size = min(ANSWERS_AT_ONCE, len(column))
        return jnp.pad(column, (0, -len(column) % size)).reshape(-1, size)

    def add(table: Array, chunk: DirectedAnswers) -> tuple[Array, None]:
        return add_answers(p, window, table, chunk), None

    return lax.scan(add, 0 * window.nodes, jax.tree.map(in_chunks, answers))[0]


def add_answers(p: Parameters, window: Window, table: Array, answers: DirectedAnswers) -> Array:
    @jax.checkpoint
    def terms(answers: DirectedAnswers) -> Array:
        nodes = Window(*(x[answers.item] for x in window)).nodes
        x = jax.tree.map(lambda column: column[:, None], answers)
        curve = curves(p, x.judge.astype(x.item.dtype), x.side.astype(x.item.dtype))
        gaps = Normal(nodes - x.opponent.mean, x.opponent.var)
        return x.weight * curve.log_likelihood(gaps, x.outcome)

    return table.at[answers.item].add(terms(answers))

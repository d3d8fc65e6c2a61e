"""What the answers say of every item, once the parameters are fixed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._models.calibrated.inference import propagation
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.inference.propagation import Graph, Joint, Messages
from rankrefine_jax._models.calibrated.model.items import Labels, Noise
from rankrefine_jax._models.calibrated.model.judges import curves
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._numerics.fixed_point import fixed_point
from rankrefine_jax._numerics.normal import Normal, Site

MAX_SWEEPS = 400
_ANSWERS_AT_ONCE = 1024


class Perceived(NamedTuple):
    """What the answers say of each item's perception, on its own window."""

    window: Window
    log_likelihood: Array
    messages: Messages
    sweeps: Array
    has_settled: Array


def perceive(
    p: Parameters, prior: Joint, labels: Labels, noise: Noise, graph: Graph, outcomes: Array
) -> Perceived:
    given = p, prior, labels, labels.trust(prior.signal, noise), noise, graph, outcomes
    tolerance = 5e-4 if outcomes.dtype == jnp.float32 else 1e-8
    start = Messages.silent(noise.var, graph)
    messages, sweeps, has_settled = fixed_point(
        _sweep, _distance, tolerance, MAX_SWEEPS, given, start
    )
    found = propagation.cavities(p, prior, graph, messages)
    belief = prior.perception.times(messages.heard)
    window = Window.around(belief, prior.perception)

    # A pair's only answer gives its exact likelihood. The others speak through their messages.
    several = Site(*(jnp.where(graph.is_single, 0, x) for x in messages.answers))
    ends = propagation.to_ends(p, propagation.by_pair(several, graph), found.ends)
    voiced = propagation.by_voice(ends, graph, len(noise.var))
    voiced = voiced.blurred(propagation.opinion_variances(p, graph))
    heard = Site(*(x.sum(axis=1) for x in voiced)).at_least(0.0, belief.mean)
    away = window.nodes - belief.mean[:, None]
    slope = heard.shift - heard.precision * belief.mean
    table = away * (slope[:, None] - heard.precision[:, None] * away / 2)
    table = _add_single_answers(p, table, window, graph, outcomes, found.ends)
    return Perceived(window, table, messages, sweeps, has_settled)


def _add_single_answers(
    p: Parameters, table: Array, window: Window, graph: Graph, outcomes: Array, ends: Normal
) -> Array:
    side = jnp.stack([graph.side, -graph.side])
    columns = (
        graph.ends[:, graph.pair],
        side,
        jnp.broadcast_to(graph.judge, side.shape),
        jnp.stack([outcomes, 1 - outcomes]),
        jnp.broadcast_to(jnp.where(graph.is_single, graph.weight, 0), side.shape),
        Normal(*(x[::-1, graph.pair] for x in ends)),
    )

    @jax.checkpoint
    def terms(
        item: Array, side: Array, judge: Array, won: Array, weight: Array, other: Normal
    ) -> Array:
        nodes = Window(*(x[item] for x in window)).nodes
        var = other.var + jnp.exp(2 * p["log_pair_noise"])
        curve = curves(p, judge[:, None], side[:, None])
        gaps = Normal(nodes - other.mean[:, None], var[:, None])
        return weight[:, None] * curve.log_likelihood(gaps, won[:, None])

    def in_chunks(column: Array) -> Array:
        size = min(_ANSWERS_AT_ONCE, column.size)
        return jnp.pad(column.reshape(-1), (0, -column.size % size)).reshape(-1, size)

    def add(table: Array, chunk: tuple[Any, ...]) -> tuple[Array, None]:
        return table.at[chunk[0]].add(terms(*chunk)), None

    return lax.scan(add, table, jax.tree.map(in_chunks, columns))[0]


def _sweep(given: Any, messages: Messages) -> Messages:
    p, prior, labels, trust, noise, graph, outcomes = given
    found = propagation.cavities(p, prior, graph, messages)
    return propagation.sweep(p, prior, labels, trust, noise, graph, outcomes, messages, found)


def _distance(given: Any, old: Messages, new: Messages) -> Array:
    _, prior, labels, _, noise, *_ = given
    before, after = (propagation.belief(prior, labels, noise, x) for x in (old, new))
    return after.distance(before)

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
BOUTS_AT_ONCE = 2048


class Bouts(NamedTuple):
    """The answers, each as one of its two items met it. Only a pair's only answer has a weight."""

    item: Array
    side: Array
    judge: Array
    won: Array
    weight: Array
    opponent: Normal  # with the pair's own noise

    def only_of(self, is_wanted: Array) -> "Bouts":
        return self._replace(weight=jnp.where(is_wanted[self.item], self.weight, 0))


class Perceived(NamedTuple):
    """What the answers say of each item's perception.

    A pair's only answer gives its exact likelihood. The others speak through their messages.
    """

    window: Window
    several: Site  # on the distance from the window's centre
    bouts: Bouts


class Propagated(NamedTuple):
    messages: Messages
    sweeps: Array
    has_settled: Array


def propagate(
    p: Parameters, prior: Joint, labels: Labels, noise: Noise, graph: Graph, outcomes: Array
) -> Propagated:
    given = p, prior, labels, labels.trust(prior.signal, noise), noise, graph, outcomes
    tolerance = 5e-4 if outcomes.dtype == jnp.float32 else 1e-8
    start = Messages.silent(noise.var, graph)
    return Propagated(*fixed_point(_sweep, _distance, tolerance, MAX_SWEEPS, given, start))


def perceive(
    p: Parameters, prior: Joint, graph: Graph, outcomes: Array, messages: Messages
) -> Perceived:
    cavities = propagation.cavities(p, prior, graph, messages).ends
    belief = prior.perception.times(messages.heard)

    several = Site(*(jnp.where(graph.is_single, 0, x) for x in messages.answers))
    ends = propagation.to_ends(p, propagation.by_pair(several, graph), cavities)
    voiced = propagation.by_voice(ends, graph, len(belief.var))
    voiced = voiced.blurred(propagation.opinion_variances(p, graph))
    precision, shift = Site(*(x.sum(axis=1) for x in voiced)).at_least(0.0, belief.mean)
    return Perceived(
        Window.around(belief, prior.perception),
        Site(precision, shift - precision * belief.mean),
        _bouts(p, graph, outcomes, cavities),
    )


def of_several(window: Window, several: Site) -> Array:
    """The log-likelihood of the pairs with several answers, in each cell of the windows."""
    away = window.nodes - window.centre[..., None]
    return away * (several.shift[..., None] - several.precision[..., None] * away / 2)


def of_bouts(p: Parameters, window: Window, bouts: Bouts) -> Array:
    """The same of the other pairs."""

    def in_chunks(column: Array) -> Array:
        size = min(BOUTS_AT_ONCE, len(column))
        return jnp.pad(column, (0, -len(column) % size)).reshape(-1, size)

    def add(table: Array, chunk: Bouts) -> tuple[Array, None]:
        return add_bouts(p, window, table, chunk), None

    return lax.scan(add, 0 * window.nodes, jax.tree.map(in_chunks, bouts))[0]


def add_bouts(p: Parameters, window: Window, table: Array, bouts: Bouts) -> Array:
    @jax.checkpoint
    def terms(bouts: Bouts) -> Array:
        item, side, judge, won, weight, other = jax.tree.map(lambda x: x[:, None], bouts)
        nodes = Window(*(x[item[:, 0]] for x in window)).nodes
        curve = curves(p, judge.astype(item.dtype), side.astype(item.dtype))
        return weight * curve.log_likelihood(Normal(nodes - other.mean, other.var), won)

    return table.at[bouts.item].add(terms(bouts))


def _bouts(p: Parameters, graph: Graph, outcomes: Array, cavities: Normal) -> Bouts:
    """They are the largest arrays of a large study, hence the narrow integers."""
    side = jnp.stack([graph.side, -graph.side]).astype(jnp.int8)
    opponent = Normal(*(x[::-1][:, graph.pair] for x in cavities))
    both = Bouts(
        graph.ends[:, graph.pair],
        side,
        graph.judge[None].astype(jnp.int16),
        jnp.stack([outcomes, 1 - outcomes]),
        jnp.where(graph.is_single, graph.weight, 0)[None],
        propagation.with_pair_noise(p, opponent),
    )
    return jax.tree.map(lambda x: jnp.broadcast_to(x, side.shape).reshape(-1), both)


def _sweep(given: Any, messages: Messages) -> Messages:
    p, prior, labels, trust, noise, graph, outcomes = given
    found = propagation.cavities(p, prior, graph, messages)
    return propagation.sweep(p, prior, labels, trust, noise, graph, outcomes, messages, found)


def _distance(given: Any, old: Messages, new: Messages) -> Array:
    _, prior, labels, _, noise, *_ = given
    before, after = (propagation.belief(prior, labels, noise, x) for x in (old, new))
    return after.distance(before)

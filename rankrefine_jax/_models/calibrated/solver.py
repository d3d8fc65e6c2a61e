"""Every item's posterior under a fit: predict, propagate, and then take each item alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._models.calibrated.calibration import Predictive, StudyModel, in_dtype
from rankrefine_jax._models.calibrated.inference import marginals, perception, propagation
from rankrefine_jax._models.calibrated.inference.asking import Perception, ValueGivenPerception
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.inference.perception import DirectedAnswers
from rankrefine_jax._models.calibrated.inference.propagation import FactorGraph, Graph, Propagation
from rankrefine_jax._models.calibrated.model.items import Joint, Noise
from rankrefine_jax._models.calibrated.model.judges import directions
from rankrefine_jax._models.calibrated.model.labels import References
from rankrefine_jax._models.calibrated.model.priors import HABITS, OF_JUDGES, Parameters
from rankrefine_jax._models.calibrated.model.tables import Answers, Items, Labels
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.result import Posterior, query_status, summarised
from rankrefine_jax._numerics.normal import Normal, Site
from rankrefine_jax._numerics.status import Status

ITEMS_AT_ONCE = 256


class ItemFactors(NamedTuple):
    """All that the fit says of a study before its answers. No term shows in it any more."""

    parameters: Parameters  # of the judges
    warp: Warp
    prior: Joint
    noise: Noise
    references: References
    is_extrapolated: Array

    def with_answers(self, graph: Graph, outcomes: Array) -> FactorGraph:
        graph = graph.with_outcomes(outcomes)
        return FactorGraph(self.parameters, self.prior, self.noise, self.references, graph)


class Loadings(NamedTuple):
    """On the standard normals that the items share; see `Predictive`."""

    signal: Array
    perception: Array
    groups: Array


class Item(NamedTuple):
    """What is known of each item, apart from its `DirectedAnswers`."""

    prior: Joint
    noise_var: Array
    window: Window
    site: Site
    value: Array  # its exact label or limit, or NaN
    censored: Array
    noisy_labels: References  # used only if it has no exact one
    status: Array
    count: Array  # type: ignore[assignment]


class Marginals(NamedTuple):
    """The items' separate problems, which are all that is left once the sites have converged."""

    parameters: Parameters
    warp: Warp
    wide_share: Array
    items: Item
    answers: DirectedAnswers

    def solved(self) -> tuple[Posterior, Perception]:
        table = perception.log_answers(self.parameters, self.items.window, self.answers)
        has_noisy = self.items.noisy_labels.is_used.any()
        return lax.map(
            lambda x: item_posterior(self.warp, self.wide_share, has_noisy, *x),
            (self.items, table),
            batch_size=ITEMS_AT_ONCE,
        )


class Beliefs(NamedTuple):
    """The normal beliefs that the sites give, for draws and for choosing what to ask."""

    perception: Normal
    value: ValueGivenPerception
    # A shared normal moves an item's normal score by these times its two `Loadings`.
    per_signal: Array
    per_perception: Array


def predict(
    model: StudyModel, items: Items, labels: Labels, members: Array
) -> tuple[ItemFactors, Loadings]:
    model = in_dtype(model, items.prediction.dtype)
    found: Predictive = model.predict(items, is_query(labels, len(items.prediction)), members)
    of_judges = {name: model.parameters[name] for name in (*HABITS, *OF_JUDGES, "correlation")}
    references = model.references(labels, found)
    return (
        ItemFactors(
            of_judges, model.warp, found.prior, found.noise, references, found.is_extrapolated
        ),
        Loadings(found.signal_loadings, found.perception_loadings, found.group_loadings),
    )


def is_query(labels: Labels, items: int) -> Array:
    return ~jnp.zeros(items, bool).at[labels.item].max(jnp.isfinite(labels.value))


def propagate(items: ItemFactors, graph: Graph, outcomes: Array) -> Propagation:
    return propagation.propagate(items.with_answers(graph, outcomes))


def separate(
    items: ItemFactors,
    labels: Labels,
    answers: Answers,
    graph: Graph,
    sites: propagation.Sites,
    error: Array,
) -> tuple[Marginals, Beliefs]:
    """`error` is each item's status if its inputs or the fit failed, and otherwise 0."""
    factors, references, n = (
        items.with_answers(graph, answers.outcome),
        items.references,
        len(error),
    )
    window, site, directed = perception.perception_likelihood(factors, sites)

    # A blunder says nothing of its item, which is then estimated like a query.
    unheard = Normal(*(x[references.item] for x in items.prior.signal))
    is_trusted = references.is_sound(unheard, *propagation.label_cavities(factors, sites.items))
    is_exact = is_trusted[labels.first] & (labels.std == 0) & jnp.isfinite(labels.value)
    value, censored = (
        jnp.full(n, blank, x.dtype).at[jnp.where(is_exact, labels.item, n)].set(x, mode="drop")
        for x, blank in ((labels.value, jnp.nan), (labels.censored, 0))
    )
    row = references.by_item(jnp.arange(len(labels.item)), n)
    noisy = jax.tree.map(lambda x: x[row], references)
    noisy = noisy._replace(is_used=references.by_item(is_trusted, n) & jnp.isnan(value))

    status = jnp.where(is_trusted, Status.OK.value, Status.OUTLYING_LABEL.value)
    known = jnp.where(is_query(labels, n), jnp.nan, labels.value[row])
    status = jnp.where(jnp.isnan(known), _query_status(items, known, answers, graph), status[row])
    is_used = jnp.asarray(answers.is_used, jnp.int32)
    count = jnp.zeros(n, jnp.int32).at[answers.left].add(is_used).at[answers.right].add(is_used)
    status = jnp.where(error > 0, error, status).astype(jnp.int32)
    each = Item(items.prior, items.noise.var, window, site, value, censored, noisy, status, count)
    directed = directed.only_of(jnp.isnan(value) | (censored != 0))
    return (
        Marginals(items.parameters, items.warp, items.noise.wide_share, each, directed),
        _beliefs(factors, sites, each),
    )


def item_posterior(
    warp: Warp, wide_share: Array, has_noisy: Array, item: Item, log_answers: Array
) -> tuple[Posterior, Perception]:
    """`has_noisy` says whether any item has noisy labels, so that most studies skip that step."""
    log_likelihood = log_answers + perception.log_site(item.window, item.site)
    masses = marginals.perception_masses(item.prior.perception, item.window, log_likelihood)
    value = marginals.value_cdf(item.prior, Noise(item.noise_var, wide_share), item.window, masses)

    def given_noisy_labels() -> tuple[Array, Array]:
        given = marginals.given_noisy_labels(*value, item.noisy_labels)
        return jax.tree.map(lambda x, y: jnp.where(item.noisy_labels.is_used, x, y), given, value)

    nodes, cdf = marginals.in_labels(warp, *lax.cond(has_noisy, given_noisy_labels, lambda: value))
    nodes, cdf = marginals.given_exact_label(nodes, cdf, item.value, item.censored)
    return summarised(nodes, cdf, item.status, item.count), Perception.of(item.window, masses)


def _beliefs(factors: FactorGraph, sites: propagation.Sites, each: Item) -> Beliefs:
    prior, noise, on_items = factors.prior, factors.noise.var, sites.items
    line, labels = prior.signal_at(jnp.zeros_like(noise)), each.noisy_labels
    var = prior.signal_given(on_items).var + noise
    # An item's own labels and answers undo the part of any change that they would have seen.
    kept = jnp.where(
        labels.is_used & labels.has_point, labels.point.var / (labels.point.var + var), 1
    )
    undone = prior.covariance * on_items.precision / (1 + prior.perception.var * on_items.precision)
    return Beliefs(
        propagation.perception_cavities(factors, sites.labels).times(on_items),
        ValueGivenPerception(each.window, line.mean, prior.slope, line.var + noise),
        jnp.sqrt(kept / var),
        -undone * jnp.sqrt(kept / var),
    )


def _query_status(items: ItemFactors, values: Array, answers: Answers, graph: Graph) -> Array:
    own = jnp.stack([answers.left, answers.right])
    theirs, (lowest, highest) = values[own[::-1]], items.warp.scale.outer
    said = (answers.outcome - 0.5) * directions(items.parameters)[graph.judge]
    said = jnp.stack([said, -said])
    is_met = jnp.isfinite(theirs) & answers.is_used[None]
    # A pair counts once, however often it was answered.
    repeats = jnp.zeros_like(graph.weight).at[graph.pair].add(answers.is_used)[graph.pair]
    met = jnp.zeros_like(values).at[own].add(is_met / jnp.maximum(repeats, 1)[None]).round()
    marks = jnp.stack([said <= 0, said >= 0, theirs >= highest, theirs <= lowest], axis=-1)
    seen = jnp.zeros((len(met), 4), bool).at[own].max(marks & is_met[..., None])
    return query_status(met, seen.T, items.is_extrapolated)

"""The log evidence of a study, as expectation propagation approximates it.

    log Z = log integral(prior * all sites) + sum over factors of log(E factor / E site)

Each expectation is under the factor's cavity. At the sites' fixed point, the gradient is the one
that is taken with the sites and the cavities held still (Seeger, 2005), so both are constants here.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._models.calibrated.inference import propagation
from rankrefine_jax._models.calibrated.inference.propagation import (
    Cavities,
    FactorGraph,
    Graph,
    Sites,
)
from rankrefine_jax._models.calibrated.inference.regression import Regression, regress
from rankrefine_jax._models.calibrated.model.covariates import Standards
from rankrefine_jax._models.calibrated.model.items import residual_of
from rankrefine_jax._models.calibrated.model.judges import curves, pair_variance
from rankrefine_jax._models.calibrated.model.labels import references_of
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.tables import Labels
from rankrefine_jax._models.calibrated.model.terms import Design
from rankrefine_jax._models.calibrated.model.warp import Scale, Warp
from rankrefine_jax._numerics.fixed_point import iterate
from rankrefine_jax._numerics.normal import Normal, Site


class Data(NamedTuple):
    """A study as the objective sees it: all that depends on no parameter."""

    scale: Scale
    standards: Standards
    design: Design
    labels: Labels
    graph: Any  # a `Graph`, unless only the items are wanted


class Evaluation(NamedTuple):
    value: Array
    gradient: Parameters
    sites: Sites  # after one more sweep
    regression: Regression
    factors: FactorGraph  # with each item's cavity for its prior, and no graph


def log_evidence(p: Parameters, data: Data, sites: Sites, with_answers: Any = True) -> Evaluation:
    """Without the answers, their part of it is left out, and their sites stay as they are."""
    (value, (regression, factors)), gradient = jax.value_and_grad(
        log_evidence_of_items, has_aux=True
    )(p, data, sites.labels, sites.items)

    def add_answers() -> tuple[Array, Parameters, Sites]:
        whole = factors._replace(graph=data.graph)
        cavity = propagation.cavities(whole, sites)
        more, slope = jax.value_and_grad(_log_evidence_of_answers)(p, data.graph, sites, cavity)
        swept = propagation.sweep_answers(whole, sites, cavity)
        return value + more, jax.tree.map(jnp.add, gradient, slope), swept

    value, gradient, sites = lax.cond(with_answers, add_answers, lambda: (value, gradient, sites))
    return Evaluation(
        value, gradient, propagation.sweep_labels(factors, sites), regression, factors
    )


def converged_log_evidence(p: Parameters, data: Data) -> Array:
    """The value at the sites' fixed point, with first derivatives in `p` and in `data`."""

    def sweep(state: tuple[Normal, Sites]) -> tuple[Normal, Sites]:
        (p, data), sites = held, state[1]
        _, (_, factors) = log_evidence_of_items(p, data, sites.labels, sites.items)
        sites = propagation.sweep(factors._replace(graph=data.graph), sites)
        signal = factors.prior.signal_given(sites.items)
        return Normal(signal.mean, signal.var + factors.noise.var), sites

    held, ones = lax.stop_gradient((p, data)), jnp.ones_like(data.design.log_std)
    start = Normal(ones, ones), Sites.flat(len(data.labels.item), len(ones), data.graph)
    limits = propagation.tolerance_for(ones.dtype), propagation.MAX_SWEEPS
    (_, sites), *_ = iterate(sweep, lambda old, new: new[0].distance(old[0]), start, *limits)
    of_items, (_, factors) = log_evidence_of_items(p, data, sites.labels, sites.items)
    cavity = lax.stop_gradient(propagation.cavities(factors._replace(graph=data.graph), sites))
    return of_items + _log_evidence_of_answers(p, data.graph, sites, cavity)


def log_evidence_of_items(
    p: Parameters, data: Data, on_labels: Site, on_items: Site
) -> tuple[Array, tuple[Regression, FactorGraph]]:
    """The regression's part and the labels', in which the answers are their sites on the items."""
    warp, counts = Warp.of(data.scale, p), [len(levels) for levels in data.standards.levels]
    residual = residual_of(data.design, data.standards, warp, p)
    references = references_of(data.labels, warp, p["log_label_noise"])
    regression = regress(p, data.design.at(p), counts, residual, references, on_labels, on_items)
    factors = FactorGraph(p, lax.stop_gradient(regression.cavity), residual.noise, references, None)

    cavity, noise = propagation.label_cavities(factors, on_items)
    of_labels = references.log_likelihood(cavity, noise) - cavity.log_overlap(on_labels)
    return regression.log_evidence + of_labels.sum(), (regression, factors)


def _log_evidence_of_answers(p: Parameters, graph: Graph, sites: Sites, cavity: Cavities) -> Array:
    """Three levels of factors. In each, the sum of the sites below stands for the likelihood."""
    of_answers = graph.weight * curves(p, graph.judge, graph.side).log_likelihood(
        cavity.answers, graph.outcome
    ) - cavity.answers.log_expectation(sites.answers)

    gaps = Normal(cavity.pairs.mean, cavity.pairs.var + pair_variance(p))
    of_ends = cavity.ends.log_expectation(sites.ends).sum(axis=0)
    of_pairs = gaps.log_expectation(sites.pairs) - of_ends

    own_errors = graph.voice_variances(p)
    of_voices = Normal(jnp.zeros_like(own_errors), own_errors).log_expectation(sites.voices)
    of_items = cavity.items.log_expectation(propagation.by_item(sites.voices, own_errors))
    of_items += of_voices.sum(axis=1) - cavity.items.log_overlap(sites.items)
    return jnp.sum(of_answers + of_pairs) + of_items.sum()

"""Each reference's posterior without its own labels, and with no new fit.

The regression forgets an item exactly, by a 2 x 2 solve. Its answers are then taken afresh, against
stand-ins for its opponents: what is believed of each without that pair.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated import blocks, programs, solver
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.fitted import Model
from rankrefine_jax._models.calibrated.inference import objective, perception, propagation
from rankrefine_jax._models.calibrated.inference.propagation import FactorGraph, Graph, Sites
from rankrefine_jax._models.calibrated.model.items import Joint
from rankrefine_jax._models.calibrated.model.tables import Items, Labels, Tables
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._models.calibrated.solver import Item, ItemFactors, Marginals
from rankrefine_jax._numerics.compiling import quick_jit
from rankrefine_jax._numerics.normal import Normal, Site


def left_out(
    calibration: Calibration, tables: Tables, counts_for: np.ndarray, was_seen: np.ndarray
) -> Posterior:
    """`counts_for`, `(2, answers)`, says whether each counts for its left item, and for its right.

    `was_seen` says for each item whether the calibration learned from its labels.
    """
    graph, outcomes = programs.graph_of(tables, calibration.panel), tables.answers.outcome
    of_items = calibration.model, tables.items, tables.labels, programs.members_of(tables)
    factors, _ = quick_jit(solver.predict)(*of_items)
    sites = quick_jit(solver.propagate)(factors, *jax.device_put((graph, outcomes))).sites
    if was_seen.any():
        forgotten = quick_jit(_given_the_others)(*of_items, *sites[:2])
        prior = jax.tree.map(lambda x, y: np.where(was_seen, x, y), forgotten, factors.prior)
        factors = factors._replace(prior=jax.device_put(prior))
    return blocks.solved(quick_jit(_afresh)(factors, graph, outcomes, sites, counts_for))[0]


def _given_the_others(
    model: Model, items: Items, labels: Labels, members: Array, *sites: Site
) -> Joint:
    design = model.design(items, solver.is_query(labels, len(items.prediction)), members)
    data = objective.Data(model.scale, model.standards, design, labels, None)
    return objective.log_evidence_of_items(model.parameters, data, *sites)[1][1].prior


def _afresh(
    items: ItemFactors, graph: Graph, outcomes: Array, sites: Sites, counts_for: Array
) -> Marginals:
    factors, n = items.with_answers(graph, outcomes), len(items.noise.var)
    ends = propagation.cavities(factors, sites).ends
    # A cavity has the voice's own error in it already, and its stand-in will be given that again.
    own_error = graph.voice_variances(items.parameters)[:, graph.voice]
    held = Normal(ends.mean.ravel(), jnp.maximum(ends.var - own_error, 0.01 * ends.var).ravel())
    counts_for = jnp.where(graph.first_is_left[None], counts_for, counts_for[::-1])
    references = items.references
    alone = FactorGraph(
        items.parameters,
        jax.tree.map(jnp.append, items.prior, Joint(held, held, jnp.zeros_like(held.var))),
        items.noise._replace(var=jnp.pad(items.noise.var, (0, len(held.var)), mode="edge")),
        references._replace(is_used=jnp.zeros_like(references.is_used)),
        _against_stand_ins(factors.graph, n, counts_for),
    )
    found = perception.perception_likelihood(alone, propagation.propagate(alone).sites)

    window, site = jax.tree.map(lambda x: x[:n], (found.window, found.site))
    unknown, none = jnp.full_like(items.noise.var, jnp.nan), jnp.zeros(n, jnp.int32)
    no_labels = jax.tree.map(lambda x: x[none], alone.references)
    each = Item(items.prior, items.noise.var, window, site, unknown, unknown, no_labels, none, none)
    answers = found.answers.only_of(references.by_item(references.is_used, len(alone.noise.var)))
    return Marginals(items.parameters, items.warp, items.noise.wide_share, each, answers)


def _against_stand_ins(graph: Graph, items: int, counts_for: Array) -> Graph:
    """Every pair twice: its first item against a stand-in for the second, and the reverse."""
    pairs = len(graph.voice)
    stand_ins = items + jnp.arange(2 * pairs, dtype=graph.ends.dtype).reshape(2, pairs)
    first, second = graph.ends
    twice = Graph(*(jnp.tile(column, 2) for column in graph))
    return twice._replace(
        ends=jnp.stack([jnp.append(first, stand_ins[0]), jnp.append(stand_ins[1], second)]),
        pair=jnp.append(graph.pair, graph.pair + pairs),
        weight=jnp.where(counts_for.ravel(), twice.weight, 0),
        voices=graph.voices,
    )

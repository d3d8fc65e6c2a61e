"""Fit and solve a whole study whose arguments are already checked."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rankrefine_jax._models.calibrated.arguments import Arrays
from rankrefine_jax._models.calibrated.arrangement import columns, layout, pairs
from rankrefine_jax._models.calibrated.arrangement.layout import Survey
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference import fitting, marginals, solving
from rankrefine_jax._models.calibrated.inference.asking import Beliefs, beliefs_of
from rankrefine_jax._models.calibrated.inference.dependence import Shared, shared_of
from rankrefine_jax._models.calibrated.inference.fitting import Evidence, Model
from rankrefine_jax._models.calibrated.inference.propagation import Graph, Joint, Messages
from rankrefine_jax._models.calibrated.inference.regression import prior_of
from rankrefine_jax._models.calibrated.model.features import ItemArrays, features_of
from rankrefine_jax._models.calibrated.model.items import Design, Labels
from rankrefine_jax._models.calibrated.model.judges import directions
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.result import Posterior, read, summarised, sweep_status
from rankrefine_jax._numerics import compiling
from rankrefine_jax._numerics.host import is_traced, on_host
from rankrefine_jax._numerics.status import Status

ITEMS_AT_ONCE = 1024


class Linked(NamedTuple):
    """A study, with its answers gathered for one calibration's judges."""

    arrays: Arrays
    graph: Graph
    members: Array


class Solved(NamedTuple):
    """Every stage of the solution, for all the items."""

    problem: Evidence
    design: Design
    labels: Labels
    prior: Joint
    perceived: solving.Perceived


class Outcome(NamedTuple):
    """The solution of a study, padding included."""

    posterior: Posterior
    status: Array
    sweeps: Array
    shared: Shared
    beliefs: Beliefs
    messages: Messages


def fit_arrays(
    arrays: Arrays, bounds: Any, *, then_solve: bool = False
) -> tuple[Calibration, Array]:
    """The calibration and the steps that it took. `then_solve` compiles the solver meanwhile."""
    arrays, bounds = jax.tree.map(_constant, (arrays, bounds))
    dtype, is_eager = arrays.items.values.dtype, not is_traced((arrays, bounds))
    is_snug = not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((arrays, bounds)))
    arrange = functools.partial(layout.survey, snug=is_snug)
    given = arrays.items, arrays.is_valid, on_host(arrange, dtype, *arrays[:2], bounds)
    if not is_eager:
        return jax.jit(_fit)(given)

    def compile_solver(blank: tuple[Calibration, Array]) -> None:
        if then_solve:
            linked = link(arrays, blank[0]._replace(panel=given[2].panel))
            compiling.in_haste(_posteriors).lower(blank[0], linked).compile()

    return compiling.run_in_haste(_fit, given, compile_solver)


def solve_arrays(arrays: Arrays, calibration: Calibration, devices: Any = ()) -> Outcome:
    """Several `devices` share the answers and the pairs between them."""
    is_eager = not is_traced((arrays, calibration))
    solver = compiling.in_haste(_posteriors) if is_eager else jax.jit(_posteriors)
    linked = link(arrays, calibration)
    return solver(calibration, _sharded(linked, devices) if len(devices) > 1 else linked)


def link(arrays: Arrays, calibration: Calibration) -> Linked:
    dtype = arrays.items.values.dtype
    graph = on_host(pairs.graph_of, dtype, arrays.answers, calibration.panel)
    return Linked(arrays, graph, on_host(columns.members_of, dtype, arrays.items.groups))


def evidence_of(model: Model, linked: Linked) -> Evidence:
    (items, answers, *_), graph, members = linked
    features = features_of(items, model.standards, members)
    outcomes = graph.oriented(answers.outcomes)
    return Evidence(
        items.values, items.censored, features, graph, outcomes, model.scale, model.standards
    )


def solve(model: Model, linked: Linked) -> Solved:
    problem, p = evidence_of(model, linked), model.parameters
    design, labels = problem.at(p)
    prior = prior_of(design, problem.features.slot, model.effects)
    perceived = solving.perceive(p, prior, labels, design.noise, linked.graph, problem.outcomes)
    return Solved(problem, design, labels, prior, perceived)


def in_dtype(model: Any, dtype: np.dtype) -> Any:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, model
    )


def _constant(array: Any) -> Any:
    return lax.stop_gradient(array) if isinstance(array, jax.core.Tracer) else array


def _sharded(linked: Linked, devices: Any) -> Linked:
    answers, graph = linked.arrays.answers, linked.graph
    mesh = Mesh(devices[: math.gcd(len(devices), len(answers.left))], "pairs")

    def put(x: Array) -> Array:
        last_axis = "pairs" if x.shape[-1] == len(answers.left) else None
        return jax.device_put(
            x, NamedSharding(mesh, PartitionSpec(*[None] * (x.ndim - 1), last_axis))
        )

    answers, graph = jax.tree.map(put, (answers, graph))
    return linked._replace(arrays=linked.arrays._replace(answers=answers), graph=graph)


def _fit(given: tuple[ItemArrays, Array, Survey]) -> tuple[Calibration, Array]:
    items, is_valid, survey = given
    features = features_of(items, survey.standards, jnp.asarray(survey.members))
    values, censored, features = jax.tree.map(lambda x: x[survey.sampled], (*items[:2], features))
    outcomes = survey.graph.oriented(jnp.asarray(survey.outcomes))
    problem = Evidence(
        values, censored, features, survey.graph, outcomes, survey.scale, survey.standards
    )
    model, steps, has_converged = fitting.fit(problem, survey.prior)

    findings = survey.findings | jnp.where(has_converged, 0, 1 << Status.UNSETTLED)
    is_finite = jnp.isfinite(model.effects.mean.sum() + model.reference_line.sum())
    status = jnp.where(is_finite, layout.gravest(findings), Status.NOT_CONVERGED.value)
    status = jnp.where(is_valid & survey.is_valid, status, Status.INVALID_INPUT.value)
    status, findings = (x.astype(jnp.int32) for x in (status, findings))
    return Calibration(status, findings, survey.panel, model), steps


def _posteriors(calibration: Calibration, linked: Linked) -> Outcome:
    items, answers, is_sound, is_valid = linked.arrays
    model = in_dtype(calibration.model, items.values.dtype)
    problem, design, labels, prior, perceived = solve(model, linked)
    warp = Warp.of(model.scale, model.parameters)

    overall = jnp.where(perceived.has_settled, Status.OK.value, Status.UNSETTLED.value)
    overall = jnp.where(calibration.status > 0, calibration.status, overall)
    overall = jnp.where(is_valid, overall, Status.INVALID_INPUT.value).astype(jnp.int32)
    is_blunder = labels.trust(prior.signal, design.noise) < 0.5
    status = jnp.where(is_blunder, Status.OUTLYING_LABEL.value, Status.OK.value)
    status = jnp.where(labels.is_known, status, _sweeps(model, linked))
    status = jnp.where(is_sound, status, Status.INVALID_INPUT.value)
    status = jnp.where(overall >= Status.INVALID_INPUT.value, overall, status)
    is_used = jnp.asarray(answers.is_used, jnp.int32)
    count = jnp.zeros_like(status).at[answers.left].add(is_used).at[answers.right].add(is_used)

    def one(row: tuple[Any, ...]) -> tuple[Posterior, Array]:
        prior, var, window, table, offset, value, censored, status, count = row
        masses = marginals.perception_masses(prior.perception, window, table)
        edges, cdf = marginals.value_cdf(prior, design.noise._replace(var=var), window, masses)
        nodes, cdf = _given_label(*marginals.in_labels(warp, offset + edges, cdf), value, censored)
        return summarised(nodes, cdf, status, count), masses

    rows = prior, design.noise.var, *perceived[:2], design.offset, *items[:2], status, count
    posterior, masses = lax.map(one, rows, batch_size=min(ITEMS_AT_ONCE, len(status)))
    shared = shared_of(model, problem.features, design, prior, perceived.messages.heard)
    beliefs = beliefs_of(design, prior, labels, perceived, masses)
    return Outcome(posterior, overall, perceived.sweeps, shared, beliefs, perceived.messages)


def _given_label(nodes: Array, cdf: Array, value: Array, censored: Array) -> tuple[Array, Array]:
    """Cut a reference's distribution down to its value, or to one side of its limit."""
    is_known = jnp.isfinite(value)
    value = jnp.where(is_known, value, 0)
    low = jnp.where(is_known & (censored >= 0), value, -jnp.inf)
    high = jnp.where(is_known & (censored <= 0), value, jnp.inf)
    at_limit = read(value, nodes, cdf)
    start = jnp.where(is_known & (censored > 0), at_limit, 0)
    end = jnp.where(is_known & (censored < 0), at_limit, 1)
    inside = (jnp.clip(cdf, start, end) - start) / jnp.where(end > start, end - start, 1)
    nodes = jnp.where(end > start, jnp.clip(nodes, low, high), value)
    return nodes, jnp.where(cdf >= end, 1, jnp.minimum(inside, 1)).at[0].set(0)


def _sweeps(model: Model, linked: Linked) -> Array:
    (items, answers, *_), graph, _ = linked
    own = jnp.stack([answers.left, answers.right])
    theirs = items.values[own[::-1]]
    said = (answers.outcomes - 0.5) * directions(model.parameters)[graph.judge]
    said = jnp.stack([said, -said])
    marks = [jnp.isfinite(theirs), said > 0, said < 0]
    marks += [theirs >= model.scale.knots[-2], theirs <= model.scale.knots[1]]
    counted = jnp.stack(marks, axis=-1) & (marks[0] & answers.is_used[None])[..., None]
    tally = jnp.zeros((len(items.values), 5), jnp.int32).at[own].add(counted.astype(jnp.int32))
    met, wins, losses, highest, lowest = tally.T
    return sweep_status(met, wins, losses, highest > 0, lowest > 0)

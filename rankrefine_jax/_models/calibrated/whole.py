"""Fit and solve a whole study whose arguments are already checked."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rankrefine_jax._models.calibrated import itemwise
from rankrefine_jax._models.calibrated.arguments import Arrays
from rankrefine_jax._models.calibrated.arrangement import columns, layout, pairs
from rankrefine_jax._models.calibrated.arrangement.layout import Survey
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference import fitting, solving
from rankrefine_jax._models.calibrated.inference.asking import Beliefs, Perception, beliefs_of
from rankrefine_jax._models.calibrated.inference.dependence import Shared, shared_of
from rankrefine_jax._models.calibrated.inference.fitting import Evidence, Model
from rankrefine_jax._models.calibrated.inference.propagation import Graph, Joint, Messages
from rankrefine_jax._models.calibrated.inference.regression import prior_of
from rankrefine_jax._models.calibrated.inference.solving import Perceived, Propagated
from rankrefine_jax._models.calibrated.itemwise import Progress, Rows, Task
from rankrefine_jax._models.calibrated.model.features import ItemArrays, features_of
from rankrefine_jax._models.calibrated.model.items import Design, Labels
from rankrefine_jax._models.calibrated.model.judges import directions
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.result import Posterior, sweep_status
from rankrefine_jax._numerics import compiling, traces
from rankrefine_jax._numerics.host import is_traced, on_host
from rankrefine_jax._numerics.status import Status


class Linked(NamedTuple):
    """A study, with its answers gathered for one calibration's judges."""

    arrays: Arrays
    graph: Graph
    members: Any


class Posed(NamedTuple):
    """A study under a calibration, before any answer is heard."""

    model: Model
    problem: Evidence
    design: Design
    labels: Labels
    prior: Joint

    def propagate(self) -> Propagated:
        p, problem = self.model.parameters, self.problem
        given = self.prior, self.labels, self.design.noise, problem.graph, problem.outcomes
        return solving.propagate(p, *given)

    def perceive(self, messages: Messages) -> Perceived:
        p, problem = self.model.parameters, self.problem
        return solving.perceive(p, self.prior, problem.graph, problem.outcomes, messages)


class Outcome(NamedTuple):
    """The solution of a study, padding included."""

    posterior: Posterior
    perception: Perception
    status: Array
    sweeps: Array
    shared: Shared
    beliefs: Beliefs


class Settled(NamedTuple):
    """What is left to do for each item, and all else that the settled messages give."""

    task: Task
    status: Array
    sweeps: Array
    shared: Shared
    beliefs: Beliefs

    def finished(self, items: int | None = None, progress: Progress | None = None) -> Outcome:
        """`items` counts those before the padding, and `progress` is told how many are done."""
        return self.with_items(*itemwise.in_blocks(self.task, items, progress))

    def with_items(self, posterior: Posterior, perception: Perception) -> Outcome:
        return Outcome(posterior, perception, *self[1:])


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

    with compiling.Ahead() as ahead:
        (calibration, _), compiled = ahead.compile(_fit, given)
        fitted = ahead.submit(lambda given: compiled.result()(given), jax.device_put(given))
        if then_solve:
            graph = itemwise.resized(given[2].graph, len(arrays.answers.left))
            linked = Linked(arrays, graph._replace(voices=given[2].graph.voices), given[2].members)
            propagated = traces.as_returned(ahead.compile(_propagate, calibration, linked)[0])
            settled, _ = ahead.compile(_settle, calibration, linked, propagated)
            itemwise.compile_blocks(ahead, settled.task)
        return fitted.result()


def solve_arrays(arrays: Arrays, calibration: Calibration, devices: Any = ()) -> Outcome:
    if is_traced((arrays, calibration)):
        return _outcome(calibration, link(arrays, calibration))
    return settle(arrays, calibration, devices).finished()


def settle(arrays: Arrays, calibration: Calibration, devices: Any = ()) -> Settled:
    """Two programs, since one would hold the second's arrays through all the sweeps."""
    return compiling.in_haste(_settle)(calibration, *propagate(arrays, calibration, devices))


def propagate(
    arrays: Arrays, calibration: Calibration, devices: Any = ()
) -> tuple[Linked, Propagated]:
    """Outside any transformation. Several `devices` share the answers and the pairs."""
    linked = link(arrays, calibration)
    # Rebinding the name frees the graph's first copy before the sweeps need the memory.
    linked = _sharded(linked, devices) if len(devices) > 1 else jax.device_put(linked)
    return linked, compiling.in_haste(_propagate)(calibration, linked)


def link(arrays: Arrays, calibration: Calibration) -> Linked:
    dtype = arrays.items.values.dtype
    graph = on_host(pairs.graph_of, dtype, arrays.answers, calibration.panel)
    return Linked(arrays, graph, on_host(columns.members_of, dtype, arrays.items.groups))


def pose(calibration: Calibration, linked: Linked) -> Posed:
    (items, answers, *_), graph, members = linked
    model = in_dtype(calibration.model, items.values.dtype)
    features = features_of(items, model.standards, members)
    outcomes = graph.oriented(answers.outcomes)
    problem = Evidence(
        items.values, items.censored, features, graph, outcomes, model.scale, model.standards
    )
    design, labels = problem.at(model.parameters)
    return Posed(model, problem, design, labels, prior_of(design, features.slot, model.effects))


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


def _propagate(calibration: Calibration, linked: Linked) -> Propagated:
    return pose(calibration, linked).propagate()


def _settle(calibration: Calibration, linked: Linked, propagated: Propagated) -> Settled:
    items, answers, is_sound, is_valid = linked.arrays
    messages, sweeps, has_settled = propagated
    model, problem, design, labels, prior = posed = pose(calibration, linked)
    window, several, bouts = posed.perceive(messages)

    overall = jnp.where(has_settled, Status.OK.value, Status.UNSETTLED.value)
    overall = jnp.where(calibration.status > 0, calibration.status, overall)
    overall = jnp.where(is_valid, overall, Status.INVALID_INPUT.value).astype(jnp.int32)
    is_blunder = labels.trust(prior.signal, design.noise) < 0.5
    status = jnp.where(is_blunder, Status.OUTLYING_LABEL.value, Status.OK.value)
    status = jnp.where(labels.is_known, status, _sweeps(model, linked))
    status = jnp.where(is_sound, status, Status.INVALID_INPUT.value)
    status = jnp.where(overall >= Status.INVALID_INPUT.value, overall, status)
    is_used = jnp.asarray(answers.is_used, jnp.int32)
    count = jnp.zeros_like(status).at[answers.left].add(is_used).at[answers.right].add(is_used)

    rows = Rows(prior, design.noise.var, design.offset, window, several, *items[:2], status, count)
    bouts = bouts.only_of(~labels.is_known | (items.censored != 0))
    p = model.parameters
    return Settled(
        Task(p, Warp.of(model.scale, p), design.noise.wide_share, rows, bouts),
        overall,
        sweeps,
        shared_of(model, problem.features, design, prior, messages.heard),
        beliefs_of(design, prior, window, messages),
    )


@jax.jit
def _outcome(calibration: Calibration, linked: Linked) -> Outcome:
    settled = _settle(calibration, linked, _propagate(calibration, linked))
    return settled.with_items(*itemwise.at_once(settled.task))


def _sweeps(model: Model, linked: Linked) -> Array:
    (items, answers, *_), graph, _ = linked
    own = jnp.stack([answers.left, answers.right])
    theirs = items.values[own[::-1]]
    said = (answers.outcomes - 0.5) * directions(model.parameters)[graph.judge]
    said = jnp.stack([said, -said])
    is_met = jnp.isfinite(theirs) & answers.is_used[None]
    met = jnp.zeros(len(items.values), jnp.int32).at[own].add(is_met.astype(jnp.int32))
    marks = said <= 0, said >= 0, theirs >= model.scale.knots[-2], theirs <= model.scale.knots[1]
    seen = jnp.stack(marks, axis=-1) & is_met[..., None]
    return sweep_status(met, *jnp.zeros((len(met), len(marks)), bool).at[own].max(seen).T)

"""The fit and the solver as compiled programs. Nothing here matters to the mathematics.

Outside a transformation each stage is a program of its own. Studies then share most of them, they
compile side by side, and a large study holds one stage's arrays at a time.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import threadpool_limits

from rankrefine_jax._models.calibrated import blocks, solver, stretches
from rankrefine_jax._models.calibrated.arguments import level_counts
from rankrefine_jax._models.calibrated.arrangement import basis, columns, layout, pairs
from rankrefine_jax._models.calibrated.arrangement.layout import Layout
from rankrefine_jax._models.calibrated.calibration import Calibration, Panel
from rankrefine_jax._models.calibrated.fitted import Model
from rankrefine_jax._models.calibrated.inference import fitting
from rankrefine_jax._models.calibrated.inference.asking import Perception
from rankrefine_jax._models.calibrated.inference.objective import Data
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.covariates import Standards
from rankrefine_jax._models.calibrated.model.kernel import Basis
from rankrefine_jax._models.calibrated.model.tables import Items, Labels, Tables
from rankrefine_jax._models.calibrated.model.terms import Design, design_of, terms_for
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._models.calibrated.solver import Beliefs, Loadings
from rankrefine_jax._numerics import compiling, traces
from rankrefine_jax._numerics.host import is_traced, on_host
from rankrefine_jax._numerics.status import Status


class Solution(NamedTuple):
    """Of a study, padding included."""

    posterior: Posterior
    perception: Perception
    beliefs: Beliefs
    loadings: Loadings
    status: Array
    sweeps: Array


def fit(tables: Tables, bounds: Any, *, then_solve: bool = False) -> tuple[Calibration, Array]:
    """The calibration and the steps that it took. `then_solve` compiles the solver meanwhile."""
    tables, bounds = jax.tree.map(_constant, (tables, bounds))
    arranged, members = arrange(tables, bounds), members_of(tables)
    sample = tables.items, tables.labels, arranged.standards, members, arranged.sampled
    # The fit needs no basis, and without it one program serves any number of features.
    standards = arranged.standards
    arranged = arranged._replace(standards=standards._replace(basis=None))

    def whole(calibration: Calibration, steps: Array) -> tuple[Calibration, Array]:
        kept = calibration.model.standards._replace(basis=standards.basis)
        return calibration._replace(model=calibration.model._replace(standards=kept)), steps

    if is_traced((tables, bounds)):
        return whole(*jax.jit(_fit)(jax.jit(sampled_design)(*sample), arranged))

    with compiling.Ahead() as ahead:
        design, make_design = ahead.compile(sampled_design, *sample)
        design = traces.as_returned(design)
        shapes, make_fit = ahead.compile(_fit, design, arranged)

        def run() -> tuple[Calibration, Array]:
            fit, design = make_fit.result(), make_design.result()(*sample)
            with _one_blas_thread():
                return jax.block_until_ready(fit(design, arranged))

        fitted = ahead.submit(run)
        if then_solve:
            graph = blocks.resized(arranged.graph, len(tables.answers.left))
            graph = graph._replace(voices=arranged.graph.voices)
            _compile_solver(ahead, whole(*shapes)[0], tables, graph, members)
        return whole(*fitted.result())


def arrange(tables: Tables, bounds: Any) -> Layout:
    is_fixed = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((tables, bounds)))
    items, dtype = tables.items, tables.items.prediction.dtype
    sizes: dict[str, Any] = {"terms": terms_for(items), "level_counts": level_counts(tables)}
    layout_of = functools.partial(layout.layout_of, **sizes, fixed_shapes=is_fixed)
    arranged = on_host(layout_of, dtype, tables._replace(items=items._replace(features={})), bounds)
    return arranged._replace(standards=arranged.standards._replace(basis=basis_of(tables)))


def basis_of(tables: Tables) -> Basis | None:
    items, labels = tables.items, tables.labels
    if not items.features:
        return None
    choose = functools.partial(basis.basis_of, room=basis.rank_for(len(labels.item)))
    with _one_blas_thread():
        return on_host(choose, items.prediction.dtype, items.features, labels)


def graph_of(tables: Tables, panel: Panel) -> Graph:
    return on_host(pairs.graph_of, tables.items.prediction.dtype, tables.answers, panel)


def members_of(tables: Tables) -> Array:
    return on_host(columns.members_of, tables.items.prediction.dtype, tables.items.groups)


def sampled_design(
    items: Items, labels: Labels, standards: Standards, members: Array, sampled: Array
) -> Design:
    is_query = solver.is_query(labels, len(items.prediction))
    return design_of(terms_for(items), items, standards, is_query, members).of_rows(sampled)


def data_of(design: Design, arranged: Layout) -> Data:
    graph = arranged.graph.with_outcomes(arranged.outcomes)
    return Data(arranged.scale, arranged.standards, design, arranged.labels, graph)


def solve(
    tables: Tables,
    calibration: Calibration,
    *,
    devices: Any = (),
    items: int | None = None,
    progress: blocks.Progress | None = None,
) -> Solution:
    """Outside a transformation, several `devices` share the answers and the pairs.

    `items` counts those before the padding, and `progress` is told the share that is done.
    """
    is_eager = not is_traced((tables, calibration))
    run = compiling.quick_jit if is_eager else jax.jit
    graph, answers = graph_of(tables, calibration.panel), tables.answers
    if is_eager:  # Rebinding the names frees the graph's first copy before the sweeps.
        graph, answers = _placed((graph, answers), devices)
    factors, loadings = run(solver.predict)(
        calibration.model, tables.items, tables.labels, members_of(tables)
    )
    propagate: Any = run(solver.propagate)
    if progress and len(answers.left) >= stretches.FEWEST_ANSWERS:
        propagate = functools.partial(stretches.propagate, progress=lambda x: progress(x / 2))
    sites, sweeps, has_converged = propagate(factors, graph, answers.outcome)
    status, error = _statuses(calibration.status, tables, has_converged, np if is_eager else jnp)
    marginals, beliefs = run(solver.separate)(factors, tables.labels, answers, graph, sites, error)
    del graph, answers, sites
    if is_eager:  # The items take about as long as the sweeps did.
        second_half = progress and (lambda x: progress((1 + x) / 2))
        posterior, perception = blocks.solved(marginals, items, second_half)
    else:
        posterior, perception = jax.jit(solver.Marginals.solved)(marginals)
    return Solution(posterior, perception, beliefs, loadings, status, sweeps)


def _compile_solver(
    ahead: compiling.Ahead, calibration: Any, tables: Tables, graph: Any, members: Any
) -> None:
    def shapes(function: Any, *arguments: Any) -> Any:
        return traces.as_returned(ahead.compile(function, *arguments)[0])

    factors, _ = shapes(solver.predict, calibration.model, tables.items, tables.labels, members)
    sites = shapes(solver.propagate, factors, graph, tables.answers.outcome).sites
    error = np.zeros(len(members), np.int32)
    marginals, _ = shapes(
        solver.separate, factors, tables.labels, tables.answers, graph, sites, error
    )
    blocks.compile_ahead(ahead, marginals)


def _fit(design: Design, arranged: Layout) -> tuple[Calibration, Array]:
    data = data_of(design, arranged)
    mode, laplace = fitting.fit(data, arranged.prior, arranged.start)
    model = Model.of(data, mode, laplace)

    findings = arranged.findings | jnp.where(mode.has_converged, 0, 1 << Status.UNSETTLED)
    is_finite = jnp.isfinite(
        sum(x.sum() for x in jax.tree.leaves((model.terms, model.reference_line)))
    )
    status = jnp.where(is_finite, layout.gravest(findings), Status.NOT_CONVERGED.value)
    status = jnp.where(arranged.is_valid, status, Status.INVALID_INPUT.value)
    status, findings = (x.astype(jnp.int32) for x in (status, findings))
    return Calibration(status, findings, arranged.panel, model), mode.steps


def _statuses(of_fit: Any, tables: Tables, has_converged: Any, xp: Any) -> tuple[Any, Any]:
    """The study's status, and each item's error, or 0."""
    status = xp.where(has_converged, Status.OK.value, Status.UNSETTLED.value)
    status = xp.where(xp.asarray(of_fit) > 0, of_fit, status)
    status = xp.where(tables.is_valid, status, Status.INVALID_INPUT.value).astype(np.int32)
    own = xp.where(tables.is_sound, Status.OK.value, Status.INVALID_INPUT.value)
    return status, xp.where(status >= Status.INVALID_INPUT.value, status, own).astype(np.int32)


def _one_blas_thread() -> threadpool_limits:
    """On matrices this small more threads only spin, which on a busy machine costs dearly."""
    return threadpool_limits(1, user_api="blas")


def _constant(array: Any) -> Any:
    return lax.stop_gradient(array) if isinstance(array, jax.core.Tracer) else array


def _placed(tree: Any, devices: Any) -> Any:
    """On the device, or with the longest axis, the answers', spread over several."""
    if len(devices) < 2:
        return jax.device_put(tree)
    length = max(x.shape[-1] for x in jax.tree.leaves(tree))
    mesh = Mesh(devices[: math.gcd(len(devices), length)], "pairs")

    def put(x: Array) -> Array:
        spec = PartitionSpec(*[None] * (x.ndim - 1), "pairs" if x.shape[-1] == length else None)
        return jax.device_put(x, NamedSharding(mesh, spec))

    return jax.tree.map(put, tree)

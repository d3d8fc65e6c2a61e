"""The calibrated model in NumPyro, with no sites and no quadrature.

Every form of it samples the perceptions, hears the answers, and then draws the values.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike
from numpyro import distributions

from rankrefine_jax._models.calibrated import programs, solver
from rankrefine_jax._models.calibrated.arguments import checked, checked_answers
from rankrefine_jax._models.calibrated.arrangement.layout import Layout
from rankrefine_jax._models.calibrated.calibration import Calibration, in_dtype
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.items import Joint, Noise, residual_of
from rankrefine_jax._models.calibrated.model.judges import curves, pair_variance
from rankrefine_jax._models.calibrated.model.labels import References, references_of
from rankrefine_jax._models.calibrated.model.priors import Parameters, Prior, folded
from rankrefine_jax._models.calibrated.model.tables import Labels, Tables
from rankrefine_jax._models.calibrated.model.terms import Design
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.posteriors import Batch, map_queries, solve_query
from rankrefine_jax._models.calibrated.query import Query
from rankrefine_jax._models.calibrated.result import read
from rankrefine_jax._models.calibrated.solver import ItemFactors
from rankrefine_jax._models.calibrated.studies import Bounds, as_bounds, study_tables
from rankrefine_jax._numerics import shapes
from rankrefine_jax._numerics.normal import Normal, matmul

# NumPyro first runs a model one operation at a time, so whatever is long here is under `jit`.


def study_model(
    values: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    outcomes: ArrayLike | None = None,
    *,
    prediction: ArrayLike | None = None,
    std: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    calibration: Calibration | None = None,
    weights: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    bounds: Bounds | None = None,
    features: ArrayLike | None = None,
    name: str = "y",
) -> Array:
    """The model of `infer`, as a NumPyro model. It returns the values, which are the site `name`.

    The arguments are those of `infer`, and must be concrete. With a `calibration`, each item
    starts from what that fit predicts of it, as in `infer`. Without one, the parameters, the
    coefficients and the random effects are sampled from their priors too. The other sites' names
    start with `name`. A reference keeps its value, or its limit.

    A judge's lapses can leave separated modes, between which NUTS moves slowly or never.
    """
    items = checked(
        values=values,
        prediction=prediction,
        std=std,
        scores=scores,
        groups=groups,
        censored=censored,
        features=features,
    )
    answers = checked_answers(left, right, outcomes, weights, judges)
    tables, n = study_tables(items, answers, calibration), len(items["values"])
    if not (tables.is_valid and tables.is_sound.all()):
        raise ValueError("An input is out of range. The statuses that infer returns show which.")
    members = programs.members_of(tables)
    if calibration is None:
        arranged = programs.arrange(tables, as_bounds(bounds))
        factors, panel = _sample_fit(name, tables, members, arranged), arranged.panel
    else:
        factors, _ = jax.jit(solver.predict)(
            calibration.model, tables.items, tables.labels, members
        )
        panel = calibration.panel

    prior, noise = jax.tree.map(lambda x: x[:n], factors.prior), factors.noise.of_rows(np.arange(n))
    perception = sample_perceptions(name, prior)
    numpyro.factor(f"{name}_labels", _log_labels(factors.references, prior, noise, perception))
    graph = _unpadded(programs.graph_of(tables, panel), max(len(answers["outcomes"]), 1))
    outcomes = tables.answers.outcome[: len(graph.pair)]
    observe_answers(name, factors.parameters, perception, graph.with_outcomes(outcomes))
    value = sample_values(name, factors.warp, prior, noise, perception)
    known = jnp.asarray(items["values"], value.dtype)
    return numpyro.deterministic(name, jnp.where(jnp.isnan(known), value, known))


def calibrated_model(
    calibration: Calibration,
    prediction: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    std: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    query_on_left: ArrayLike | None = None,
    name: str = "y",
) -> Array:
    """The distribution that `posterior` integrates, as a NumPyro model. It returns the values.

    The arguments are those of `posterior`. The values may have point masses, so the site `name` is
    deterministic. The sampled sites, whose names start with `name`, are how each query is perceived
    and the noise in its value.

    A judge's lapses can leave separated modes, between which NUTS does not move. `posterior` is
    then the truth.
    """
    given = Batch.of(
        prediction=prediction,
        ref_values=ref_values,
        outcomes=outcomes,
        std=std,
        weights=weights,
        judges=judges,
        query_on_left=query_on_left,
    )
    batch = np.shape(given.per_comparison[1])[:-1]
    dtype = shapes.working_dtype(shapes.float_dtype(given))
    if not hasattr(calibration.model, "predict"):
        found = map_queries(solve_query, calibration, given, block=256)
        own = standard_normal(f"{name}_own", batch, dtype)
        return numpyro.deterministic(name, read(ndtr(own), found.cdf, found.nodes))

    warp, prior, noise = _query_priors(calibration, given)
    perception = sample_perceptions(name, prior)
    errors = standard_normal(f"{name}_opinions", (*batch, len(calibration.panel.voices)), dtype)
    numpyro.factor(f"{name}_evidence", _log_comparisons(calibration, given, perception, errors))
    return numpyro.deterministic(name, sample_values(name, warp, prior, noise, perception))


def sample_perceptions(name: str, prior: Joint) -> Array:
    mean, var = prior.perception
    return mean + jnp.sqrt(var) * standard_normal(f"{name}_own", mean.shape, mean.dtype)


def observe_answers(name: str, p: Parameters, perception: Array, graph: Graph) -> None:
    """The graph is concrete, but for its outcomes."""
    dtype, answers = perception.dtype, np.bincount(graph.pair, graph.weight > 0, len(graph.voice))
    voiced = np.flatnonzero((answers > 0) & (graph.voice > 0))
    distinct, place = np.unique(graph.slots[:, voiced], return_inverse=True)
    errors = standard_normal(f"{name}_opinions", len(distinct), dtype)[place.reshape(2, -1)]
    spreads = jnp.exp(p["log_voice_noise"])[graph.voice[voiced] - 1]
    ends = perception[graph.ends].at[:, voiced].add(errors * spreads[None])

    # The noise of a pair with one answer is integrated out.
    repeated, var = np.flatnonzero(answers > 1), pair_variance(p)
    noise = jnp.sqrt(var) * standard_normal(f"{name}_pairs", len(repeated), dtype)
    gaps = Normal((ends[0] - ends[1]).at[repeated].add(noise), jnp.where(answers > 1, 0, var))
    numpyro.factor(f"{name}_answers", _log_answers(p, graph, gaps))


def sample_values(name: str, warp: Warp, prior: Joint, noise: Noise, perception: Array) -> Array:
    size = perception.shape
    lot = numpyro.sample(f"{name}_lot", distributions.Uniform().expand(size).to_event(len(size)))
    normal = standard_normal(f"{name}_noise", size, perception.dtype)
    return _values(warp, prior, noise, perception, lot < noise.wide_share, normal)


def standard_normal(name: str, size: Any, dtype: np.dtype) -> Array:
    shape = tuple(np.atleast_1d(size).astype(int).tolist())
    if 0 in shape:
        return jnp.zeros(shape, dtype)
    normal = distributions.Normal().expand(shape).to_event(len(shape))
    return numpyro.sample(name, normal).astype(dtype)


def _sample_fit(name: str, tables: Tables, members: Array, arranged: Layout) -> ItemFactors:
    """Each parameter is a standard normal in its prior's units, weighted to be the prior itself."""
    dtype, prior, p = tables.labels.value.dtype, arranged.prior, {}
    for key, start in arranged.start.items():
        unit = standard_normal(f"{name}_{key}_unit", start.shape, dtype)
        p[key] = start + prior.width[key] * unit
        density = Prior(*(part[key] for part in prior)).log_density(folded(p)[key])
        numpyro.factor(
            f"{name}_{key}_prior", jnp.sum(density + (prior.width[key] > 0) * unit**2 / 2)
        )

    everyone = np.arange(len(members))
    given = tables.items, tables.labels, arranged.standards, members, everyone
    design = jax.jit(programs.sampled_design)(*given)
    coefficients = standard_normal(f"{name}_coefficients", len(design.in_value), dtype)
    effects = [
        standard_normal(f"{name}_effects_{g}", len(levels), dtype)
        for g, levels in enumerate(arranged.standards.levels)
    ]
    return _given_effects(p, arranged, design, tables.labels, coefficients, effects)


@jax.jit
def _given_effects(
    p: Parameters,
    arranged: Layout,
    design: Design,
    labels: Labels,
    coefficients: Array,
    effects: Any,
) -> ItemFactors:
    warp, coefficients = Warp.of(arranged.scale, p), design.spreads(p) * coefficients
    residual = residual_of(design, arranged.standards, warp, p)
    signal, apart = (matmul(design.at(p).columns, x) for x in design.by_column(coefficients))
    perception, none = residual.rho * signal + apart, jnp.zeros_like(signal)
    for g, effect in enumerate(effects):
        signal += jnp.exp(p["log_group_spread"][g]) * jnp.pad(effect, (0, 1))[design.levels[:, g]]
    prior = residual.joint(Normal(signal, none), Normal(perception, none), none)
    references = references_of(labels, warp, p["log_label_noise"])
    return ItemFactors(p, warp, prior, residual.noise, references, none > 0)


@jax.jit
def _log_labels(references: References, prior: Joint, noise: Noise, perception: Array) -> Array:
    signal = Normal(*(x[references.item] for x in prior.signal_at(perception)))
    return references.log_likelihood(signal, noise.of_rows(references.item)).sum()


@jax.jit
def _log_answers(p: Parameters, graph: Graph, of_pairs: Normal) -> Array:
    gaps, curve = Normal(*(x[graph.pair] for x in of_pairs)), curves(p, graph.judge, graph.side)
    return jnp.sum(graph.weight * curve.log_likelihood(gaps, graph.outcome))


@jax.jit
def _values(
    warp: Warp, prior: Joint, noise: Noise, perception: Array, is_wide: Array, normal: Array
) -> Array:
    signal = prior.signal_at(perception)
    narrow, wide = noise.variances
    std = jnp.sqrt(signal.var + jnp.where(is_wide, wide, narrow))
    return warp.scale.observed(warp.inverse(signal.mean + std * normal))


@jax.jit
def _query_priors(calibration: Calibration, given: Batch) -> tuple[Warp, Joint, Noise]:
    prior, var = map_queries(lambda x, _: (x.prior, x.noise.var), calibration, given, block=4096)
    model = in_dtype(calibration.model, var.dtype)
    return model.warp, prior, Noise(var, jax.nn.sigmoid(model.parameters["logit_wide"]))


@jax.jit
def _log_comparisons(
    calibration: Calibration, given: Batch, perception: Array, errors: Array
) -> Array:
    def one(query: Query, perception: Array, errors: Array) -> Array:
        voiced = jnp.pad(jnp.sqrt(query.voice_variances[1:]) * errors, (1, 0))
        return query.log_likelihoods((perception + voiced)[:, None]).sum()

    queries, is_valid = map_queries(lambda *both: both, calibration, given, block=4096)
    for _ in perception.shape:
        one = jax.vmap(one)
    return jnp.where(is_valid, one(queries, perception, errors), jnp.nan).sum()


def _unpadded(graph: Graph, answers: int) -> Graph:
    return jax.tree.map(lambda x: x[..., :answers], graph)._replace(voices=graph.voices)

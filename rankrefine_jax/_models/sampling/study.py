"""The whole calibrated model in NumPyro, with no message passing and no quadrature."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions

from rankrefine_jax._models.calibrated import whole
from rankrefine_jax._models.calibrated.arguments import checked
from rankrefine_jax._models.calibrated.arrangement import columns, layout, pairs
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference import propagation
from rankrefine_jax._models.calibrated.inference.fitting import Evidence
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.inference.regression import einsum
from rankrefine_jax._models.calibrated.model.features import features_of
from rankrefine_jax._models.calibrated.model.items import Labels, Noise
from rankrefine_jax._models.calibrated.model.priors import Parameters, Prior
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.studies import Bounds, as_bounds, study_arrays
from rankrefine_jax._numerics.host import on_host
from rankrefine_jax._numerics.normal import Normal

# NumPyro first runs a model one operation at a time, which would compile each of them alone.
_features_of, _at = jax.jit(features_of), jax.jit(Evidence.at)
_log_labels, _log_answers = jax.jit(Labels.log_likelihood), jax.jit(propagation.log_answers)
_in_labels = jax.jit(lambda scale, p, latent: scale.observed(Warp.of(scale, p).inverse(latent)))


def study_model(
    values: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    outcomes: ArrayLike,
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
    name: str = "y",
) -> Array:
    """The model of `infer`, as a NumPyro model. It returns the values, which are the site `name`.

    The arguments are those of `infer`, and must be concrete. With a `calibration`, the parameters
    that `infer` fits are held at its values. Without one, they are sampled from their priors too.
    The coefficients, the group effects and the items' perceptions are always sampled. The other
    sites' names start with `name`. A reference keeps its value, or its limit.

    A judge's lapses can leave separated modes, between which NUTS moves slowly or never.
    """
    items = checked(
        values=values,
        prediction=prediction,
        std=std,
        scores=scores,
        groups=groups,
        censored=censored,
    )
    answers = checked(outcomes=outcomes, left=left, right=right, weights=weights, judges=judges)
    padded = study_arrays(items, answers, calibration)
    n, m, dtype = len(items["values"]), max(len(answers["outcomes"]), 1), padded.items.values.dtype
    known, heard = (
        jax.tree.map(lambda x, size=size: x[:size], part)
        for part, size in zip(padded[:2], (n, m), strict=True)
    )
    if not (padded.is_valid and padded.is_sound.all()):
        raise ValueError("An input is out of range. The statuses that infer returns show which.")

    if calibration is None:
        survey = on_host(
            lambda *x: layout.survey(*x, snug=True), dtype, known, heard, as_bounds(bounds)
        )
        scale, standards, panel = survey.scale, survey.standards, survey.panel
        p = {
            site: _parameter(f"{name}_{site}", Prior(*(part[site] for part in survey.prior)))
            for site in survey.prior.centre
        }
    else:
        scale, standards, p, *_ = whole.in_dtype(calibration.model, dtype)
        panel = calibration.panel
    graph = on_host(pairs.graph_of, dtype, heard, panel)
    known, scale, standards, p = jax.tree.map(jnp.asarray, (known, scale, standards, p))
    features = _features_of(known, standards, columns.members_of(padded.items.groups[:n]))
    problem = Evidence(
        known.values,
        known.censored,
        features,
        graph,
        graph.oriented(heard.outcomes),
        scale,
        standards,
    )
    design, labels = _at(problem, p)

    coefficients = standard_normal(f"{name}_coefficients", design.rows.shape[-1], dtype)
    effects = standard_normal(f"{name}_effects", len(standards.groups) + 1, dtype)
    own = standard_normal(f"{name}_own", n, dtype)
    signal, perception = einsum("fic,c->fi", design.rows, coefficients) + design.own * own[None]
    signal += design.group * effects[features.slot]
    measured = _log_labels(labels, Normal(signal, jnp.zeros_like(signal)), design.noise)
    numpyro.factor(
        f"{name}_labels", jnp.logaddexp(measured, labels.log_blunder).sum(where=labels.is_known)
    )
    hear(name, p, design.seen + perception, graph, problem.outcomes)

    latent = design.offset + signal + sample_noise(name, design.noise)
    value = _in_labels(scale, p, latent)
    return numpyro.deterministic(name, jnp.where(labels.is_known, known.values, value))


def hear(name: str, p: Parameters, perception: Array, graph: Graph, outcomes: Array) -> None:
    """The answers, given the perceptions. The graph is concrete."""
    dtype, pair_noise = perception.dtype, jnp.exp(p["log_pair_noise"])
    is_heard = np.bincount(graph.pair, graph.weight, len(graph.voice)) > 0
    ends = perception[graph.ends]

    voiced = np.flatnonzero(is_heard & (graph.voice > 0))
    keys = graph.ends[:, voiced] * len(graph.voices) + graph.voice[voiced]
    distinct, opinion = np.unique(keys, return_inverse=True)
    errors = standard_normal(f"{name}_opinions", len(distinct), dtype)[opinion.reshape(keys.shape)]
    ends = ends.at[:, voiced].add(errors * jnp.exp(p["log_opinion"])[graph.voice[voiced] - 1][None])

    # The noise of a pair with one answer is integrated out.
    is_repeated = np.bincount(graph.pair, graph.weight > 0, len(graph.voice)) > 1
    noise = standard_normal(f"{name}_pairs", int(is_repeated.sum()), dtype)
    gaps = (ends[0] - ends[1]).at[np.flatnonzero(is_repeated)].add(pair_noise * noise)
    beliefs = Normal(gaps[graph.pair], jnp.where(is_repeated[graph.pair], 0, pair_noise**2))
    numpyro.factor(f"{name}_answers", _log_answers(p, graph, outcomes, beliefs).sum())


def sample_noise(name: str, noise: Noise) -> Array:
    size, dtype = np.shape(noise.var), noise.var.dtype
    lot = numpyro.sample(f"{name}_lot", distributions.Uniform().expand(size).to_event(len(size)))
    variance = jnp.where(lot < noise.wide_share, noise.variances[1], noise.variances[0])
    return jnp.sqrt(variance) * standard_normal(f"{name}_noise", size, dtype)


def standard_normal(name: str, size: Any, dtype: np.dtype) -> Array:
    shape = tuple(np.atleast_1d(size).astype(int).tolist())
    if 0 in shape:
        return jnp.zeros(shape, dtype)
    return numpyro.sample(name, distributions.Normal().expand(shape).to_event(len(shape))).astype(
        dtype
    )


def _parameter(name: str, prior: Prior) -> Array:
    """Sampled as a standard normal in its prior's units, and weighted to be the prior itself."""
    unit = standard_normal(name + "_unit", np.shape(prior.centre) or (), prior.centre.dtype)
    value = prior.centre + prior.width * unit
    numpyro.factor(name + "_prior", jnp.sum(prior.log_density(value) + unit**2 / 2))
    return value

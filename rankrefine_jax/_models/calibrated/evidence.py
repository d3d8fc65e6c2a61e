"""`log_evidence`: the fit's objective as a function of the study, to train on."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rankrefine_jax._models.calibrated import programs, restandardising, solver
from rankrefine_jax._models.calibrated.arguments import checked, checked_answers
from rankrefine_jax._models.calibrated.calibration import Calibration, check_calibration, in_dtype
from rankrefine_jax._models.calibrated.fitted import Model
from rankrefine_jax._models.calibrated.inference import objective
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model import priors
from rankrefine_jax._models.calibrated.model.tables import Tables
from rankrefine_jax._models.calibrated.model.terms import TERMS, spread_name
from rankrefine_jax._models.calibrated.studies import study_tables
from rankrefine_jax._numerics import shapes
from rankrefine_jax._numerics.status import Status


def log_evidence(
    values: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    outcomes: ArrayLike | None = None,
    *,
    calibration: Calibration,
    prediction: ArrayLike | None = None,
    std: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    features: ArrayLike | None = None,
) -> Array:
    """The objective that the fit of `infer` maximises, at the parameters of `calibration`:

        log p(labels, outcomes | parameters, the other arguments) + log p(parameters)

    The items' values, the coefficients and the random effects are integrated out, by expectation
    propagation. The columns are standardised as a new fit would do it, so the scale of a score or
    a feature does not matter. Where `calibration` was fitted on these very arguments, the gradient
    is therefore close to that with a new fit at every point, and a network that gives
    `prediction`, `scores` or `features` can climb it. It runs under `jit`, `vmap` and `grad`. Only
    first derivatives are meaningful, and `calibration` and `weights` are constants.

    Args:
        values: as for `infer`, like all the others. The bounds are those of `calibration`.
        calibration: a fit, from `infer`. Renew it as the arguments move away from the fitted ones.

    Returns:
        A scalar. It is NaN if any input is out of range or the fit failed; `infer` says which.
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
    check_calibration(calibration)
    if not isinstance(calibration.model, Model):
        raise ValueError("calibration comes from a file of an earlier version. Fit again.")
    tables = study_tables(items, answers, calibration)
    model = in_dtype(lax.stop_gradient(calibration.model), tables.items.prediction.dtype)
    standards = restandardising.standards_of(tables, model.scale)
    if standards.basis is None:
        standards = standards._replace(basis=model.standards.basis)
    graph, members = programs.graph_of(tables, calibration.panel), programs.members_of(tables)
    value = _objective(model._replace(standards=standards), tables, graph, members)
    is_valid = tables.is_valid & tables.is_sound.all()
    is_valid &= calibration.status < Status.INVALID_INPUT.value
    # A product, so that the gradient is NaN too.
    return (value * jnp.where(is_valid, 1, jnp.nan)).astype(shapes.float_dtype(items, answers))


@jax.jit
def _objective(model: Model, tables: Tables, graph: Graph, members: Array) -> Array:
    p, labels = model.parameters, tables.labels
    design = model.design(tables.items, solver.is_query(labels, len(members)), members)
    graph = graph.with_outcomes(tables.answers.outcome)
    data = objective.Data(model.scale, model.standards, design, labels, graph)
    return objective.converged_log_evidence(p, data) + _log_prior(model)


def _log_prior(model: Model) -> Array:
    p, of_terms = model.parameters, {spread_name(x): TERMS[x].log_spread for x in model.terms}
    sizes = {"scores": "log_relevance", "groupings": "log_group_spread", "judges": "own_skill"}
    prior = priors.joint_prior(of_terms, **{size: len(p[name]) for size, name in sizes.items()})
    total = jnp.zeros_like(p["skill"])
    for name, x in priors.folded(p).items():  # A saved fit may lack a later parameter.
        own = priors.Prior(*(part[name].astype(x.dtype) for part in prior))
        total += own.log_density(x).sum()
    return total

"""A whole study, arranged for the fit."""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._models.calibrated.arrangement import columns, pairs, sample
from rankrefine_jax._models.calibrated.arrangement.findings import findings_of
from rankrefine_jax._models.calibrated.arrangement.labels import scale_of, values_by_item
from rankrefine_jax._models.calibrated.calibration import Panel
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.covariates import Standards
from rankrefine_jax._models.calibrated.model.priors import VOICES, Parameters, Prior, joint_prior
from rankrefine_jax._models.calibrated.model.tables import Labels, Tables
from rankrefine_jax._models.calibrated.model.terms import TERMS, spread_name
from rankrefine_jax._models.calibrated.model.warp import Scale
from rankrefine_jax._numerics.status import Status


class Layout(NamedTuple):
    """What the fit needs besides the items."""

    findings: np.ndarray  # bit `code` is set for every warning that applies
    is_valid: np.ndarray
    scale: Scale
    standards: Standards
    panel: Panel
    prior: Prior
    start: Parameters
    sampled: np.ndarray  # the items in the fit
    labels: Labels  # of those
    graph: Graph  # among those
    outcomes: np.ndarray


def layout_of(
    tables: Tables,
    bounds: np.ndarray,
    *,
    terms: tuple[str, ...],
    level_counts: tuple[int, ...],
    fixed_shapes: bool,
) -> Layout:
    """With `fixed_shapes` there is room for any data of these shapes, and not just for these."""
    items, labels, answers = tables.items, tables.labels, tables.answers
    is_valid = tables.is_valid and np.isfinite(labels.value).any() and bounds[0] < bounds[1]
    is_valid = is_valid and not np.any((labels.value < bounds[0]) | (labels.value > bounds[1]))
    if not np.isfinite(labels.value).any():
        labels = labels._replace(value=np.zeros(len(labels.item)))
    values = values_by_item(labels, len(items.prediction))
    is_reference = np.isfinite(values)
    measured = [np.unique(x[x >= 0]) for x in items.groups[is_reference].T]
    is_valid = is_valid and all(
        len(x) <= room or room >= sample.MAX_ITEMS
        for x, room in zip(measured, level_counts, strict=True)
    )

    judges = min(len(answers.judge), pairs.MAX_JUDGES)
    if not fixed_shapes:
        named = len(np.unique(answers.judge[np.asarray(answers.is_used)]))
        judges = min(judges, sample.rounded_up(named, 64)) if named > 1 else 0
    panel = pairs.panel_of(answers, judges, VOICES if fixed_shapes else None)

    has_data = np.isfinite(items.prediction) | np.isfinite(items.scores).any(axis=1)
    enough = sample.MAX_ITEMS if "features" in terms else sample.ENOUGH_ITEMS
    sampled, among = sample.sample_of(
        is_reference, has_data, answers, fixed_shapes=fixed_shapes, enough_items=enough
    )
    findings, directions = findings_of(
        values[sampled], items.prediction[sampled], items.groups[sampled], among, panel
    )
    of_terms = {spread_name(name): TERMS[name].log_spread for name in terms}
    widths = {"scores": items.scores.shape[1], "groupings": items.groups.shape[1]}
    prior = joint_prior(of_terms, judges=judges, **widths)
    scale, graph = scale_of(items, labels, bounds), pairs.graph_of(among, panel)
    return Layout(
        findings=np.int32(sum(1 << status for status in findings)),
        is_valid=np.bool_(is_valid),
        scale=scale,
        standards=columns.standards_of(items, is_reference, scale, level_counts),
        panel=panel,
        prior=prior,
        start=_start(prior.centre, directions, among.outcome[graph.weight > 0]),
        sampled=sampled,
        labels=sample.labels_of(sampled, labels, len(values), fixed_shapes=fixed_shapes),
        graph=graph,
        outcomes=among.outcome,
    )


def _start(centre: Parameters, directions: np.ndarray, outcomes: np.ndarray) -> Parameters:
    """The objective has a mode on each side of a skill of 0, and is flat where ties are rare."""
    skills = directions * centre["skill"]
    log_ties = np.log((np.sum(1 - np.abs(2 * outcomes - 1)) + 1) / (len(outcomes) + 1))
    ties = {
        name: np.minimum(centre[name], log_ties) for name in ("log_tie_width", "logit_tie_rate")
    }
    return centre | ties | {"skill": skills[-1], "own_skill": skills[:-1] - skills[-1]}


def gravest(findings: np.ndarray) -> np.ndarray:
    """The one status that stands for these findings. It works on JAX's arrays too."""
    status = 0 * findings
    for code in _BY_GRAVITY:
        status += (findings >> code.value & 1) * (code.value - status)
    return status


_BY_GRAVITY = (
    Status.UNSETTLED,
    Status.REVERSED_JUDGE,
    Status.USELESS_JUDGE,
    Status.LITTLE_DATA,
    Status.ONE_SIDED_PAIRS,
)

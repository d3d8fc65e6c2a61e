"""A whole study, arranged for the fit and for the solver."""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._models.calibrated.arrangement import columns, pairs, sample
from rankrefine_jax._models.calibrated.arrangement.findings import findings_of
from rankrefine_jax._models.calibrated.arrangement.labels import scale_of
from rankrefine_jax._models.calibrated.arrangement.pairs import AnswerArrays, Panel
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.features import ItemArrays, Standards
from rankrefine_jax._models.calibrated.model.priors import PRIORS, VOICES, Prior, spelled_out
from rankrefine_jax._models.calibrated.model.warp import KNOTS, Scale
from rankrefine_jax._numerics.status import Status


class Survey(NamedTuple):
    """What the fit needs besides the items."""

    findings: np.ndarray  # bit `code` is set for every warning that applies
    is_valid: np.ndarray
    scale: Scale
    standards: Standards
    panel: Panel
    prior: Prior
    members: np.ndarray
    sampled: np.ndarray  # the items in the fit
    graph: Graph  # among those
    outcomes: np.ndarray


def survey(items: ItemArrays, answers: AnswerArrays, bounds: np.ndarray, *, snug: bool) -> Survey:
    """With `snug` the tables are sized for these data, and without it for any of their shape."""
    is_known = np.isfinite(items.values)
    outside = (items.values < bounds[0]) | (items.values > bounds[1])
    is_valid = is_known.any() and bounds[0] < bounds[1] and not outside.any()
    if not is_known.any():
        items = items._replace(values=np.zeros(len(is_known)))

    judges = min(len(answers.judges), pairs.MAX_JUDGES)
    slots = min(len(is_known), sample.MAX_ITEMS) if items.groups.shape[1] else 1
    if snug:
        named = len(np.unique(answers.judges[np.asarray(answers.is_used)]))
        judges = min(judges, sample.rounded_up(named, 64)) if named > 1 else 0
        slots = min(slots, sample.rounded_up(len(np.unique(items.groups[is_known, :1])), 64))
    panel = pairs.panel_of(answers, judges, None if snug else VOICES)

    is_real = np.isfinite(items.prediction) | np.isfinite(items.scores).any(axis=1)
    sampled, heard = sample.sample_of(is_known, is_real, answers, snug=snug)
    findings, directions = findings_of(
        ItemArrays(*(column[sampled] for column in items)), heard, panel
    )
    # A skill's prior has a mode on each side of 0. The fit keeps to the one that the data show.
    modes, prior = (
        directions * PRIORS["skill"].centre,
        spelled_out(PRIORS, judges, items.groups.shape[1]),
    )
    prior.centre.update(skill=modes[-1], own_skill=modes[:-1] - modes[-1])
    scale = scale_of(items, bounds)
    standards = columns.standards_of(items, scale.knots[KNOTS // 2], slots)
    if np.any(answers.is_used & (is_known[answers.left] != is_known[answers.right])):
        # Comparisons across the two pools measure their shift, so the features need not guess it.
        standards = standards._replace(drift=0.0)
    return Survey(
        np.int32(sum(1 << status for status in findings)),
        is_valid,
        scale,
        standards,
        panel,
        prior,
        columns.members_of(items.groups),
        sampled,
        pairs.graph_of(heard, panel),
        heard.outcomes,
    )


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

"""All that the optimiser needs, prepared once from the observations."""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._models.calibrated.fit import parameters
from rankrefine_jax._models.calibrated.fit.answers import (
    Answers,
    Panel,
    Tally,
    first_skill,
    reference_effects,
)
from rankrefine_jax._models.calibrated.fit.labels import (
    Labelled,
    Ranks,
    fit_scale,
    place_references,
)
from rankrefine_jax._models.calibrated.fit.observations import Observations, Staged, cleaned
from rankrefine_jax._models.calibrated.fit.parameters import Setting
from rankrefine_jax._models.calibrated.fit.sides import examine_sides
from rankrefine_jax._models.calibrated.fit.start import first_regressor, label_spread
from rankrefine_jax._models.calibrated.scale import Scale

_ENOUGH_PAIRS = 100


class Support(NamedTuple):
    """How much the fit has to go on."""

    is_valid: bool
    n_references: float
    n_pairs: float
    n_answers: Staged  # of each judge
    sides_are_confounded: bool


class Arrangement(NamedTuple):
    scale: Scale
    labelled: Labelled
    prediction: Staged  # (items,), finite
    standing: Staged
    std: Staged
    answers: Tally | Panel
    reference_effects: Staged
    setting: Setting
    start: Staged
    prior_scales: Staged
    support: Support


def arrange(seen: Observations, n_judges: int, *, fixed_shapes: bool) -> Arrangement:
    """With `fixed_shapes`, as `jit` needs, the shapes depend only on those of the observations."""
    seen, is_valid = cleaned(seen, n_judges)
    n, n_entries = len(seen.ref_values), 1 if n_judges == 1 else n_judges + 1
    ranks, spread = Ranks.of(seen.ref_values), label_spread(seen)
    scale = fit_scale(ranks, spread)
    labelled = place_references(seen.ref_values, seen.ref_prediction, scale, spread)
    regressor = first_regressor(seen, spread)
    standing = np.nan_to_num(np.interp(seen.prediction, regressor.predictions, regressor.standings))
    answers = Answers.of(seen, labelled.position)
    answers = answers if fixed_shapes else answers.compacted()
    sides = examine_sides(seen, n_judges)
    n_pairs, n_predicted = answers.weight[answers.item < n].sum() / 2, labelled.is_predicted.sum()
    independent = _independent_references(labelled.position, seen)
    met = np.bincount(answers.reference, answers.weight * (answers.item >= n), n)
    opponents = (met.sum() ** 2 + 1) / (met @ met + 1) * independent / (ranks.last + 1)
    shift_scale = max(0.9 / np.sqrt(independent), 0.1 if n_predicted else 0.4)
    return Arrangement(
        scale,
        labelled,
        np.where(np.isnan(seen.prediction), regressor.pivot, seen.prediction),
        standing,
        seen.std,
        (Tally if n_judges == 1 else Panel).of(answers, len(seen.prediction)),
        reference_effects(answers, standing, n) * (n_pairs < _ENOUGH_PAIRS),
        Setting(
            regressor, spread, independent, opponents, float(n_predicted), sides.matter[:n_entries]
        ),
        parameters.first_parameters(first_skill(answers, n_entries)),
        parameters.prior_scales(n_entries, shift_scale),
        Support(
            is_valid,
            ranks.last + 1.0,
            n_pairs,
            np.bincount(seen.judges, seen.weights, n_judges),
            sides.are_confounded,
        ),
    )


def _independent_references(position: np.ndarray, seen: Observations) -> float:
    """Their number over the design effect, since the members of a group resemble each other."""
    is_known = ~np.isnan(seen.ref_values)
    _, group, sizes = np.unique(seen.groups[is_known], return_inverse=True, return_counts=True)
    count, centred = sizes.sum(), position[is_known] - position[is_known].mean()
    mates = sizes @ (sizes - 1)
    if len(sizes) < 2 or not mates:
        return float(count)
    totals, squares = np.bincount(group, centred), centred @ centred
    resemblance = (totals @ totals - squares) / mates / (squares / count or 1)
    return float(count / (1 + mates / count * np.clip(resemblance, 0.1, 1)))

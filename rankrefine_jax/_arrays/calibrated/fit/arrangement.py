"""All that the optimiser needs, prepared once from the observations."""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._arrays.calibrated.fit import parameters
from rankrefine_jax._arrays.calibrated.fit.answers import (
    Answers,
    Panel,
    Tally,
    first_skill,
    reference_effects,
)
from rankrefine_jax._arrays.calibrated.fit.labels import (
    Labelled,
    Ranks,
    fit_scale,
    place_references,
)
from rankrefine_jax._arrays.calibrated.fit.observations import Observations, cleaned
from rankrefine_jax._arrays.calibrated.fit.parameters import Setting
from rankrefine_jax._arrays.calibrated.fit.sides import examine_sides
from rankrefine_jax._arrays.calibrated.fit.start import first_regressor, label_spread
from rankrefine_jax._arrays.calibrated.scale import Scale

_ENOUGH_PAIRS = 100


class Support(NamedTuple):
    """How much the fit has to go on."""

    is_valid: bool
    n_pairs: float
    n_answers: float
    sides_are_confounded: bool


class Arrangement(NamedTuple):
    """Its shapes depend only on those of the observations."""

    scale: Scale
    labelled: Labelled
    prediction: np.ndarray  # (items,), finite
    standing: np.ndarray
    std: np.ndarray
    answers: Tally | Panel
    reference_effects: np.ndarray
    setting: Setting
    start: np.ndarray
    prior_scales: np.ndarray
    support: Support


def arrange(seen: Observations, n_judges: int) -> Arrangement:
    seen, is_valid = cleaned(seen, n_judges)
    n, n_entries = len(seen.ref_values), 1 if n_judges == 1 else n_judges + 1
    ranks, spread = Ranks.of(seen.ref_values), label_spread(seen)
    scale = fit_scale(ranks, spread)
    labelled = place_references(seen.ref_values, seen.ref_prediction, scale, spread)
    regressor = first_regressor(seen, spread)
    standing = np.nan_to_num(np.interp(seen.prediction, regressor.predictions, regressor.standings))
    answers = Answers.of(seen, labelled.position)
    sides = examine_sides(seen, n_judges)
    n_pairs, n_predicted = answers.weight[answers.item < n].sum() / 2, labelled.is_predicted.sum()
    return Arrangement(
        scale,
        labelled,
        np.nan_to_num(seen.prediction, nan=regressor.pivot),
        standing,
        seen.std,
        (Tally if n_judges == 1 else Panel).of(answers, len(seen.prediction)),
        reference_effects(answers, standing, n) * (n_pairs < _ENOUGH_PAIRS),
        Setting(regressor, ranks.last + 1.0, float(n_predicted), sides.matter[:n_entries]),
        parameters.first_parameters(first_skill(answers, n_entries)),
        parameters.prior_scales(n_entries, is_anchored=n_predicted > 0),
        Support(is_valid, n_pairs, seen.weights.sum(), sides.are_confounded),
    )

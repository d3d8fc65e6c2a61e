"""What the paper's variants need before they can refine: a temperature and a std."""

from typing import NamedTuple

import jax
import numpy as np

from rankrefine_jax._data.messages import InputError, counted, logger, option, warn
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.paper.gating import gate
from rankrefine_jax._models.paper.temperature import fit_temperature
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.options import Options

# The labels' own order is fitted on all the pairs of at most this many references.
_MOST_ORDERED_REFERENCES = 512

# The options are checked already, and one compilation is quicker than the gate's own checks.
_gate = jax.jit(gate)


class FittedTemperature(NamedTuple):
    temperature: float
    accuracy: float
    status: Status


def choose_std(study: Study, options: Options) -> np.ndarray:
    """The regressor's standard deviation for each query."""
    if options.std is not None:
        logger.info(
            "std: %.4g for every query, as given%s.",
            options.std,
            "" if study.std is None else ", in place of the column 'std'",
        )
        return np.full(study.n_queries, float(options.std))
    if study.std is not None:
        return study.std
    if study.reference_prediction is not None:
        std = _root_mean_square(study.reference_prediction - study.reference_value)
        if std > 0:
            logger.info("std: %.4g, the root mean square error on the references.", std)
            return np.full(study.n_queries, std)
    raise InputError(
        "The regressor's uncertainty is unknown. Add a column 'std' to the predictions, or a "
        "column 'prediction' with out-of-sample predictions to the references, "
        f"or give one number as {option('std')}."
    )


def choose_temperature(study: Study, options: Options) -> float:
    """The temperature of the method in `options`. The judge's faults are issued as warnings."""
    judge = measure_judge(study)
    if options.method not in ("temp", "gated") or not len(study.comparisons):
        return 1.0
    if options.method == "gated" and options.accuracy is None and judge.status == Status.NO_PAIRS:
        raise InputError(
            "The method 'gated' needs the judge's accuracy, and no comparison of two references "
            "with different values measures it. Put pairs of references to the judge, "
            f"or give {option('accuracy')}."
        )
    temperature = _calibrated_temperature(study, options, judge)
    if options.method == "temp":
        return temperature

    accuracy = judge.accuracy if options.accuracy is None else float(options.accuracy)
    unit, gamma = float(options.unit or 1.0), float(options.gamma or 2.0)
    # The gate is linear in its two temperatures, so they can be scaled into float32's range.
    scale = temperature**0.5 * unit**0.5
    gated = scale * float(_gate(temperature / scale, accuracy, gamma=gamma, unit=unit / scale))
    logger.info("Gated temperature: %.4g, at accuracy %.3f.", gated, accuracy)
    return gated


def measure_judge(study: Study) -> FittedTemperature:
    """Fit the judge on the reference pairs, and warn if it is useless or reversed."""
    values, pairs = study.reference_value, study.pairs
    fit = _fit(values[pairs.left] - values[pairs.right], pairs.outcome)
    if fit.status != Status.NO_PAIRS:
        logger.info(
            "Judge: accuracy %.3f on %s.", fit.accuracy, counted(len(pairs), "reference pair")
        )
    if fit.status in (Status.USELESS_JUDGE, Status.REVERSED_JUDGE):
        warn(fit.status.message)
    return fit


def _calibrated_temperature(study: Study, options: Options, judge: FittedTemperature) -> float:
    if options.temperature is not None:
        logger.info("Temperature: %.4g, as given.", options.temperature)
        return float(options.temperature)
    measured = judge.status != Status.NO_PAIRS
    if not measured and options.temperature_from == "judge":
        raise InputError(f"The temperature cannot be fitted to the judge. {judge.status.message}")
    if not measured and options.accuracy is None:
        warn(f"{judge.status.message} Until then, the judge is trusted as if it made no errors.")
    if measured and options.temperature_from != "labels":
        if judge.status == Status.FAULTLESS_JUDGE:
            warn(judge.status.message)
        logger.info("Temperature: %.4g, fitted to the judge's answers.", judge.temperature)
        return judge.temperature

    labels = _fit_labels(study.reference_value)
    if labels.status == Status.NO_PAIRS:
        raise InputError(
            "The temperature cannot be fitted, since the references all have one value. "
            f"Add references, or give {option('temperature')}."
        )
    logger.info("Temperature: %.4g, fitted to the order of the labels.", labels.temperature)
    return labels.temperature


def _fit_labels(values: np.ndarray) -> FittedTemperature:
    total, kept = len(values), min(len(values), _MOST_ORDERED_REFERENCES)
    spaced = np.sort(values)[np.linspace(0, total - 1, kept).round().astype(int)]
    lower, upper = np.triu_indices(kept, 1)
    weight = total * (total - 1) / max(kept * (kept - 1), 1)
    return _fit(spaced[upper] - spaced[lower], np.ones(len(lower)), weight)


def _fit(gaps: np.ndarray, outcomes: np.ndarray, weight: float = 1.0) -> FittedTemperature:
    """`fit_temperature` on gaps that were taken in float64, padded to one of a few lengths."""
    if not gaps.any():
        return FittedTemperature(1.0, 0.5, Status.NO_PAIRS)
    scale = _root_mean_square(gaps)
    length = 2048
    while length < len(gaps):
        length *= 4
    padding = (0, length - len(gaps))
    fit = fit_temperature(
        np.pad(gaps / scale, padding),
        np.zeros(length),
        np.pad(outcomes.astype(float), padding, constant_values=np.nan),
        weights=np.full(length, weight),
    )
    status = Status(int(fit.status))
    if status.is_error:
        raise InputError(
            f"The temperature could not be fitted. {status.message} "
            f"Or give {option('temperature')}."
        )
    return FittedTemperature(scale * float(fit.temperature), float(fit.accuracy), status)


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.hypot.reduce(np.abs(values)) / np.sqrt(len(values)))

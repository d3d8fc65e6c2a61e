"""A study's calibration, with the units and the names that tie it to the user's tables."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.study import Grouping, Study
from rankrefine_jax._models.calibrated import whole
from rankrefine_jax._models.calibrated.arguments import MAX_GROUPINGS, MAX_SCORES, Arrays
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.studies import as_bounds, study_arrays
from rankrefine_jax._models.calibrated.version1 import FirstModel
from rankrefine_jax._numerics.status import Status


@dataclass(frozen=True)
class Units:
    """Numbers enter the model as `(x - origin) / unit`, so that float32 keeps the right digits."""

    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Units":
        """The model keeps positive labels positive, so the origin neither makes nor hides them."""
        numbers = numbers[np.isfinite(numbers)]
        if not numbers.any():
            return cls()
        middle = float(np.quantile(numbers, 0.5, method="lower"))
        away = np.abs(numbers - middle)
        spread = float(np.median(away[away > 0])) if away.any() else abs(middle)
        is_near_zero = numbers.min() >= 0 and middle <= 256 * spread
        return cls(0.0 if is_near_zero else middle + spread, spread)

    def scaled(self, numbers: Any) -> Any:
        return (numbers - self.origin) / self.unit

    def restored(self, scaled: Any) -> Any:
        return self.origin + self.unit * np.asarray(scaled, float)


@dataclass(frozen=True)
class Fit:
    calibration: Any = None  # a `Calibration`, but for the moment before it is fitted
    labels: Units = field(default_factory=Units)
    judges: tuple[str, ...] = ()  # their names, in the model's order
    scores: dict[str, Units] = field(default_factory=dict)
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)  # those with references

    @property
    def is_version_1(self) -> bool:
        return isinstance(self.calibration.model, FirstModel)

    def found(self, status: Status) -> bool:
        return bool(int(self.calibration.findings) >> status & 1)

    def judge_codes(self, study: Study) -> np.ndarray:
        """The model's number for each of the study's judges, or -1 for one that it never met."""
        known = {name: code for code, name in enumerate(self.judges)}
        return np.array([known.get(name, -1) for name in study.judges], np.int32)

    def arrays(self, study: Study) -> Arrays:
        """The study as the model takes it."""
        links, scaled = study.links, self.labels.scaled
        items = {
            "values": scaled(study.of_items(None, study.reference_value)),
            "censored": np.nan_to_num(study.of_items(None, study.reference_censored)),
            "prediction": scaled(study.of_items(study.prediction, study.reference_prediction)),
            "std": study.of_items(study.std, study.reference_std) / self.labels.unit,
        }
        if self.scores:
            gaps = study.of_items(None, None)
            columns = [x.scaled(study.scores.get(name, gaps)) for name, x in self.scores.items()]
            items["scores"] = np.column_stack(columns)
        if self.groups:
            nowhere = Grouping(np.full(len(items["values"]), -1), ())
            items["groups"] = np.column_stack(
                [_codes(study.groups.get(name, nowhere), x) for name, x in self.groups.items()]
            )
        answers = {"left": links.left, "right": links.right, "weights": links.weight}
        answers |= {"outcomes": links.outcome, "judges": self.judge_codes(study)[links.judge]}
        return study_arrays(items, answers, self.calibration)


def blank_fit(study: Study) -> Fit:
    """The units and the names, for a calibration that is yet to be fitted."""
    for kind, columns, limit in (
        ("scores", study.scores, MAX_SCORES),
        ("groupings", study.groups, MAX_GROUPINGS),
    ):
        if len(columns) > limit:
            raise InputError(f"There are {len(columns)} {kind}, and the limit is {limit}.")
    measured = {
        name: tuple(names[code] for code in np.unique(codes[study.n_queries :]))
        for name, (codes, names) in study.groups.items()
    }
    return Fit(
        None,
        Units.of(np.append(study.reference_value, study.prediction)),
        study.judges,
        {name: Units.of(study.scores[name]) for name in sorted(study.scores)},
        # The model gives every group of the first grouping an effect, however many they are.
        dict(sorted(measured.items(), key=lambda entry: (-len(entry[1]), entry[0]))),
    )


def fit_study(study: Study) -> Fit:
    fit = blank_fit(study)
    return fit_arrays(fit, fit.arrays(study), study.bounds)


def fit_arrays(fit: Fit, arrays: Arrays, bounds: tuple[float | None, float | None]) -> Fit:
    low, high = (None if end is None else fit.labels.scaled(end) for end in bounds)
    ends = as_bounds((low, high)).astype(arrays.items.values.dtype)
    calibration: Calibration = jax.device_get(whole.fit_arrays(arrays, ends, then_solve=True)[0])
    if Status(int(calibration.status)).is_error:
        raise InputError(
            "The calibration failed. Check that the predictions and the references' values are in "
            "the same unit, or choose another method."
        )
    return replace(fit, calibration=calibration)


def _codes(grouping: Grouping, measured: tuple[str, ...]) -> np.ndarray:
    """The fit's number for each item's group. New groups are numbered after its own."""
    known = {name: code for code, name in enumerate(measured)}
    codes = [known.get(name, len(known) + new) for new, name in enumerate(grouping.names)]
    return np.array([*codes, -1], np.int32)[grouping.codes]

"""A study's calibration, with the units and the names that tie it to the user's tables."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import numpy as np

from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.rankings import implied_pairs
from rankrefine_jax._data.study import Content, Grouping, Study
from rankrefine_jax._models.calibrated import programs
from rankrefine_jax._models.calibrated.arguments import MAX_GROUPINGS, MAX_SCORES, level_counts
from rankrefine_jax._models.calibrated.arrangement import sample
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.model.tables import Tables
from rankrefine_jax._models.calibrated.studies import as_bounds, study_tables
from rankrefine_jax._numerics.status import Status

_ENOUGH_FOR_UNITS = 4096  # items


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
    knows_label_error: bool = False  # it was fitted on repeats; if not, a batch's own must show it
    content: Content = field(default_factory=Content)
    features: tuple[Units, ...] = ()  # of each number in the block of that name
    references: frozenset[int] = frozenset()  # the checksums of those that it learned from
    is_reused: bool = False  # the user gave it, so the study may be another than its own

    # If the model takes only one query and its references at a time, what to call it in an error.
    limitation: ClassVar[str | None] = None
    # A judge's fitted habits hold only for pairs that are taken from lists in the same way.
    pairing = staticmethod(implied_pairs)

    def found(self, status: Status) -> bool:
        return bool(int(self.calibration.findings) >> status & 1)

    def has_seen(self, study: Study) -> np.ndarray:
        """Whether it learned from each of the study's references."""
        return np.array([x in self.references for x in _checksums(study)], bool)

    def judge_codes(self, study: Study) -> np.ndarray:
        """The model's number for each of the study's judges, or -1 for one that it never met."""
        known = {name: code for code, name in enumerate(self.judges)}
        return np.array([known.get(name, -1) for name in study.judges], np.int32)

    def tables(self, study: Study) -> Tables:
        """The study as the model takes it."""
        links, scaled = study.links, self.labels.scaled
        items: dict[str, Any] = {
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
        items["features"] = self.blocks(study)
        answers = {"left": links.left, "right": links.right, "weights": links.weight}
        answers |= {"outcomes": links.outcome, "judges": self.judge_codes(study)[links.judge]}
        tables = study_tables(items, answers, self.calibration)
        if (rows := study.measurements) is None:
            return tables
        std = rows.std if self.knows_label_error else rows.filled_std
        parts = scaled(rows.value), rows.censored, std / self.labels.unit
        labels = sample.padded_labels(
            study.n_queries + rows.reference,
            *(part.astype(tables.labels.value.dtype) for part in parts),
            size=sample.room_for(labels=len(rows)),
        )
        return tables._replace(labels=labels)

    def blocks(self, study: Study) -> dict[str, np.ndarray]:
        """The study's features, with gaps for the calibration's blocks that it lacks."""
        blocks, n = dict(study.features), study.n_queries + study.n_references
        if "features" in blocks:
            origins, units = np.array([(x.origin, x.unit) for x in self.features]).T
            blocks["features"] = np.clip((blocks["features"] - origins) / units, -1e30, 1e30)
        for name, kernel in (
            self.calibration.model.kernels.items() if blocks and self.calibration else ()
        ):
            is_bits, shape = kernel.landmarks.dtype == bool, (n, len(kernel.centre))
            blocks.setdefault(name, np.broadcast_to(False if is_bits else np.nan, shape))
        return blocks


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
    # The model knows labels of 0 and 1 for fails and passes, so those keep their unit.
    is_binary = np.isin(study.reference_value, (0, 1)).all() and not np.any(
        abs(study.prediction) > 1
    )
    return Fit(
        None,
        Units() if is_binary else Units.of(np.append(study.reference_value, study.prediction)),
        study.judges,
        {name: Units.of(study.scores[name]) for name in sorted(study.scores)},
        # The model takes the scores' means in the first grouping, which is best the finest.
        dict(sorted(measured.items(), key=lambda entry: (-len(entry[1]), entry[0]))),
        bool(study.measurements and np.isnan(study.measurements.std).any()),
        study.content,
        tuple(
            Units.of(x[:: 1 + len(x) // _ENOUGH_FOR_UNITS])
            for x in study.features.get("features", np.zeros((0, 0))).T
        ),
        frozenset(_checksums(study)),
    )


def fit_study(study: Study) -> Fit:
    fit = blank_fit(study)
    return fit_tables(fit, fit.tables(study), study.bounds)


def fit_tables(fit: Fit, tables: Tables, bounds: tuple[float | None, float | None]) -> Fit:
    low, high = (None if end is None else fit.labels.scaled(end) for end in bounds)
    ends = as_bounds((low, high)).astype(tables.labels.value.dtype)
    try:
        level_counts(tables)
    except ValueError as error:
        raise InputError(str(error)) from None
    calibration: Calibration = jax.device_get(programs.fit(tables, ends, then_solve=True)[0])
    if Status(int(calibration.status)).is_error:
        raise InputError(
            "The calibration failed. Check that the predictions and the references' values are in "
            "the same unit, or choose another method."
        )
    return replace(fit, calibration=calibration)


def _checksums(study: Study) -> list[int]:
    ids = range(study.n_references) if study.reference_ids is None else study.reference_ids
    rows = zip(ids, study.reference_value, strict=True)
    return [zlib.crc32(f"{name} {value:.6g}".encode()) for name, value in rows]


def _codes(grouping: Grouping, measured: tuple[str, ...]) -> np.ndarray:
    """The fit's number for each item's group. New groups are numbered after its own."""
    known = {name: code for code, name in enumerate(measured)}
    codes = [known.get(name, len(known) + new) for new, name in enumerate(grouping.names)]
    return np.array([*codes, -1], np.int32)[grouping.codes]

"""What is drawn: a study under a method, whose calibration is fitted at most once."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import narwhals as nw
import numpy as np
import polars as pl

from rankrefine_jax._data.frames import Frame, cell_text, from_frames, table_of
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import DataWarning, InputError, logger
from rankrefine_jax._data.study import Study
from rankrefine_jax._data.table import Table
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.method import choose_fit
from rankrefine_jax._workflows.evaluating import matched
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.settings import choose_temperature


@dataclass(frozen=True)
class Subject:
    study: Study
    options: Options

    @classmethod
    def from_frames(
        cls, predictions: Frame, references: Frame, comparisons: Frame, options: dict[str, Any]
    ) -> tuple[Self, Inputs]:
        checked, inputs = Options(**options), from_frames(predictions, references, comparisons)
        return cls(study_of(inputs, checked), checked), inputs

    @property
    def is_calibrated(self) -> bool:
        return self.options.method == "calibrated"

    @cached_property
    def fit(self) -> Fit:
        return choose_fit(self.study, self.options.calibration)

    @cached_property
    def temperature(self) -> float:
        return choose_temperature(self.study, self.options)

    @property
    def fitted_options(self) -> Options:
        """The options, with the fit as their calibration."""
        return (
            replace(self.options, calibration=self.fit, bounds=None)
            if self.is_calibrated
            else self.options
        )


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the notes and warnings of work that is repeated, or done on part of the data."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            yield
    finally:
        logger.disabled = was_disabled


def as_truth(truth: Any, ids: Table | None, count: int) -> np.ndarray:
    """One value for each row. Whatever has ids of its own is matched by them."""
    series = nw.from_native(truth, series_only=True, pass_through=True)
    index = nw.maybe_get_index(series) if isinstance(series, nw.Series) else None
    # An index of 0, 1, 2 and so on is only pandas' default, unless it is named.
    if ids and index is not None and (index.name or not np.array_equal(index, np.arange(count))):
        labels = pl.Series(map(cell_text, index), dtype=pl.String)
        truth = pl.DataFrame({"id": labels, "value": np.asarray(truth, float)})
    if ids and hasattr(truth, "columns"):
        truth = matched(ids, table_of(truth, "truth"))
    values = np.asarray(truth, float)
    if values.shape != (count,):
        raise InputError(
            f"truth has shape {values.shape}. Give one value for each of the {count:,} queries, "
            "in the order of their rows, with NaN where it is unknown."
        )
    if not np.isfinite(values).any():
        raise InputError(
            "truth holds no known value for any of these ids. Check its ids or its index."
        )
    return values

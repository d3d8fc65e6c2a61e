"""What is drawn: a study under a method, whose calibration is fitted at most once."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rankrefine_jax._data.frames import Frame, from_frames
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import DataWarning, InputError, logger
from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.method import choose_fit, with_std
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns
from rankrefine_jax._workflows.paper.settings import choose_temperature
from rankrefine_jax._workflows.refining import refine_study
from rankrefine_jax._workflows.scores import study_of


@dataclass(frozen=True)
class Subject:
    study: Study
    options: Options

    @classmethod
    def of(cls, study: Study, options: Options) -> Self:
        is_calibrated = options.method == "calibrated"
        return cls(with_std(study, options.std) if is_calibrated else study, options)

    @classmethod
    def from_frames(
        cls, predictions: Frame, references: Frame, comparisons: Frame, options: dict[str, Any]
    ) -> tuple[Self, Inputs]:
        checked, inputs = Options(**options), from_frames(predictions, references, comparisons)
        return cls.of(study_of(inputs, checked.score), checked), inputs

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
        return replace(self.options, calibration=self.fit) if self.is_calibrated else self.options

    def refine(self) -> Columns:
        """The result of `refine_study`, under the fit that the figures show."""
        return refine_study(
            self.study, self.fitted_options if self.study.n_queries else self.options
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


def as_truth(truth: ArrayLike, count: int) -> np.ndarray:
    values = np.asarray(truth, float)
    if values.shape != (count,):
        raise InputError(
            f"truth has shape {values.shape}. Give one value for each of the {count:,} queries, "
            "in the order of their rows, with NaN where it is unknown."
        )
    if not np.isfinite(values).any():
        raise InputError("truth holds no known value. Leave it out.")
    return values

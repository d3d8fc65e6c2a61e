"""How often the intervals hold the truth, at every level."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from scipy.stats import binom

from rankrefine_jax._data.frames import Frame
from rankrefine_jax._data.messages import InputError, counted
from rankrefine_jax._data.study import Study
from rankrefine_jax._plots import canvas
from rankrefine_jax._plots.canvas import Axes
from rankrefine_jax._plots.subject import Subject, as_truth, quietly
from rankrefine_jax._workflows.calibrated import held_out
from rankrefine_jax._workflows.calibrated.solution import solve
from rankrefine_jax._workflows.calibrated.trials import Trial
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.settings import choose_std
from rankrefine_jax._workflows.refining import refine_study

_LEVELS = np.append(np.arange(1, 20) / 20, 0.99)
_ENDS = np.append(1 - _LEVELS, 1 + _LEVELS) / 2  # the lower ends, and then the upper ones


def coverage(
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None,
    *,
    truth: ArrayLike | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw how often the central intervals hold the true value, against their level.

    Honest intervals follow the diagonal, and those below it are too narrow.

    Args:
        predictions, references, comparisons: the tables of `refine_table`.
        truth: the queries' true values, as for `before_after`.
            Without it the references stand in: a fifth at a time is held out, and
            refined by the method as fitted on the rest, even if a `calibration` is given.
        ax: the axes to draw on. By default, those of a new figure.
        **options: those of `refine_table`. The method `"projection"` has no intervals.
    """
    subject, inputs = Subject.from_frames(predictions, references, comparisons, options)
    if truth is not None:
        truth = as_truth(truth, inputs.predictions, subject.study.n_queries)[inputs.query_rows]
    return draw(subject, truth, ax)


def draw(subject: Subject, truth: np.ndarray | None, ax: Axes | None) -> Axes:
    canvas.require_matplotlib()
    study, options = subject.study, subject.options
    if options.method == "projection":
        raise InputError("The method 'projection' has no intervals.")
    if truth is None:
        truth, noun = study.reference_value, "held-out reference"
        with quietly():
            before, after = _held_out(subject)
    else:
        noun, before = "query", _regressor(study, options)
        after = (
            solve(subject.fit, study).quantiles(_ENDS)[: study.n_queries]
            if subject.is_calibrated
            else _normal(study, options)
        )
    known = np.isfinite(truth)
    count = int(known.sum())

    def held(ends: np.ndarray) -> np.ndarray:
        lower, upper = np.split(ends[known], 2, axis=1)
        return np.mean((lower <= truth[known, None]) & (truth[known, None] <= upper), axis=0)

    ax = canvas.axes(ax)
    levels = np.linspace(0, 1, 101)
    band = np.array(binom.interval(0.95, count, levels)) / count
    label = "Honest, within chance (95%)"
    ax.fill_between(levels, *band, color=canvas.GUIDE, alpha=0.15, lw=0, label=label)
    ax.plot([0, 1], [0, 1], color=canvas.GUIDE, lw=1, ls=":")
    if np.isfinite(before).all():
        ax.plot(_LEVELS, held(before), color=canvas.REGRESSOR, label="Regressor")
    label = f"Refined ({options.method})"
    ax.plot(_LEVELS, held(after), "o-", ms=3, lw=2, color=canvas.REFINED, label=label)
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    title = f"Coverage on {counted(count, noun)}"
    return canvas.finish(ax, title, "Level of the interval", "Share held", loc="upper left")


def _held_out(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each reference's intervals, from the regressor and from the method."""
    study, options = subject.study, subject.options
    if (
        study.n_references < held_out.FEWEST_REFERENCES
        or study.reference_prediction is None
        or (len(study.comparisons) and not len(study.pairs))
    ):
        raise InputError(
            "Without the queries' true values, measuring coverage takes at least "
            f"{held_out.FEWEST_REFERENCES} references, with predictions, and comparisons "
            "between them."
        )
    before, after = np.empty((2, study.n_references, len(_ENDS)))
    for rows in held_out.fold_rows(study):
        part = held_out.as_queries(study, rows)
        before[rows] = _regressor(part, options)
        if not subject.is_calibrated:
            after[rows] = _normal(part, options)
    if subject.is_calibrated:
        trial, hears = Trial.of(study), held_out.as_queries_hear(study)
        after = held_out.quantiles(trial, _ENDS, hears, held_out.together(trial))
    return before, after


def _regressor(study: Study, options: Options) -> np.ndarray:
    """The ends of the regressor's own intervals, or NaN if nothing gives it a std."""
    try:
        with quietly():
            std = choose_std(study, options)
    except InputError:
        std = np.full(study.n_queries, np.nan)
    return study.prediction[:, None] + np.outer(std, ndtri(_ENDS))


def _normal(study: Study, options: Options) -> np.ndarray:
    result = refine_study(study, options)
    return result["refined"][:, None] + np.outer(result["refined_std"], ndtri(_ENDS))

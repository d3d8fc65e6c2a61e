"""The judge's accuracy against the gap, as measured and as the method models it."""

from typing import Any

import numpy as np
from scipy.special import expit

from rankrefine_jax._data.frames import Frame
from rankrefine_jax._data.messages import InputError, counted
from rankrefine_jax._plots import canvas
from rankrefine_jax._plots.canvas import Axes
from rankrefine_jax._plots.subject import Subject
from rankrefine_jax._workflows.calibrated.accuracy import pair_weights
from rankrefine_jax._workflows.calibrated.solution import left_wins

_MOST_BINS, _FEWEST_IN_BIN, _MOST_MODELLED = 10, 15, 8192
_Z_95 = 1.96


def judge(
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw how often the judge orders two references correctly, against the gap between them.

    The points are bins of about as many pairs each, and the line is what the method expects of
    the judge. Several judges are pooled, and pairs of equal value are left out.

    Args:
        predictions, references, comparisons: the tables of `refine_table`.
        ax: the axes to draw on. By default, those of a new figure.
        **options: those of `refine_table`.
    """
    return draw(Subject.from_frames(predictions, references, comparisons, options)[0], ax)


def draw(subject: Subject, ax: Axes | None) -> Axes:
    canvas.require_matplotlib()
    study, pairs = subject.study, subject.study.pairs
    signed = study.reference_value[pairs.left] - study.reference_value[pairs.right]
    rows = np.flatnonzero(signed)
    if not len(rows):
        raise InputError(
            "No comparison of two references with different values measures the judge. "
            "Put pairs of references to it."
        )
    weights, gaps = pair_weights(pairs, rows), np.abs(signed[rows])
    right = np.where(signed > 0, pairs.outcome, 1 - pairs.outcome)[rows]
    curve = _fitted_curve(subject, rows, signed)

    n_bins = int(np.clip(weights.sum() // _FEWEST_IN_BIN, 1, _MOST_BINS))
    edges = np.quantile(gaps, np.arange(1, n_bins) / n_bins)
    bins = np.unique(np.searchsorted(edges, gaps), return_inverse=True)[1]
    size = np.bincount(bins, weights)
    gap, accuracy = (np.bincount(bins, weights * x) / size for x in (gaps, right))
    pull = _Z_95**2 / size  # Wilson's interval
    centre = (accuracy + pull / 2) / (1 + pull)
    half = np.sqrt(pull * (accuracy * (1 - accuracy)).clip(0) + pull**2 / 4) / (1 + pull)
    bars = np.abs([accuracy - (centre - half), centre + half - accuracy])

    ax = canvas.axes(ax)
    ax.axhline(0.5, color=canvas.GUIDE, lw=1, ls=":", label="A coin")
    if curve:
        ax.plot(*curve[:2], color=canvas.REFINED, lw=2, label=curve[2])
    label = "Measured, with 95% interval"
    ax.errorbar(gap, accuracy, bars, fmt="o", ms=5, lw=1, color=canvas.RANKING, label=label)
    ax.set(xlim=(0, 1.1 * gap.max()), ylim=(min(0.35, (centre - half).min() - 0.03), 1.02))
    overall = np.average(right, weights=weights)
    title = f"The judge is right on {overall:.0%} of {counted(len(rows), 'reference pair')}"
    return canvas.finish(ax, title, "Gap between the two values", "Accuracy")


def _fitted_curve(
    subject: Subject, rows: np.ndarray, signed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str] | None:
    method = subject.options.method
    if not subject.is_calibrated:
        if method == "projection" or not len(subject.study.comparisons):
            return None
        gaps, temperature = np.linspace(0, np.abs(signed).max(), 400), subject.temperature
        return gaps, expit(gaps / temperature), f"Temperature {temperature:.3g} ({method})"

    rows = np.random.default_rng(0).permutation(rows)[:_MOST_MODELLED]
    rows = rows[np.argsort(np.abs(signed[rows]))]
    pairs, values = subject.study.pairs, subject.study.reference_value
    judges = subject.fit.judge_codes(subject.study)[pairs.judge[rows]]
    wins = left_wins(subject.fit, values[pairs.left[rows]], values[pairs.right[rows]], judges)
    right = np.where(signed[rows] > 0, wins, 1 - wins)
    # The model works on warped labels, so one gap in label units has no single accuracy:
    # average over the pairs whose gap is near it.
    ranks = (np.arange(len(rows)) + 0.5) / len(rows)
    distance = np.square((np.linspace(0, 1, 60)[:, None] - ranks) / 0.04)
    kernel = np.exp((distance.min(axis=1, keepdims=True) - distance) / 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    return kernel @ np.abs(signed[rows]), kernel @ right, "Fitted (calibrated)"

"""The page's grounds for trust: the verdict, and the held-out references behind it."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from rankrefine_jax._workflows.calibrated.held_out import FEWEST_REFERENCES
from rankrefine_jax._workflows.calibrated.report import Assessment, gain_of
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.page.formats import Axis, percent, significant

_MOST_POINTS = 300
_SURE = " (90% interval)."


class Point(NamedTuple):
    id: str
    value: float
    prediction: float | None
    median: float
    lower: float
    upper: float

    @property
    def is_held(self) -> bool:
        return self.lower <= self.value <= self.upper


class Checks(NamedTuple):
    """Of the references that were held out, but for limits and blunders."""

    tested: int
    covered: int
    is_too_narrow: bool
    rival: str
    rival_error: float
    error: float
    gain: tuple[float, float, float]  # with its 90% interval
    points: list[Point]
    axis: Axis


class Verdict(NamedTuple):
    tone: str  # good, open or bad
    finding: str
    certainty: str


def checks_of(solution: SolvedStudy, assessment: Assessment) -> Checks | None:
    study, report = solution.study, assessment.report
    if assessment.quantiles is None:
        return None
    rows = np.flatnonzero(np.isfinite(assessment.quantiles).all(axis=1))
    if len(rows) < 2:
        return None
    truth, (median, lower, upper) = study.reference_value[rows], assessment.quantiles[rows].T
    errors, covered = np.abs(median - truth), int(np.sum((lower <= truth) & (truth <= upper)))
    if report.gain is not None and report.gain_interval:
        rival, rival_error = "the regressor", report.held_out["regressor"].error
        gain = report.gain, *report.gain_interval
    else:
        guessed = np.abs(truth - np.median(truth))
        share, doubt = gain_of(guessed, errors)
        rival, rival_error = "a constant guess", guessed.mean()
        gain = share, share - doubt, min(share + doubt, 1)

    # Evenly through the order of the values, so that the ends are drawn too.
    turns = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_POINTS)).round().astype(int)
    drawn = np.argsort(truth, kind="stable")[turns]
    predicted = study.of_items(None, study.reference_prediction)[study.n_queries + rows[drawn]]
    assert study.reference_ids is not None
    points = [
        Point(study.reference_ids[rows[i]], truth[i], x, median[i], lower[i], upper[i])
        for i, x in zip(drawn, (x if np.isfinite(x) else None for x in predicted), strict=True)
    ]
    is_too_narrow = bool(bdtr(covered, len(rows), report.level) < 0.025)
    # A wild value is drawn at the edge, so that it does not squeeze all the others into a corner.
    reach = 2 * lower.min() - upper.max(), 2 * upper.max() - lower.min()
    axis = Axis.over(np.clip([truth[drawn], median[drawn], predicted], *reach))
    return Checks(
        len(rows), covered, is_too_narrow, rival, rival_error, errors.mean(), gain, points, axis
    )


def verdict_on(checks: Checks | None, *, is_reused: bool = False) -> Verdict:
    """How much better the result is than what the user had, and how sure that is."""
    if checks is None and is_reused:
        return Verdict(
            "open",
            "These values come from an earlier calibration, and their error could not be measured.",
            f"That takes at least {FEWEST_REFERENCES} references in this batch. Until "
            "then, that calibration's report holds as far as this batch resembles its items.",
        )
    if checks is None:
        return Verdict(
            "open",
            "How good these values are could not be measured.",
            f"That takes at least {FEWEST_REFERENCES} references with exact values, so treat the "
            "values as rough and their intervals as too narrow.",
        )
    tested = f"{checks.tested:,} held-out references"
    if not checks.rival_error:
        return Verdict(
            "open",
            f"The refined values miss by {significant(checks.error)} on average.",
            f"On {tested}, {checks.rival} leaves no error to improve on.",
        )
    gain, low, high = checks.gain
    finding = f"The refined values have {_change(gain)} error than {checks.rival}."
    if abs(gain) < 0.005:
        finding = f"The refined values have the same error as {checks.rival}."
    if low > 0:
        extent = f"the gain lies between {percent(low)} and {percent(high)}"
        return Verdict("good", finding, f"That is beyond chance: on {tested}, {extent}{_SURE}")
    if high < 0:
        extent = f"the loss lies between {percent(-high)} and {percent(-low)}"
        return Verdict("bad", finding, f"That is beyond chance: on {tested}, {extent}{_SURE}")
    extent = f"it could be anything from {percent(high)} less to {percent(-low)} more"
    return Verdict("open", finding, f"That may be chance: on {tested}, {extent}{_SURE}")


def _change(gain: float) -> str:
    return f"{percent(abs(gain))} {'less' if gain > 0 else 'more'}"

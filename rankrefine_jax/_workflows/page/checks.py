"""The page's grounds for trust: the verdict, and the held-out references behind it."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.held_out import FEWEST_REFERENCES
from rankrefine_jax._workflows.calibrated.report import Assessment
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.calibrated.summary import Report
from rankrefine_jax._workflows.calibrated.verdict import Gain, guess_of
from rankrefine_jax._workflows.page.formats import Axis, percent, significant

_MOST_POINTS = 300
_NOTABLE = 0.03  # as a share of the error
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
    doubtful: tuple[str, ...] = ()  # the ids of blunders


class Verdict(NamedTuple):
    tone: str  # good, open or bad
    finding: str
    certainty: str
    credit: str = ""  # where the gain came from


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
        rival, rival_error = "the predictions", report.held_out["regressor"].error
        gain = report.gain, *report.gain_interval
    else:
        rival, guesses = guess_of(study), assessment.guesses
        if guesses is None:
            rival, guesses = "a constant guess", np.full_like(truth, np.median(truth))
        guessed = np.abs(truth - guesses)
        rival_error, gain = guessed.mean(), Gain.of(guessed, errors)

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
    is_blunder = solution.posterior.status[study.n_queries :] == Status.OUTLYING_LABEL
    doubtful = tuple(study.reference_ids[np.flatnonzero(is_blunder)])
    found = rival, rival_error, errors.mean(), gain
    return Checks(len(rows), covered, is_too_narrow, *found, points, axis, doubtful)


def verdict_of(solution: SolvedStudy, checks: Checks | None, report: Report) -> Verdict:
    verdict = verdict_on(checks, is_reused=solution.fit.is_reused)
    if solution.contradictions:
        finding = "This batch contradicts the saved fit, so do not trust these estimates."
        return Verdict("bad", finding, verdict.finding if checks else "")
    credit = report.verdict if checks else ""
    if "recalibrated" in report.held_out:
        before, after = (report.held_out[name].error for name in ("regressor", "recalibrated"))
        if after < (1 - _NOTABLE) * before:
            cut = f"cuts their error by {percent(1 - after / before)}"
            credit = f"Recalibrating the predictions on the measured items {cut}. {credit}"
    return verdict._replace(credit=credit)


def verdict_on(checks: Checks | None, *, is_reused: bool = False) -> Verdict:
    """How much better the result is than what the user had, and how sure that is."""
    if checks is None and is_reused:
        return Verdict(
            "open",
            "These estimates come from a saved fit, and their error could not be measured.",
            f"That takes at least {FEWEST_REFERENCES} measured items in this batch. Until then, "
            "the saved fit's report holds as far as this batch resembles its items.",
        )
    if checks is None:
        return Verdict(
            "open",
            "How good these estimates are could not be measured.",
            f"That takes at least {FEWEST_REFERENCES} items with exact values, so treat the "
            "estimates as rough and their intervals as too narrow.",
        )
    tested = f"{checks.tested:,} measured items with their values hidden"
    if not checks.rival_error:
        return Verdict(
            "open",
            f"The estimates miss by {significant(checks.error)} on average.",
            f"On {tested}, there is no error in {checks.rival} to improve on.",
        )
    gain, low, high = checks.gain
    finding = f"The estimates have {_change(gain)} error than {checks.rival}."
    if abs(gain) < 0.005:
        finding = f"The estimates have the same error as {checks.rival}."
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

"""The page's result: the queries to pick, with what moved each."""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import counted
from rankrefine_jax._data.study import Study
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.contributions import Contributions, contributions
from rankrefine_jax._workflows.calibrated.method import bounds_hint, item_columns
from rankrefine_jax._workflows.calibrated.shortlist import shortlist
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.page.descriptions import Described, describe
from rankrefine_jax._workflows.page.formats import Axis, Digits, as_given
from rankrefine_jax._workflows.page.request import Request

_MOST_PICKS, _MOST_SCORES = 50, 6
_SWEEPS = {Status.ABOVE_REFERENCES: "high", Status.BELOW_REFERENCES: "low"}

_Part = tuple[str, str, float]  # a source, what it said, and how far that moved the query


class Step(NamedTuple):
    source: str
    given: str  # what the source said of the item
    start: float
    end: float


class Pick(NamedTuple):
    item: Described
    refined: float
    lower: float
    upper: float
    prediction: float | None
    prob_top: float
    prob_passing: float | None
    steps: list[Step]
    remark: str | None
    is_good_news: bool  # the remark
    acceptable: float | None


class Picks(NamedTuple):
    rows: list[Pick]
    start: float
    digits: Digits
    axis: Axis
    steps_axis: Axis
    hint: str | None


def picks_of(
    inputs: Inputs, solution: SolvedStudy, options: Options, request: Request
) -> Picks | None:
    study, criteria = solution.study, request.criteria
    if not len(best := shortlist(solution, options.top or 0, criteria)[:_MOST_PICKS]):
        return None
    columns = item_columns(solution, options)
    refined, lower, upper = (columns[name][best] for name in ("refined", "lower", "upper"))
    passing = columns.get("prob_above", columns.get("prob_below"))
    moved, rows = contributions(solution, best), []
    for row, item in enumerate(describe(inputs, best, request.description, pictures=True)):
        query, status = best[row], Status(columns["status"][best[row]])
        prediction, answers = study.prediction[query], int(columns["n_comparisons"][query])
        pick = Pick(
            item,
            refined[row],
            lower[row],
            upper[row],
            prediction if np.isfinite(prediction) else None,
            columns["prob_top"][query],
            None if passing is None else passing[query],
            _steps(moved.start[row], _parts(study, moved, row, query, answers), refined[row]),
            _remark(status),
            _SWEEPS.get(status) == ("low" if criteria.lower_is_better else "high"),
            None if criteria.acceptable is None else criteria.acceptable[query],
        )
        rows.append(pick)
    start, ends = moved.start[0], [step.end for pick in rows for step in pick.steps]
    return Picks(
        rows,
        start,
        Digits.of_intervals(lower, upper, study.reference_value),
        Axis.over(lower, upper, study.prediction[best], options.threshold),
        Axis.over(lower, upper, start, ends),
        bounds_hint(solution, np.append(lower, upper)),
    )


def _remark(status: Status) -> str | None:
    if end := _SWEEPS.get(status):
        return (
            f"It was judged {end}er than every measured item that it met, so the comparisons set "
            f"no limit on how {end} it is."
        )
    return None if status in (Status.OK, Status.CONTRADICTED_FIT) else status.message


def _parts(study: Study, moved: Contributions, row: int, query: int, answers: int) -> list[_Part]:
    """Of the evidence that the query has. Scores that moved it little share a step."""
    parts = []
    if np.isfinite(study.prediction[query]):
        parts.append(("Prediction", as_given(study.prediction[query]), moved.prediction[row]))
    scores = [
        (name, as_given(study.scores[name][query]), changes[row])
        for name, changes in moved.scores.items()
        if np.isfinite(study.scores[name][query])
    ]
    scores.sort(key=lambda part: -abs(part[2]))
    if len(scores) > _MOST_SCORES:
        rest = scores[_MOST_SCORES - 1 :]
        together = counted(len(rest), "other score"), "", sum(part[2] for part in rest)
        scores[_MOST_SCORES - 1 :] = [together]
    parts += scores
    if study.features:
        parts.append(("Similar items", "", moved.features[row]))
    if study.groups:
        names = [x.names[x.codes[query]] for x in study.groups.values() if x.codes[query] >= 0]
        parts.append((", ".join(study.groups), ", ".join(filter(None, names)), moved.groups[row]))
    if answers:
        parts.append((counted(answers, "comparison"), "", moved.comparisons[row]))
    return parts


def _steps(start: float, parts: list[_Part], refined: float) -> list[Step]:
    ends = start + np.cumsum([0, *(part[2] for part in parts)])
    ends[-1] = refined  # It differs only by the solver's rounding.
    return [Step(*part[:2], *ends[i : i + 2]) for i, part in enumerate(parts)]

"""The page's result: the best queries with what moved each, or the means of groups."""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import counted
from rankrefine_jax._data.study import Study
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.contributions import Contributions, contributions
from rankrefine_jax._workflows.calibrated.means import group_means
from rankrefine_jax._workflows.calibrated.method import item_columns
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.page.descriptions import Described, describe
from rankrefine_jax._workflows.page.formats import Axis, Digits, as_given

_MOST_PICKS, _MOST_GROUPS, _MOST_SCORES = 50, 40, 6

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


class Picks(NamedTuple):
    rows: list[Pick]
    start: float
    digits: Digits
    axis: Axis
    steps_axis: Axis


class Mean(NamedTuple):
    name: str
    mean: float
    lower: float
    upper: float
    measured: float | None  # the mean of the group's references alone, but for blunders
    n_items: int
    n_references: int


class Means(NamedTuple):
    rows: list[Mean]
    n_groups: int
    rivals: int  # the groups whose intervals overlap the best one's
    digits: Digits
    axis: Axis


def picks_of(
    inputs: Inputs, solution: SolvedStudy, options: Options, description: tuple[str, ...]
) -> Picks | None:
    study, columns = solution.study, item_columns(solution, options)
    known = np.flatnonzero(np.isfinite(columns["refined"][: study.n_queries]))
    if not len(known) or not options.top:
        return None
    cost = columns["refined"][known] * (1 if options.lower_is_better else -1)
    best = known[np.lexsort((-columns["prob_top"][known], cost))[: min(options.top, _MOST_PICKS)]]
    refined, lower, upper = (columns[name][best] for name in ("refined", "lower", "upper"))
    passing = columns.get("prob_above", columns.get("prob_below"))
    moved, rows = contributions(solution, best), []
    for row, item in enumerate(describe(inputs, best, description, pictures=True)):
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
            None if status == Status.OK else status.message,
        )
        rows.append(pick)
    start, ends = moved.start[0], [step.end for pick in rows for step in pick.steps]
    return Picks(
        rows,
        start,
        Digits.showing(
            np.median(upper - lower) or np.ptp(np.append(study.reference_value, refined))
        ),
        Axis.over(lower, upper, study.prediction[best]),
        Axis.over(lower, upper, start, ends),
    )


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


def means_of(solution: SolvedStudy, by: str, options: Options) -> Means:
    study, columns = solution.study, group_means(solution, by, options.level)
    cost = columns["mean"] * (1 if options.lower_is_better else -1)
    best = np.argsort(cost, kind="stable")[:_MOST_GROUPS]
    is_sound = solution.posterior.status[study.n_queries :] != Status.OUTLYING_LABEL
    codes = study.groups[by].codes[study.n_queries :][is_sound]
    sums, counts = (
        np.bincount(codes, x, len(cost)) for x in (study.reference_value[is_sound], None)
    )
    rows = []
    for group in best:
        name, mean, lower, upper, items, references = (
            columns[x][group] for x in (by, "mean", "lower", "upper", "n_items", "n_references")
        )
        measured = sums[group] / counts[group] if counts[group] else None
        rows.append(Mean(name, mean, lower, upper, measured, items, references))
    lower, upper = columns["lower"][best], columns["upper"][best]
    axis = Axis.over(lower, upper, [x.measured for x in rows if x.measured is not None])
    digits = Digits.showing(
        np.median(upper - lower) or np.append(study.reference_value, lower).std()
    )
    overlaps = (columns["lower"] <= upper[0]) & (columns["upper"] >= lower[0])
    return Means(rows, len(cost), int(overlaps.sum()) - 1, digits, axis)

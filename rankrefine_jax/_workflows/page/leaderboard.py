"""The page's result for groups: which is best, how sure that is, and each one's mean."""

from typing import Any, NamedTuple

import numpy as np

from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.means import GroupMeans
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.page.formats import Axis, Digits

_MOST_GROUPS = 40


class Board(NamedTuple):
    rows: list[dict[str, Any]]  # of the leaderboard, with `name`, `measured` and `prob_passing`
    n_groups: int
    rivals: list[str]  # the groups whose difference from the best one has 0 in its interval
    digits: Digits
    axis: Axis


def board_of(solution: SolvedStudy, by: str, options: Options) -> Board:
    study, means = solution.study, GroupMeans(solution, by)
    order, columns = means.leaderboard(options.level, options.lower_is_better)
    gaps, names = means.against(order[0], order[1:], options.level), columns.pop(by)
    rivals = names[1:][(gaps["lower"] <= 0) & (gaps["upper"] >= 0)]

    codes = study.groups[by].codes[study.n_queries :]
    is_sound = (solution.posterior.status[study.n_queries :] != Status.OUTLYING_LABEL) & (
        codes >= 0
    )
    sums, counts = (
        np.bincount(codes[is_sound], x, len(order))[order]
        for x in (study.reference_value[is_sound], None)
    )
    columns |= {"name": names, "measured": sums / np.where(counts, counts, np.nan)}
    if options.threshold is not None:
        passing = means.prob_passing(options.threshold, options.lower_is_better)
        columns["prob_passing"] = passing[order]
    shown = {name: x[:_MOST_GROUPS] for name, x in columns.items()}
    return Board(
        [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)],
        len(order),
        rivals.tolist(),
        Digits.of_intervals(shown["lower"], shown["upper"], study.reference_value),
        Axis.over(shown["lower"], shown["upper"], shown["measured"], options.threshold),
    )

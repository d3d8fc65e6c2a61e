"""What moved a query: its median under one fit, as its evidence is shown piece by piece."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rankrefine_jax._data.study import Grouping, Links, Study
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy, solve

_MOST_ORDERS, _ROWS_FOR_ORDERS = 16, 4096
_FEWEST_ROWS, _MOST_ROWS, _MOST_ANSWERS = 256, 4096, 2**15


class Contributions(NamedTuple):
    """In the labels' unit, for each query that was asked about. They add up to its median."""

    start: np.ndarray  # the median of a query of which nothing is known
    prediction: np.ndarray
    scores: dict[str, np.ndarray]
    features: np.ndarray
    groups: np.ndarray
    comparisons: np.ndarray


def contributions(solution: SolvedStudy, queries: np.ndarray) -> Contributions:
    """The prediction is shown first, then the scores and features, the groups and the answers.

    Of scores that agree, the first would take all the credit. So each gets its mean step over
    several orders, which estimates its Shapley value.
    """
    study = solution.study
    count = len(study.scores) + bool(study.features)  # The features take turns as one more score.
    turns = _turns(count, len(queries))
    # Stage 0 shows nothing, stage 1 the prediction, and each later one a further score.
    turns_of_all = np.column_stack([np.zeros(len(turns), int), turns + 1])
    is_shown = turns_of_all[:, None] < np.arange(count + 2)[:, None]
    distinct, stage = np.unique(is_shown.reshape(-1, count + 1), axis=0, return_inverse=True)
    alone = _alone(solution, queries.repeat(len(distinct)), np.tile(distinct, (len(queries), 1)))
    stages = alone.reshape(len(queries), -1)[:, stage.reshape(is_shown.shape[:2])]
    steps = np.take_along_axis(np.diff(stages), turns_of_all[None], axis=2).mean(axis=1)

    refined = np.array([solution.only(query).estimates.item() for query in queries])
    scored = stages[:, 0, -1]
    if not len(study.links):
        grouped = refined
    else:
        grouped = _in_groups(solution, queries) if study.groups else scored
    scores = dict(zip(study.scores, steps[:, 1:].T, strict=False))
    features = steps[:, 1 + len(scores) :].sum(axis=1)
    return Contributions(
        stages[:, 0, 0], steps[:, 0], scores, features, grouped - scored, refined - grouped
    )


def _turns(scores: int, queries: int) -> np.ndarray:
    """Each score's turn in each order. With its reverse, an order treats any two scores alike."""
    orders = np.clip(_ROWS_FOR_ORDERS // max(scores * queries, 1), 2, _MOST_ORDERS)
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(scores), (orders // 2, 1)), axis=1)
    return np.vstack([turns, scores - 1 - turns])


def _alone(solution: SolvedStudy, items: np.ndarray, is_shown: np.ndarray) -> np.ndarray:
    """In no group, copies of an item do not affect each other, so one solve serves many."""
    study = solution.study
    size = _shape(study)[0] - 1
    medians = []
    for start in range(0, len(items), size):
        rows = slice(start, start + size)
        copies = replace(_copies(study, items[rows], is_shown[rows]), groups={})
        medians.append(solve(solution.fit, copies).estimates[:size])
    return np.concatenate(medians)[: len(items)]


def _in_groups(solution: SolvedStudy, queries: np.ndarray) -> np.ndarray:
    """With all but the comparisons. The model reads the mean scores of its first grouping."""
    study, items = solution.study, np.unique(queries)
    if first := study.groups.get(next(iter(solution.fit.groups))):
        is_fellow = np.isin(first.codes, first.codes[queries]) & (first.codes >= 0)
        items = np.union1d(items, np.flatnonzero(is_fellow))
    copies = _copies(study, items, np.full((len(items), len(study.scores) + 2), True))
    return solve(solution.fit, copies).estimates[np.searchsorted(items, queries)]


def _shape(study: Study) -> tuple[int, int]:
    """The items and answers to solve at once: a small study's own, which are compiled already."""
    items, answers = study.n_queries + study.n_references, len(study.links)
    if items > _MOST_ROWS or answers > _MOST_ANSWERS:
        return _MOST_ROWS, 0
    return max(items, _FEWEST_ROWS), answers


def _copies(study: Study, items: np.ndarray, is_shown: np.ndarray) -> Study:
    """These items as uncompared queries, with the prediction, scores and features that are shown.

    Blank queries, a reference if there is one, and answers of no weight fill up its `_shape`.
    """
    size, answers = _shape(study)
    blanks, value = max(size - len(items), 1), study.reference_value[:1]
    queries = slice(len(items) + blanks - len(value))

    def column(numbers: np.ndarray, is_kept: np.ndarray | bool, gap: float = np.nan) -> np.ndarray:
        return np.append(np.where(is_kept, numbers[items], gap), np.full(blanks, gap))

    def block(rows: np.ndarray) -> np.ndarray:
        gap = False if rows.dtype == bool else np.nan
        shown = np.where(is_shown[:, -1:], rows[items], gap)
        return np.pad(shown, ((0, blanks), (0, 0)), constant_values=gap)

    prediction = study.of_items(study.prediction, study.reference_prediction)
    std = study.of_items(study.std, study.reference_std)
    scores = zip(study.scores.items(), is_shown[:, 1:].T, strict=False)
    return Study(
        prediction=column(prediction, is_shown[:, 0])[queries],
        std=column(std, is_shown[:, 0])[queries],
        reference_value=value,
        judges=study.judges,
        others=Links.of(np.zeros(answers), 1, 0.5, weight=0),
        scores={name: column(numbers, is_kept) for (name, numbers), is_kept in scores},
        features={name: block(rows) for name, rows in study.features.items()},
        groups={
            name: Grouping(column(codes, True, -1), names)
            for name, (codes, names) in study.groups.items()
        },
    )

"""References as queries: each fold is refined under a calibration that never saw its values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rankrefine_jax._data.progress import report_progress
from rankrefine_jax._data.study import Study, subset
from rankrefine_jax._workflows.calibrated.fit import blank_fit, fit_arrays
from rankrefine_jax._workflows.calibrated.solution import solve

_FOLDS = 5
FEWEST_REFERENCES = 10


def new_groups(study: Study) -> np.ndarray | None:
    """The references' groups, if most queries are in none of them. They are held out whole."""
    for codes, _ in study.groups.values():
        of_queries, measured = np.split(codes, [study.n_queries])
        if len(np.unique(measured)) > 1 and 2 * np.isin(of_queries, measured).sum() <= len(
            of_queries
        ):
            return measured
    return None


def fold_rows(study: Study) -> Iterator[np.ndarray]:
    """A fifth of the references at a time."""
    groups = new_groups(study)
    if groups is not None:
        from sklearn.model_selection import GroupKFold

        splitter = GroupKFold(min(_FOLDS, len(np.unique(groups))))
        yield from (rows for _, rows in splitter.split(groups, groups=groups))
    else:
        shuffled = np.random.default_rng(0).permutation(study.n_references)
        yield from map(np.sort, np.array_split(shuffled, _FOLDS))


def quantiles(
    study: Study, levels: np.ndarray, *, regressor: bool = True, judges: bool = True
) -> np.ndarray:
    """Each reference's, as a query. The predictions, or the answers and scores, can be withheld."""
    fit, found = blank_fit(study), np.empty((study.n_references, len(levels)))
    for done, rows in enumerate(fold_rows(study)):
        report_progress(done, _FOLDS)
        # What is withheld becomes a gap, so that every fold has the shapes of the whole study.
        arrays, held = fit.arrays(study), study.n_queries + rows
        items: Any = arrays.items
        weights = np.asarray(arrays.answers.weights)
        items.values[held], items.censored[held] = np.nan, 0
        weights[: len(study.links)] *= judges & _as_many_as_queries_have(study, held)
        items.scores[...] *= 1 if judges else np.nan
        for column in (items.prediction, items.std):
            column *= 1 if regressor else np.nan
        solution = solve(fit_arrays(fit, arrays, study.bounds), study, arrays)
        found[rows] = solution.quantiles(levels)[held]
    return found


def as_queries(study: Study, rows: np.ndarray) -> Study:
    """The references alone, with these as the queries, for a method that takes one at a time."""
    n, is_held = study.n_queries, np.isin(np.arange(study.n_references), rows)
    links = subset(study.links, _as_many_as_queries_have(study, n + rows))
    links = subset(links, np.minimum(links.left, links.right) >= n)
    number = np.argsort(np.argsort(~is_held, kind="stable")).astype(np.int32)

    def part(array: np.ndarray | None, where: np.ndarray) -> np.ndarray | None:
        return None if array is None else array[where]

    assert study.reference_prediction is not None
    return Study(
        prediction=study.reference_prediction[is_held],
        std=part(study.reference_std, is_held),
        reference_value=study.reference_value[~is_held],
        reference_prediction=part(study.reference_prediction, ~is_held),
        reference_std=part(study.reference_std, ~is_held),
        judges=study.judges,
    ).with_links(replace(links, left=number[links.left - n], right=number[links.right - n]))


def _as_many_as_queries_have(study: Study, held: np.ndarray) -> np.ndarray:
    """Which answers to keep, so that a held-out item has no more than a real query has."""
    ends = np.stack([study.links.left, study.links.right])
    counts = np.bincount(ends.ravel(), minlength=study.n_queries + study.n_references)
    asked = counts[: study.n_queries][counts[: study.n_queries] > 0]
    share = np.ones(len(counts))
    if len(asked):
        share[held] = np.median(asked) / np.maximum(counts[held], 1)
    return np.random.default_rng(0).random(ends.shape[1]) < share[ends].min(axis=0)

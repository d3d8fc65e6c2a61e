"""References as queries: each is refined without its own value."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rankrefine_jax._data.study import Study, subset
from rankrefine_jax._workflows.calibrated.trials import Trial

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


def quantiles(trial: Trial, levels: np.ndarray, hears: np.ndarray) -> np.ndarray:
    """Each reference's, left out by itself, or with its whole group in a new fit."""
    study = trial.study
    if new_groups(study) is None:
        return trial.left_out(levels, hears)
    found, ends = np.empty((study.n_references, len(levels))), _ends(study)
    for rows in fold_rows(study):
        held = study.n_queries + rows
        fold = trial.without(values=held, answers=(np.isin(ends, held) & ~hears).any(axis=0))
        found[rows] = fold.solution.quantiles(levels)[held]
    return found


def as_queries_hear(study: Study, opponents: float | None = None) -> np.ndarray:
    """Whether each answer counts for its left item and for its right, if that is held out.

    References are often compared far more than queries. Each keeps only as many `opponents` as the
    usual query has, and as far as it can, as large a share of them with known values.
    """
    ends, n = _ends(study).astype(np.int64), study.n_queries
    keys, meeting = np.unique((ends << 32 | ends[::-1]).ravel(), return_inverse=True)
    own, is_measured = keys >> 32, keys & (2**32 - 1) >= n
    if not (own < n).any():
        return np.ones(ends.shape, bool)
    kinds = 2 * own + is_measured
    wanted = np.bincount(is_measured[own < n], minlength=2)[is_measured.astype(int)] + 1e-6
    lots = np.random.default_rng(0).exponential(size=len(keys)) * np.bincount(kinds)[kinds] / wanted
    turn = np.empty(len(keys), int)
    turn[np.lexsort((lots, own))] = np.arange(len(keys)) - np.searchsorted(own, own)
    return (turn < (opponents or usual_opponents(study)))[meeting].reshape(ends.shape)


def usual_opponents(study: Study) -> float:
    """The median number, among the queries that have any."""
    ends = _ends(study).astype(np.int64)
    counts = np.bincount(np.unique((ends << 32 | ends[::-1])[ends < study.n_queries]) >> 32)
    return float(np.median(counts[counts > 0])) if len(counts) else 0.0


def as_queries(study: Study, rows: np.ndarray) -> Study:
    """The references alone, with these as the queries, for a method that takes one at a time."""
    n, is_held = study.n_queries, np.isin(np.arange(study.n_references), rows)
    is_unheard = np.isin(_ends(study), n + rows) & ~as_queries_hear(study)
    links = subset(study.links, ~is_unheard.any(axis=0))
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


def _ends(study: Study) -> np.ndarray:
    return np.stack([study.links.left, study.links.right])

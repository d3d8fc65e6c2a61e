"""References as queries: each is refined without its own value."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
from scipy.sparse.csgraph import connected_components

from rankrefine_jax._data.study import Study, subset
from rankrefine_jax._models.calibrated.model.kernel import Basis
from rankrefine_jax._workflows.calibrated.trials import Trial

_FOLDS = 5
FEWEST_REFERENCES = 10
_TWIN = 0.1  # of the squared distance from the usual query to its nearest reference
_basis_columns = jax.jit(Basis.columns, static_argnums=2)


def new_groups(study: Study) -> np.ndarray | None:
    """The references' groups, if most queries are in none of them. They are held out whole."""
    for codes, _ in study.groups.values():
        of_queries, measured = np.split(codes, [study.n_queries])
        if len(np.unique(measured)) > 1 and 2 * np.isin(of_queries, measured).sum() <= len(
            of_queries
        ):
            return measured
    return None


def together(trial: Trial) -> np.ndarray | None:
    """A number for each reference, if those that share one must be held out together."""
    groups = new_groups(trial.study)
    return _families(trial) if groups is None else groups


def _families(trial: Trial) -> np.ndarray | None:
    """Of references whose features are far nearer each other than the queries' are to theirs.

    Such a duplicate would give away the value of a reference that is held out alone.
    """
    study, basis = trial.study, trial.solution.fit.calibration.model.standards.basis
    if basis is None:
        return None
    from sklearn.neighbors import NearestNeighbors

    items, n = trial.tables.items, study.n_queries
    columns, outside = map(np.asarray, _basis_columns(basis, items.features, len(items.std)))
    rows = np.flatnonzero(columns[: n + study.n_references].any(axis=1))
    queries, references = rows[rows < n], rows[rows >= n]
    if not len(references):
        return None
    search, usual = NearestNeighbors().fit(columns[references].astype(float)), 0.0
    if len(queries):
        usual = np.median(search.kneighbors(columns[queries], 1)[0][:, 0] ** 2 + outside[queries])
    near = search.radius_neighbors_graph(radius=np.sqrt(_TWIN * usual + 1e-6))
    families = -1 - np.arange(study.n_references)
    families[references - n] = connected_components(near)[1]
    return families if 1 < len(np.unique(families)) < len(families) else None


def fold_rows(study: Study, groups: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """A fifth of the references at a time. Those of one of the `groups` stay together."""
    groups = new_groups(study) if groups is None else groups
    if groups is not None:
        from sklearn.model_selection import GroupKFold

        splitter = GroupKFold(min(_FOLDS, len(np.unique(groups))))
        yield from (rows for _, rows in splitter.split(groups, groups=groups))
    else:
        shuffled = np.random.default_rng(0).permutation(study.n_references)
        yield from map(np.sort, np.array_split(shuffled, _FOLDS))


def quantiles(
    trial: Trial, levels: np.ndarray, hears: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Each reference's, left out by itself, or with its whole group in a new fit."""
    study = trial.study
    if groups is None:
        return trial.left_out(levels, hears)
    found, ends = np.empty((study.n_references, len(levels))), _ends(study)
    for rows in fold_rows(study, groups):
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

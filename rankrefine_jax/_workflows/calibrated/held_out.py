"""References as queries: each fold is refined under a calibration that never saw its values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.messages import logger
from rankrefine_jax._data.study import Comparisons, Pairs, Study
from rankrefine_jax._workflows.calibrated.estimates import estimate
from rankrefine_jax._workflows.calibrated.fit import Fit, fit_study

_FOLDS = 5
FEWEST_REFERENCES = 10
_FEWEST_QUERIES = 30


class Fold(NamedTuple):
    rows: np.ndarray  # the references that are held out
    study: Study  # in which they are the queries
    fit: Fit


def has_groups(study: Study) -> bool:
    return study.reference_group is not None and len(np.unique(study.reference_group)) > 1


def without_group_memory(study: Study) -> Study:
    """Take out of the references' predictions what the regressor only remembers of their groups.

    Predictions that left their own group out vary no more than the queries' do. Any excess lies in
    the groups' means, which are drawn together until it is gone.
    """
    predicted, group = study.reference_prediction, study.reference_group
    if predicted is None or group is None or study.n_queries < _FEWEST_QUERIES:
        return study
    means = (np.bincount(group, predicted) / np.maximum(np.bincount(group), 1))[group]
    excess = predicted.var() - study.prediction.var()
    has_mates = np.bincount(group)[group].mean() >= 2
    if not (has_mates and has_groups(study) and excess > 0 and means.var() > 0):
        return study
    kept = np.sqrt(max(1 - excess / means.var(), 0))
    logger.info("The references' predictions keep %.0f%% of their groups' differences.", 100 * kept)
    return replace(study, reference_prediction=predicted - (1 - kept) * (means - means.mean()))


def cross_fit(study: Study) -> list[Fold]:
    """Hold out a fifth of the references at a time, in whole groups if there are any."""
    if study.n_references < FEWEST_REFERENCES:
        return []
    studies = [(rows, as_queries(study, rows)) for rows in fold_rows(study)]
    return [Fold(rows, fold, fit_study(fold)) for rows, fold in studies]


def without_answers(study: Study) -> Study:
    return replace(study, comparisons=Comparisons.of())


def widening_for_new_groups(study: Study, folds: list[Fold]) -> float:
    """How much wider the regressor's errors are in a group that was left out than it promises."""
    if not folds or not has_groups(study) or study.reference_prediction is None:
        return 1.0
    surprises = []
    for fold in folds:
        truth, alone = study.reference_value[fold.rows], without_answers(fold.study)
        # Half of a tie's own mass counts as above it.
        margin = 1e-5 * fold.fit.unit
        above = [
            estimate(fold.fit, alone, np.array([0.5]), truth + step).prob_above
            for step in (-margin, margin)
        ]
        surprises.append(ndtri(np.clip(np.mean(above, axis=0), 1e-5, 1 - 1e-5)))
    return max(1.0, float(np.quantile(np.abs(np.concatenate(surprises)), 0.9) / ndtri(0.95)))


def widened(fit: Fit, factor: float) -> Fit:
    regressor = fit.model.regressor
    regressor = regressor._replace(
        direct_std=regressor.direct_std * factor, ranked_std=regressor.ranked_std * factor
    )
    return replace(fit, model=fit.model._replace(regressor=regressor))


def fold_rows(study: Study) -> Iterator[np.ndarray]:
    if has_groups(study):
        from sklearn.model_selection import GroupKFold

        groups = np.asarray(study.reference_group)
        splitter = GroupKFold(min(_FOLDS, len(np.unique(groups))))
        yield from (rows for _, rows in splitter.split(groups, groups=groups))
    else:
        shuffled = np.random.default_rng(0).permutation(study.n_references)
        yield from map(np.sort, np.array_split(shuffled, _FOLDS))


def as_queries(study: Study, rows: np.ndarray) -> Study:
    is_held = np.isin(np.arange(study.n_references), rows)
    index = np.where(is_held, np.cumsum(is_held), np.cumsum(~is_held)) - 1
    pairs = study.pairs
    left, right, on_left = index[pairs.left], index[pairs.right], is_held[pairs.left]
    across, within = on_left != is_held[pairs.right], ~on_left & ~is_held[pairs.right]
    query = np.where(on_left, left, right)
    across &= _as_many_as_queries_have(study, np.where(across, query, -1))

    def part(array: np.ndarray | None, where: np.ndarray) -> np.ndarray | None:
        return None if array is None else array[where]

    values, predicted = study.reference_value, study.reference_prediction
    stand_in = np.full(len(rows), np.median(values[~is_held]))
    return Study(
        prediction=stand_in if predicted is None else predicted[rows],
        std=None if predicted is None else part(study.reference_std, is_held),
        reference_value=values[~is_held],
        reference_prediction=part(predicted, ~is_held),
        reference_std=part(study.reference_std, ~is_held),
        comparisons=Comparisons.of(
            query[across],
            np.where(on_left, right, left)[across],
            np.where(on_left, pairs.outcome, 1 - pairs.outcome)[across],
            query_on_left=on_left[across],
            judge=pairs.judge[across],
        ),
        pairs=Pairs.of(
            left[within], right[within], pairs.outcome[within], judge=pairs.judge[within]
        ),
        judges=study.judges,
    )


def _as_many_as_queries_have(study: Study, owner: np.ndarray) -> np.ndarray:
    """Keep at random no more answers of each owner than a real query has, not to promise more."""
    if not len(study.comparisons):
        return np.ones(len(owner), bool)
    order = np.lexsort((np.random.default_rng(0).random(len(owner)), owner))
    turn = np.empty_like(order)
    turn[order] = np.arange(len(owner)) - np.searchsorted(owner[order], owner[order])
    return turn < np.median(study.counts[study.counts > 0])

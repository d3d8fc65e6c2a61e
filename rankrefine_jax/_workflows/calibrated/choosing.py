"""Which pairs to ask. Items are numbered as in `Inputs`: the queries, then the references."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.messages import warn
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.information import information_gain
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.batches import Batch, map_batches
from rankrefine_jax._workflows.calibrated.estimates import arguments, estimate
from rankrefine_jax._workflows.calibrated.fit import Fit, fit_study
from rankrefine_jax._workflows.calibrated.method import given_fit
from rankrefine_jax._workflows.options import Options

_ENOUGH_PAIRS = 150
_ENOUGH_TO_DISMISS = 400  # answers; with fewer, a 65% judge can still look like a coin
_LEAST_GAIN = 1e-4  # nats
_FEW_CANDIDATES, _MOST_CANDIDATES = 64, 256


class Asked(NamedTuple):
    """The pairs put to the judge so far, the item with the smaller number first."""

    first: np.ndarray
    second: np.ndarray


def choose_pairs(
    study: Study, asked: Asked, options: Options, per_query: int, budget: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The left and the right items of the pairs to ask, the most useful first."""
    rng = np.random.default_rng([seed, len(asked.first)])
    wanted = 0 if options.calibration is not None else _ENOUGH_PAIRS - len(study.pairs)
    if budget is not None:
        wanted = min(wanted, budget // 2 if study.n_queries and per_query else budget)
    pairs = _reference_pairs(study, asked, wanted, rng)

    if study.n_queries and per_query:
        most = per_query if budget is None or per_query > 1 else study.n_references
        room = None if budget is None else budget - len(pairs)
        pairs = np.concatenate([pairs, _comparisons(study, asked, options, most, room)])
    left, right = rng.permuted(pairs, axis=1).T
    return left, right


def _reference_pairs(
    study: Study, asked: Asked, wanted: int, rng: np.random.Generator
) -> np.ndarray:
    """Neighbours on a shuffled ring, ever further apart, so that all references appear alike."""
    n, pairs = study.n_references, list[tuple[int, int]]()
    is_pair = asked.first >= study.n_queries
    seen = set(zip(asked.first[is_pair].tolist(), asked.second[is_pair].tolist(), strict=True))
    ring = study.n_queries + rng.permutation(n)
    for distance in range(1, n // 2 + 1):
        for pair in map(tuple, np.sort([ring, np.roll(ring, distance)], axis=0).T.tolist()):
            if len(pairs) >= wanted:
                return np.array(pairs, int).reshape(-1, 2)
            if pair not in seen:
                seen.add(pair)
                pairs.append(pair)
    return np.array(pairs, int).reshape(-1, 2)


def _comparisons(
    study: Study, asked: Asked, options: Options, most: int, room: int | None
) -> np.ndarray:
    fit = _working_fit(study, options)
    found = estimate(fit, study, picking.LEVELS)
    candidates = _candidates(study)
    threshold = None
    if options.top:
        threshold = picking.top_boundary(found.quantiles, options.top, options.lower_is_better)
    gains = _gains(fit, study, study.reference_value[candidates], threshold)

    column = np.full(study.n_queries + study.n_references, -1)
    column[study.n_queries + candidates] = np.arange(len(candidates))
    is_spent = (asked.first < study.n_queries) & (column[asked.second] >= 0)
    gains[asked.first[is_spent], column[asked.second[is_spent]]] = 0
    gains[~(gains > _LEAST_GAIN)] = 0

    # Answers that are asked together overlap, so each further one is worth less. Unless only the
    # top matters, a nat lowers the error in proportion to the posterior's width.
    best = np.sort(gains, axis=1)[:, ::-1][:, :most]
    worth = best / (1 + np.arange(best.shape[1]))
    if threshold is None:
        worth = worth * np.nan_to_num(found.std)[:, None]
    order = np.argsort(-worth, axis=None, kind="stable")[: np.count_nonzero(worth)][:room]
    query, turn = np.unravel_index(order, worth.shape)

    counts = np.bincount(query, minlength=study.n_queries)
    picks = np.zeros(worth.shape, int)
    for step in range(counts.max()):
        rows = np.flatnonzero(counts > step)
        merit = gains[rows].astype(float)
        if threshold is None:
            spread = _nearness(found.quantiles[rows], step, counts[rows], study, candidates)
            merit = np.where(counts[rows, None] > 1, spread, merit)
        picks[rows, step] = np.argmax(np.where(gains[rows] > 0, merit, -np.inf), axis=1)
        gains[rows, picks[rows, step]] = 0
    return np.column_stack([query, study.n_queries + candidates[picks[query, turn]]])


def _nearness(
    quantiles: np.ndarray, step: int, counts: np.ndarray, study: Study, candidates: np.ndarray
) -> np.ndarray:
    """Several references at once do best at evenly spaced quantiles of the posterior."""
    target = picking.at_scores(quantiles, ndtri((step + 1) / (counts + 1)))
    return -np.abs(study.reference_value[candidates] - target[:, None])


def _working_fit(study: Study, options: Options) -> Fit:
    """The calibration, with a fair judge assumed until the answers show otherwise."""
    fit = fit_study(study) if options.calibration is None else given_fit(options.calibration)
    answers = len(study.pairs) + len(study.comparisons)
    if options.calibration is not None or answers >= _ENOUGH_TO_DISMISS:
        if fit.found(Status.USELESS_JUDGE):
            warn(Status.USELESS_JUDGE.message)
        return fit
    judges, opinion = fit.model.judges, fit.model.opinion
    if abs(judges.skill[0]) > 0.3 and not fit.found(Status.USELESS_JUDGE):
        return fit
    zero, blank = 0 * opinion.std, 0 * judges.skill
    model = fit.model._replace(
        judges=judges._replace(skill=blank + 1, temperature=blank + 0.2),
        opinion=opinion._replace(
            offset=zero, gain=zero + 1, echo=zero, std=zero + 0.2, horizon=zero + 10
        ),
    )
    return replace(fit, model=model)


def _candidates(study: Study) -> np.ndarray:
    """All the references, or as many of them as memory allows, spread over their ranks."""
    size = min(
        study.n_references, _MOST_CANDIDATES if study.n_queries <= 10**5 else _FEW_CANDIDATES
    )
    ranks = np.linspace(0, study.n_references - 1, size).round().astype(int)
    return np.argsort(study.reference_value, kind="stable")[ranks]


def _gains(fit: Fit, study: Study, values: np.ndarray, threshold: float | None) -> np.ndarray:
    size = _FEW_CANDIDATES if len(values) <= _FEW_CANDIDATES else _MOST_CANDIDATES
    padded = np.resize(fit.scaled(values), size)
    scaled = None if threshold is None else fit.scaled(np.array(threshold))

    def solve(batch: Batch) -> list[np.ndarray]:
        given = arguments(fit, study, batch)
        gains = information_gain(fit.model, candidates=padded, threshold=scaled, **given)
        return [np.asarray(gains)[:, : len(values)]]

    return map_batches(solve, study.counts)[0]

"""Which pairs to ask. Items are numbered as in `Inputs`: the queries, then the references."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.messages import warn
from rankrefine_jax._data.study import Study
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options

_ENOUGH_PAIRS = 150
_ENOUGH_TO_DISMISS = 400  # answers; with fewer, a 65% judge can still look like a coin
_LEAST_GAIN = 1e-6
_REFERENCES, _QUERIES = 64, 16  # the opponents of each kind that a query considers


class Request(NamedTuple):
    asked: np.ndarray  # (2, pairs): all that were put to the judge so far
    per_query: int
    budget: int | None
    seed: int
    within: np.ndarray  # each item's group; only members of one group meet


def choose_pairs(
    solution: SolvedStudy, options: Options, request: Request
) -> tuple[np.ndarray, np.ndarray]:
    """The left and the right items of the pairs to ask. Any first part of the list is useful."""
    study, budget = solution.study, request.budget
    rng = np.random.default_rng([request.seed, request.asked.shape[1]])
    is_for_queries = study.n_queries and request.per_query
    wanted = 0 if options.calibration is not None else _ENOUGH_PAIRS - len(study.pairs)
    if budget is not None:
        wanted = min(wanted, budget // 2 if is_for_queries else budget)
    pairs = _reference_pairs(study, request, wanted, rng)

    is_tried = options.calibration is not None or len(study.links) >= _ENOUGH_TO_DISMISS
    if is_tried and solution.fit.found(Status.USELESS_JUDGE):
        warn(Status.USELESS_JUDGE.message)
    elif is_for_queries:
        room = None if budget is None else budget - len(pairs)
        own = _comparisons(solution, options, request)[:room]
        turns = np.append(np.arange(len(own)), np.arange(len(pairs)))
        pairs = np.concatenate([own, pairs])[np.argsort(turns, kind="stable")]
    left, right = rng.permuted(pairs, axis=1).T
    return left, right


def _reference_pairs(
    study: Study, request: Request, wanted: int, rng: np.random.Generator
) -> np.ndarray:
    """Neighbours on a shuffled ring, ever further apart, so that all references appear alike."""
    ring = study.n_queries + rng.permutation(study.n_references)
    ring = ring[np.argsort(request.within[ring], kind="stable")]
    largest = np.unique(request.within[ring], return_counts=True)[1].max(initial=0)
    pairs = np.zeros((0, 2), int)
    for distance in range(1, largest):
        if len(pairs) >= wanted:
            break
        fresh = np.column_stack([ring, np.roll(ring, distance)])
        fresh = fresh[
            np.equal(*request.within[fresh.T]) & ~_is_asked(fresh[:, 0], fresh[:, 1], request)
        ]
        pairs = _distinct(np.concatenate([pairs, fresh]))
    return pairs[: max(wanted, 0)]


def _comparisons(solution: SolvedStudy, options: Options, request: Request) -> np.ndarray:
    n, threshold = solution.study.n_queries, None
    if options.top:
        quantiles = solution.quantiles(picking.LEVELS)[:n]
        threshold = picking.top_boundary(quantiles, options.top, options.lower_is_better)
    place, spread = np.asarray(solution.perceptions.mean), np.sqrt(solution.perceptions.var)[:n]
    opponents = np.hstack(
        [
            _neighbours(place, spread, request.within, np.arange(n, len(place)), _REFERENCES),
            _neighbours(place, spread, request.within, np.arange(n), _QUERIES),
        ]
    )
    query = np.arange(n)[:, None]
    gains = solution.gains(np.maximum(opponents, 0), threshold)
    is_open = (opponents >= 0) & (opponents != query) & ~_is_asked(query, opponents, request)
    if request.budget is None:  # Each query gets its own number, which another's pair would upset.
        has_references = (is_open & (opponents >= n)).sum(axis=1) >= request.per_query
        is_open &= (opponents >= n) | ~has_references[:, None]
    gains = np.where(is_open & (gains > _LEAST_GAIN), gains, 0)

    # Answers that are asked together overlap, so each further one is worth less. Unless only the
    # top matters, an answer lowers the error in proportion to the posterior's width.
    most = request.per_query if request.budget is None or request.per_query > 1 else _REFERENCES
    best = np.sort(gains, axis=1)[:, ::-1][:, :most]
    worth = best / (1 + np.arange(best.shape[1]))
    if threshold is None:
        worth = worth * np.nan_to_num(solution.std[:n, None])
    order = np.argsort(-worth, axis=None, kind="stable")[: np.count_nonzero(worth)]
    chosen, turn = np.unravel_index(
        order[: None if request.budget is None else 2 * request.budget], worth.shape
    )

    counts = np.bincount(chosen[: request.budget], minlength=n)
    picks = np.zeros(worth.shape, int)
    for step in range(turn.max(initial=-1) + 1):
        rows = chosen[turn == step]
        merit = gains[rows]
        if threshold is None:
            # Several opponents at once do best at evenly spaced quantiles.
            level = (step + 1) / (np.maximum(counts[rows], step + 1) + 1)
            target = place[rows] + spread[rows] * ndtri(level)
            misses = (place[opponents[rows]] - target[:, None]) ** 2 + solution.perceptions.var[
                opponents[rows]
            ]
            merit = np.where(counts[rows, None] > 1, -misses, merit)
        column = np.argmax(np.where(gains[rows] > 0, merit, -np.inf), axis=1)
        picks[rows, step], gains[rows, column] = opponents[rows, column], 0
    return _distinct(np.column_stack([chosen, picks[chosen, turn]]))


def _neighbours(
    place: np.ndarray, spread: np.ndarray, group: np.ndarray, pool: np.ndarray, count: int
) -> np.ndarray:
    """For each query, `count` of its group's items in the pool, across its own range; or -1."""
    if not len(pool):
        return np.full((len(spread), count), -1)
    n, span = len(spread), np.ptp(np.nan_to_num(place)) + 6 * np.nanmax(spread) + 1
    key = 2 * span * group + np.nan_to_num(place).astype(float)
    pool = pool[np.argsort(key[pool], kind="stable")]
    first, end = (np.searchsorted(group[pool], group[:n], side) for side in ("left", "right"))
    low, high = (
        np.searchsorted(key[pool], key[:n] + side * np.nan_to_num(spread)) for side in (-2, 2)
    )
    width = np.maximum(high - low, count)
    start = np.maximum(np.minimum((low + high - width) // 2, end - width), first)
    at = start[:, None] + np.arange(count) * width[:, None] // count
    return np.where(at < end[:, None], pool[np.minimum(at, len(pool) - 1)], -1)


def _keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)


def _is_asked(first: np.ndarray, second: np.ndarray, request: Request) -> np.ndarray:
    return np.isin(_keys(first, second), _keys(*request.asked))


def _distinct(pairs: np.ndarray) -> np.ndarray:
    return pairs[np.sort(np.unique(_keys(*pairs.T), return_index=True)[1])]

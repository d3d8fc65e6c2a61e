"""Which queries are most worth measuring."""

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.messages import InputError, option
from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.calibrated import means
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options

_MOST_CANDIDATES, _MOST_FOR_MEANS = 20_000, 4096


def worth_measuring(
    solution: SolvedStudy, n: int, options: Options, by: str | None = None
) -> np.ndarray:
    """The numbers of `n` queries, each chosen as if those before it had been measured.

    A value removes its own item's error, and about `r^2 / 2` of each other's, where `r` is their
    correlation. With `top`, an error counts as far as its item is near the last place.
    """
    if by is not None:
        if options.top:
            raise InputError(f"Measure either for {option('top')} or for the means, not for both.")
        return _for_means(solution, n, by)
    queries = solution.study.n_queries
    stakes = np.nan_to_num(solution.std[:queries])
    if options.top and options.top < queries:
        quantiles = solution.quantiles(picking.LEVELS)[:queries]
        boundary = picking.top_boundary(quantiles, options.top, options.lower_is_better)
        above = np.nan_to_num(solution.prob_above(boundary)[:queries])
        stakes = stakes * np.exp(-(ndtri(np.clip(above, 1e-9, 1 - 1e-9)) ** 2) / 2)
    pool = _by_lot(stakes, max(n, _MOST_CANDIDATES))

    stakes = stakes[pool]
    chosen: list[int] = []
    shared = np.nan_to_num(solution.coefficient_loadings[pool]).astype(float)
    groups = [(np.nan_to_num(x[pool]) ** 2, codes[pool]) for x, codes in solution.group_loadings]
    for _ in range(min(n, len(pool))):
        taught = np.sum(shared @ (shared.T @ (stakes[:, None] * shared)) * shared, axis=1)
        taught += sum(share * np.bincount(codes, stakes * share)[codes] for share, codes in groups)
        worth = stakes + taught / 2
        worth[chosen] = -1
        chosen.append(best := int(worth.argmax()))

        stakes[best], known = 0, shared[best].copy()
        shared -= np.outer(shared @ known, known) / (1 + np.sqrt(max(1 - known @ known, 0)))
        for share, codes in groups:
            share[codes == codes[best]] *= max(1 - share[best], 0)
    return pool[chosen]


def _for_means(solution: SolvedStudy, n: int, by: str) -> np.ndarray:
    """Each comes from the group where it lowers the means' variances most: a pivoted Cholesky.

    Within a group the choice is by lot. The most uncertain items often lie at one end, and
    references from one end would pass for a shift of the whole pool.
    """
    means.check_grouping(solution.study, by, most=means.MOST_COMPARED)
    if n > _MOST_FOR_MEANS:
        raise InputError(f"For means, choose at most {_MOST_FOR_MEANS:,} at a time, not {n:,}.")
    codes = solution.study.groups[by].codes[: solution.study.n_queries] + 1
    pool = _by_lot(1 / np.bincount(codes)[codes], _MOST_FOR_MEANS)
    pool = np.random.default_rng(0).permutation(pool)
    dense, scattered = (x[pool] for x in solution.loadings)
    of_dense, of_scattered = means.loadings_of_means(solution, by)
    with_means = dense @ of_dense.T + (scattered @ of_scattered.T).toarray()

    chosen: list[int] = []
    factor, variances = np.zeros((min(n, len(pool)), len(pool))), np.ones(len(pool))
    for turn in range(len(factor)):
        waiting = np.delete(np.arange(len(pool)), chosen)
        next_up = waiting[np.unique(codes[pool[waiting]], return_index=True)[1]]
        worth = np.square(with_means[next_up]).sum(axis=1) / variances[next_up]
        chosen.append(best := int(next_up[worth.argmax()]))

        with_best = dense @ dense[best] + (scattered @ scattered[[best]].T).toarray()[:, 0]
        spread = np.sqrt(variances[best])
        factor[turn] = (with_best - factor[:turn, best] @ factor[:turn]) / spread
        with_means -= np.outer(factor[turn], with_means[best] / spread)
        variances = np.maximum(variances - factor[turn] ** 2, 1e-4)
    return pool[chosen]


def _by_lot(odds: np.ndarray, most: int) -> np.ndarray:
    lots = np.random.default_rng(0).exponential(size=len(odds)) / np.maximum(odds, 1e-200)
    return np.sort(np.argsort(lots)[:most])

"""Which queries are most worth measuring."""

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options

_MOST_CANDIDATES = 20_000


def worth_measuring(solution: SolvedStudy, n: int, options: Options) -> np.ndarray:
    """The numbers of `n` queries, each chosen as if those before it had been measured.

    A value removes its own item's error, and about `r^2 / 2` of each other's, where `r` is their
    correlation. With `top`, an error counts as far as its item is near the last place.
    """
    queries = solution.study.n_queries
    stakes = np.nan_to_num(solution.std[:queries])
    if options.top and options.top < queries:
        quantiles = solution.quantiles(picking.LEVELS)[:queries]
        boundary = picking.top_boundary(quantiles, options.top, options.lower_is_better)
        above = np.nan_to_num(solution.prob_above(boundary)[:queries])
        stakes = stakes * np.exp(-(ndtri(np.clip(above, 1e-9, 1 - 1e-9)) ** 2) / 2)
    lots = np.random.default_rng(0).exponential(size=queries) / np.maximum(stakes, 1e-200)
    pool = np.sort(np.argsort(lots)[: max(n, _MOST_CANDIDATES)])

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

"""The one list to make: the best queries, as far as they are acceptable and unlike each other."""

from typing import NamedTuple, Self

import numpy as np

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, option, quote, warn
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.model.kernel import similarities
from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy

_MOST_DIVERSE = 4096
_TWIN_WORTH = 0.05  # of an exact twin of a pick, so that a list can always be filled


class Criteria(NamedTuple):
    lower_is_better: bool = False
    acceptable: np.ndarray | None = None  # each query's probability
    diverse: bool = False

    @classmethod
    def read(
        cls,
        inputs: Inputs,
        study: Study,
        lower_is_better: bool,
        acceptable: str | None,
        diverse: bool,
    ) -> Self:
        if diverse and not (study.features or study.groups):
            warn(
                f"{option('diverse')} has nothing to tell twins by. Describe the items with "
                f"{option('smiles')}, {option('text')} or {option('features')}."
            )
        chances = None if acceptable is None else _probabilities(inputs, study, acceptable)
        return cls(lower_is_better, chances, diverse)


def shortlist(solution: SolvedStudy, n: int, criteria: Criteria) -> np.ndarray:
    """The numbers of at most `n` queries, the best first. The mean settles ties between grades."""
    sign, queries = (1 if criteria.lower_is_better else -1), solution.study.n_queries
    estimates, means = solution.estimates[:queries], solution.mean[:queries]
    order = np.lexsort((sign * means, sign * estimates))[: np.isfinite(estimates).sum()]
    if criteria.acceptable is not None:
        order = order[criteria.acceptable[order] > 0]
        order = _by_both(solution, order, n, criteria.acceptable[order], criteria.lower_is_better)
    if criteria.diverse and 1 < n < len(order):
        if n > _MOST_DIVERSE:
            raise InputError(f"A diverse list holds at most {_MOST_DIVERSE:,} items, not {n:,}.")
        return _without_twins(solution, order[: min(int(2 * n / _TWIN_WORTH), _MOST_DIVERSE)], n)
    return order[:n]


def _by_both(
    solution: SolvedStudy, order: np.ndarray, n: int, acceptable: np.ndarray, lower_is_better: bool
) -> np.ndarray:
    """By the chance of being acceptable, and among the best `n` of those that are.

    The chances of a place are dealt out in the given order, so that a wide interval earns nothing.
    """
    if not len(order):
        return order
    quantiles = solution.quantiles(picking.LEVELS)[order]
    _, places = picking.last_place(quantiles, n, lower_is_better, acceptable)
    return order[np.argsort(acceptable * np.sort(-places - 1e-12), kind="stable")]


def _without_twins(solution: SolvedStudy, order: np.ndarray, n: int) -> np.ndarray:
    """A query is worth `1 / (n + its rank)`, times what it does not share with its nearest pick."""
    dense, scattered = (x[order] for x in solution.loadings)
    alike = dense @ dense.T + (scattered @ scattered.T).toarray()
    if features := solution.study.features:
        name = max(features, key=lambda x: features[x].shape[1])  # the most detailed block
        block = solution.fit.blocks(solution.study)[name][order]
        alike = np.maximum(alike, similarities(solution.fit.calibration.model.kernels, name, block))
    chosen: list[int] = []
    nearest = np.zeros(len(order))
    for _ in range(n):
        worth = (1 - (1 - _TWIN_WORTH) * nearest**2) / (n + np.arange(len(order)))
        worth[chosen] = -1
        chosen.append(best := int(worth.argmax()))
        nearest = np.clip(alike[best], nearest, 1)
    return order[np.sort(chosen)]


def _probabilities(inputs: Inputs, study: Study, column: str) -> np.ndarray:
    if not isinstance(column, str):
        raise InputError(f"{option('acceptable')} takes the name of one column.")
    chances = inputs.scores(column)[: study.n_queries]
    if len(rows := np.flatnonzero(~((chances >= 0) & (chances <= 1)))):
        found = "is empty" if np.isnan(chances[rows[0]]) else f"has {chances[rows[0]]:g}"
        raise InputError(
            f"The column {quote(column)} {found} for {quote(inputs.ids[int(rows[0])])}. Give each "
            "query's probability of being acceptable, from 0 to 1."
        )
    return chances

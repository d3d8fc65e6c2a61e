"""The mean value of each group's items, from joint draws."""

import numpy as np
from scipy import sparse

from rankrefine_jax._data.messages import InputError, quote, quote_all
from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.paper.methods import Columns

_DRAWS, _FEWEST_DRAWS = 4000, 400
_MOST_VALUES, _VALUES_AT_ONCE = 10**8, 2**21


def check_grouping(study: Study, by: str) -> None:
    if by not in study.groups:
        raise InputError(
            f"{quote(str(by))} is not one of the fit's groups, which are: "
            f"{quote_all(study.groups) or 'none'}. Without its effect in the model the intervals "
            "would be too narrow, so fit again with it among the groups."
        )


def group_means(solution: SolvedStudy, by: str, level: float) -> Columns:
    """Over the group's references, whose values are known, and its queries."""
    study = solution.study
    check_grouping(study, by)
    codes, names = study.groups[by]
    members = np.flatnonzero(codes >= 0)
    sizes = np.bincount(codes[members], minlength=len(names))
    averaging = sparse.csr_array(
        (1 / sizes[codes[members]], (codes[members], members)), (len(names), len(codes))
    )
    rng, total = (
        np.random.default_rng(0),
        int(np.clip(_MOST_VALUES // len(codes), _FEWEST_DRAWS, _DRAWS)),
    )
    at_once = int(np.clip(_VALUES_AT_ONCE // len(codes), 1, total))
    draws = np.hstack([averaging @ solution.draws(at_once, rng) for _ in range(total // at_once)])
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return {
        by: np.array(names, object),
        "mean": np.clip(averaging @ solution.mean, lower, upper),
        "lower": lower,
        "upper": upper,
        "std": draws.std(axis=1),
        "n_items": sizes,
        "n_references": np.bincount(codes[study.n_queries :], minlength=len(names)),
    }

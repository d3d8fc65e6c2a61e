"""The mean value of each group's items, the groups' ranks and their differences."""

import numpy as np
from scipy import sparse

from rankrefine_jax._data.messages import InputError, quote, quote_all
from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.paper.methods import Columns

_DRAWS, _FEWEST_DRAWS = 4000, 400
_MOST_VALUES, _VALUES_AT_ONCE = 10**8, 2**21
MOST_COMPARED = 1000  # groups, where each is held against every other


def check_grouping(study: Study, by: str, *, most: int | None = None) -> None:
    if by not in study.groups:
        raise InputError(
            f"{quote(str(by))} is not one of the fit's groups, which are: "
            f"{quote_all(study.groups) or 'none'}. Without its effect in the model the intervals "
            "would be too narrow, so fit again with it among the groups."
        )
    if most and (count := len(study.groups[by].names)) > most:
        raise InputError(f"{quote(by)} has {count:,} groups, and the limit here is {most:,}.")


class GroupMeans:
    """Joint draws of each group's mean, over its references and its queries."""

    def __init__(self, solution: SolvedStudy, by: str) -> None:
        check_grouping(solution.study, by)
        self.study, self.by, weights = solution.study, by, _averaging(solution.study, by)
        items, rng = weights.shape[1], np.random.default_rng(0)
        total = int(np.clip(_MOST_VALUES // items, _FEWEST_DRAWS, _DRAWS))
        at_once = int(np.clip(_VALUES_AT_ONCE // items, 1, total))
        parts = [weights @ solution.draws(at_once, rng) for _ in range(total // at_once)]
        self.draws, self.mean = np.hstack(parts), weights @ solution.mean

    def table(self, level: float) -> Columns:
        codes, names = self.study.groups[self.by]
        of_all, of_references = (x[x >= 0] for x in (codes, codes[self.study.n_queries :]))
        return {
            self.by: np.array(names, object),
            **_summary("mean", self.mean, self.draws, level),
            "std": self.draws.std(axis=1),
            "n_items": np.bincount(of_all, minlength=len(names)),
            "n_references": np.bincount(of_references, minlength=len(names)),
        }

    def leaderboard(self, level: float, lower_is_better: bool) -> tuple[np.ndarray, Columns]:
        """The groups' numbers, the best first, and their rows. Tied groups share their places."""
        from scipy.stats import rankdata  # Slow to import.

        sign, table = (1 if lower_is_better else -1), self.table(level)
        cost = sign * self.draws
        first, last = (rankdata(cost, ties, axis=0) for ties in ("min", "max"))
        ranks = {
            "rank_lower": np.quantile(first, (1 - level) / 2, axis=1, method="lower").astype(int),
            "rank_upper": np.quantile(last, (1 + level) / 2, axis=1, method="higher").astype(int),
            "prob_best": np.mean((first == 1) / last, axis=1),
        }
        order = np.argsort(sign * table["mean"], kind="stable")
        columns = {name: table[name] for name in (self.by, "mean", "lower", "upper")} | ranks
        return order, {name: x[order] for name, x in (columns | table).items()}

    def prob_passing(self, threshold: float, lower_is_better: bool) -> np.ndarray:
        return np.mean((self.draws > threshold) != lower_is_better, axis=1)

    def against(self, left: int, right: np.ndarray, level: float) -> Columns:
        """One group's mean less that of each of some others. A tie counts as half a win."""
        gaps = self.draws[left] - self.draws[right]
        summary = _summary("difference", self.mean[left] - self.mean[right], gaps, level)
        return summary | {"prob_greater": np.mean(np.sign(gaps) + 1, axis=1) / 2}

    def differences(self, level: float) -> tuple[np.ndarray, np.ndarray, Columns]:
        """Each pair of groups once, with the greater mean on the left."""
        order = np.argsort(-self.mean, kind="stable")
        rows = [self.against(group, order[i + 1 :], level) for i, group in enumerate(order)]
        left, right = (order[x] for x in np.triu_indices(len(order), 1))
        return left, right, {name: np.concatenate([x[name] for x in rows]) for name in rows[0]}


def loadings_of_means(solution: SolvedStudy, by: str) -> tuple[np.ndarray, sparse.csr_array]:
    """On the normals behind `SolvedStudy.loadings`, with each item taken as linear in its own."""
    weights = _averaging(solution.study, by) @ sparse.diags_array(np.nan_to_num(solution.std))
    dense, scattered = solution.loadings
    return weights @ dense, weights @ scattered


def variances_of_means(solution: SolvedStudy, by: str) -> np.ndarray:
    dense, scattered = loadings_of_means(solution, by)
    return np.square(dense).sum(axis=1) + scattered.power(2).sum(axis=1)


def _averaging(study: Study, by: str) -> sparse.csr_array:
    codes, names = study.groups[by]
    members = np.flatnonzero(codes >= 0)
    shares = 1 / np.bincount(codes[members])[codes[members]]
    return sparse.csr_array((shares, (codes[members], members)), (len(names), len(codes)))


def _summary(name: str, mean: np.ndarray, draws: np.ndarray, level: float) -> Columns:
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return {name: np.clip(mean, lower, upper), "lower": lower, "upper": upper}

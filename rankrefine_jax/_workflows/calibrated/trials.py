"""A study with part of its evidence withheld, to see what that part is worth."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.arrangement.sample import sample_of
from rankrefine_jax._models.calibrated.left_out import left_out
from rankrefine_jax._models.calibrated.model.tables import Answers, Tables
from rankrefine_jax._workflows.calibrated.fit import Fit, blank_fit, fit_tables
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy, solve

_MOST_ITEMS = 2**12


@dataclass(frozen=True)
class Trial:
    """What is withheld becomes a gap, so that all the trials of a study share one compilation."""

    study: Study
    tables: Tables
    given: Fit | None = None  # in place of a fit of its own

    @classmethod
    def of(cls, study: Study, given: Fit | None = None) -> Self:
        return cls(study, (given or blank_fit(study)).tables(study), given)

    def without(
        self,
        *,
        values: Any = None,
        answers: Any = None,
        scores: Any = None,
        regressor: bool = False,
        features: bool = False,
    ) -> Self:
        """`values` indexes the items, `answers` the study's links, and `scores` their columns."""
        tables = jax.tree.map(np.array, self.tables)
        items = tables.items
        if values is not None:
            tables.labels.value[np.isin(tables.labels.item, values)] = np.nan
        if answers is not None:
            tables.answers.weight[: len(self.study.links)][answers] = 0
        if scores is not None:
            items.scores[:, scores] = np.nan
        if regressor:
            items.prediction[:] = items.std[:] = np.nan
        if features:
            tables = tables._replace(items=items._replace(features={}))
        return replace(self, tables=tables)

    def with_only(self, kinds: Collection[str]) -> Self:
        """Of "comparisons", "scores" and "features". The predictions and the groups stay."""
        return self.without(
            answers=None if "comparisons" in kinds else ...,
            scores=None if "scores" in kinds else slice(None),
            features="features" not in kinds,
        )

    def under_the_same_fit(self) -> Self:
        """Further trials will then withhold their evidence from the items, and not from the fit."""
        return replace(self, given=self.solution.fit)

    @cached_property
    def solution(self) -> SolvedStudy:
        fit = self.given or fit_tables(blank_fit(self.study), self.tables, self.study.bounds)
        return solve(fit, self.study, self.tables)

    def left_out(self, levels: np.ndarray, hears: np.ndarray) -> np.ndarray:
        """Each reference's quantiles without its own value, from the answers that it `hears`."""
        solution, calibration = self.solution, self.solution.fit.calibration
        hears = np.pad(hears, [(0, 0), (0, len(self.tables.answers.left) - hears.shape[1])])
        n, was_seen = self.study.n_queries, np.zeros(len(self.tables.items.std), bool)
        was_seen[n : len(solution.std)] = solution.fit.has_seen(self.study)
        found = left_out(calibration, self.tables, hears, was_seen)
        nodes, cdf = (x[n : len(solution.std)] for x in (found.nodes, found.cdf))
        posterior = solution.posterior._replace(nodes=nodes, cdf=cdf)
        return replace(solution, posterior=posterior).quantiles(levels)


def manageable(study: Study) -> tuple[Study, np.ndarray]:
    """A study small enough for many trials, and the numbers that its references had."""
    n, links = study.n_queries, study.links
    is_known = np.arange(n + study.n_references) >= n
    most = max(_MOST_ITEMS, 2 * study.n_references)
    if len(is_known) <= most:
        return study, np.arange(study.n_references)
    answers = Answers(links.left, links.right, links.outcome, links.weight, links.judge)
    kept = np.sort(sample_of(is_known, ~is_known, answers, fixed_shapes=True)[0][:most])
    return study.of_only(kept), kept[kept >= n] - n

"""A study's posteriors in the labels' own unit. It is all that reports and plots see of a model."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.special import ndtr

from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated import programs
from rankrefine_jax._models.calibrated.blocks import Progress
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.fitted import Model
from rankrefine_jax._models.calibrated.inference import asking
from rankrefine_jax._models.calibrated.model.tables import Tables
from rankrefine_jax._models.calibrated.posteriors import Batch, query_reader
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._numerics.normal import Normal
from rankrefine_jax._workflows.calibrated.fit import Fit, Units

_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_ITEMS_AT_ONCE = 1024


@dataclass(frozen=True)
class SolvedStudy:
    """Arrays over the items have the queries first."""

    fit: Fit
    study: Study
    posterior: Posterior  # in the model's units
    whole: Any = None  # the solver's `Solution`, if the model takes a whole study
    groups: np.ndarray | None = None
    contradictions: tuple[str, ...] = ()  # of a reused fit, as sentences

    @property
    def std(self) -> np.ndarray:
        return self.fit.labels.unit * np.asarray(self.posterior.std, float)

    @property
    def mean(self) -> np.ndarray:
        return self.in_labels(np.asarray(self.posterior.mean))

    @property
    def is_pass_or_fail(self) -> bool:
        model = self.fit.calibration.model
        if not isinstance(model, Model) or self.fit.labels != Units():
            return False
        return (model.scale.low, model.scale.high, model.scale.resolution) == (0, 1, 1)

    @property
    def estimates(self) -> np.ndarray:
        """Each item's median, or for labels of 0 and 1 its probability of a 1."""
        if self.is_pass_or_fail:
            return self.prob_above(0.5)
        return self.quantiles(np.array([0.5]))[:, 0]

    def only(self, item: int) -> "SolvedStudy":
        """Enough to read one item's quantiles."""
        posterior = Posterior._make(x[item : item + 1] for x in self.posterior)
        return SolvedStudy(self.fit, self.study, posterior)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """`(items, levels)`, at the same levels for all the items or at each one's own."""
        nodes, cdf = np.asarray(self.posterior.nodes), np.asarray(self.posterior.cdf)
        levels = np.broadcast_to(levels, (len(cdf), np.shape(levels)[-1]))
        return self.in_labels(_interpolate(levels, cdf, nodes))

    def prob_above(self, threshold: float, *, or_equal: bool = False) -> np.ndarray:
        nodes, cdf = np.asarray(self.posterior.nodes), np.asarray(self.posterior.cdf)
        at = self.fit.labels.scaled(threshold)
        at += (-1 if or_equal else 1) * _ROUNDING * (abs(at) + 1e-3)
        chances = 1 - _interpolate(np.full((len(cdf), 1), at), nodes, cdf)[:, 0]
        return np.where(np.isnan(cdf[:, 0]), np.nan, chances)

    def in_labels(self, scaled: np.ndarray) -> np.ndarray:
        """Undo the scaling. A value, a grade or a limit comes back as that very number."""
        study, labels = self.study, self.fit.labels.restored(scaled)
        exact = np.unique([*study.reference_value, *(x for x in study.bounds if x is not None)])
        if len(exact):
            nearest = exact[np.searchsorted((exact[1:] + exact[:-1]) / 2, labels)]
        else:  # No reference shows the calibration's grades and limits, but they are round numbers.
            nearest = labels.round(3 - int(np.log10(self.fit.labels.unit)))
        is_same = np.abs(labels - nearest) <= _ROUNDING * self.fit.labels.unit * np.abs(scaled)
        return np.where(is_same, nearest, labels)

    def shared_parts(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Draws of the part of each item's normal score that it shares with other items."""
        while True:
            loadings = self.coefficient_loadings
            shared = loadings @ rng.standard_normal(loadings.shape[1], np.float32)
            for loading, members in self.group_loadings:
                shared = shared + loading * rng.standard_normal(members.max() + 1)[members]
            yield shared

    @cached_property
    def own_std(self) -> np.ndarray:
        """Of the rest of each item's normal score."""
        shared = np.square(self.coefficient_loadings).sum(axis=1, dtype=float)
        shared += sum(loading**2 for loading, _ in self.group_loadings)
        return np.sqrt(np.maximum(1 - shared, 1e-4))

    def generator(self, seed: int) -> np.random.Generator:
        """Its own for each result, so that the draws of two fits are independent."""
        salt = zlib.crc32(np.append(self.mean, self.std).tobytes())
        return np.random.default_rng([seed, salt])

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """`(items, n)`. A normal copula joins the items' own posteriors."""
        parts = self.shared_parts(rng)
        shared = np.array([next(parts) for _ in range(n)]).reshape(n, len(self.std)).T
        return self.quantiles(
            ndtr(shared + self.own_std[:, None] * rng.standard_normal(shared.shape))
        )

    @property
    def perceptions(self) -> Normal:
        """Where the judges would place each item."""
        n, parts = (
            self.study.n_queries,
            (self.whole.perception.moments, self.whole.beliefs.perception),
        )
        return jax.tree.map(lambda x, y: np.append(x[:n], np.asarray(y)[n : len(self.std)]), *parts)

    def gains(self, opponents: np.ndarray, threshold: float | None) -> np.ndarray:
        """The worth of comparing each query with each of its `(queries, c)` opponents.

        It is what the answer would tell of the query's side of the threshold, or of its median.
        """
        bars = np.nan_to_num(self.posterior.median)
        bars = bars if threshold is None else 0 * bars + self.fit.labels.scaled(threshold)
        beliefs = jax.device_get((self.whole.beliefs.value, self.whole.perception.masses))
        perceptions, found = self.perceptions, np.empty(opponents.shape)
        for start in range(0, len(opponents), _ITEMS_AT_ONCE):
            rows = np.minimum(start + np.arange(_ITEMS_AT_ONCE), len(opponents) - 1)
            own = jax.tree.map(lambda x: x[rows], beliefs)  # noqa: B023
            theirs = Normal(*(x[opponents[rows]] for x in perceptions))
            found[rows] = asking.gains(self.fit.calibration.model, *own, theirs, bars[rows])
        return found

    @cached_property
    def coefficient_loadings(self) -> np.ndarray:
        """Each item's correlations with the normals behind the coefficients and the parameters."""
        if self.whole is None:
            return np.zeros((len(self.std), 0))
        beliefs, loadings = self.whole.beliefs, self.whole.loadings
        parts = beliefs.per_signal, loadings.signal, beliefs.per_perception, loadings.perception
        per_signal, signal, per_perception, perception = (
            np.asarray(x)[: len(self.std)] for x in parts
        )
        return per_signal[:, None] * signal + per_perception[:, None] * perception

    @cached_property
    def group_loadings(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each grouping, each item's correlation with its group's effect, and that group."""
        if self.whole is None or self.groups is None:
            return []
        loadings = np.asarray(self.whole.loadings.groups).T * np.asarray(
            self.whole.beliefs.per_signal
        )
        return [
            (loading[: len(codes)] * (codes >= 0), np.unique(codes, return_inverse=True)[1])
            for loading, codes in zip(loadings, self.groups.T, strict=True)
        ]

    @cached_property
    def loadings(self) -> tuple[np.ndarray, sparse.csr_array]:
        """All of the normal scores': on the coefficients, then on the groups and on their own."""
        items = np.arange(len(self.std))
        parts = [*self.group_loadings, (self.own_std, items)]
        columns = [sparse.csr_array((np.nan_to_num(x), (items, codes))) for x, codes in parts]
        return np.nan_to_num(self.coefficient_loadings), sparse.hstack(columns, "csr")

    def without_regressor(self, query: int) -> "SolvedStudy":
        """As if one query had no prediction, no scores and no features."""
        tables = self.fit.tables(self.study)
        for column in (tables.items.prediction, tables.items.std, tables.items.scores):
            column[query] = np.nan
        for block in tables.items.features.values():
            block[query] = False if block.dtype == bool else np.nan
        return solve(self.fit, self.study, tables)

    def check(self, key: jax.Array, queries: np.ndarray, settings: Any) -> Any:
        """The `Check` of these queries against NUTS, in the model's units."""
        from rankrefine_jax._models.sampling.neighbourhood import check_items

        given = self.fit.calibration, self.fit.tables(self.study), self.posterior
        return jax.device_get(check_items(key, *given, queries, settings))


@singledispatch
def solve(
    fit: Fit, study: Study, tables: Tables | None = None, progress: Progress | None = None
) -> SolvedStudy:
    """`tables` stands in for the study's own, such as with some values hidden."""
    tables, n = tables or fit.tables(study), study.n_queries + study.n_references
    found = programs.solve(tables, fit.calibration, items=n, progress=progress)
    posterior = jax.tree.map(lambda x: x[:n], found.posterior)
    return SolvedStudy(fit, study, posterior, found, np.asarray(tables.items.groups)[:n])


def left_wins(fit: Fit, left: np.ndarray, right: np.ndarray, judges: np.ndarray) -> np.ndarray:
    """The model's chance that a reference of each `left` value is called greater than `right`."""
    values = fit.labels.scaled(np.append(left, right))
    compared = values, np.ones(len(values)), None, np.tile(judges, 2), None
    return np.asarray(_pair_wins(fit.calibration, Batch((values[0], None), compared)), float)


@jax.jit
def _pair_wins(calibration: Calibration, given: Batch) -> jax.Array:
    return query_reader(calibration, given.per_comparison[0].dtype)(given)[0].pair_wins()


def _interpolate(at: np.ndarray, across: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Along each row, by bisection. At a vertical step, the result is the step's top."""
    rows, last = np.arange(len(at))[:, None], across.shape[1] - 1
    below = np.zeros(at.shape, int)
    for step in 2 ** np.arange(last.bit_length())[::-1]:
        trial = np.minimum(below + step, last)
        below = np.where(across[rows, trial] <= at, trial, below)
    above = np.minimum(below + 1, last)
    x0, x1, y0, y1 = (x[rows, i].astype(float) for x in (across, up) for i in (below, above))
    share = np.clip((at - x0) / np.where(x1 > x0, x1 - x0, np.inf), 0, 1)
    return y0 + share * (y1 - y0)

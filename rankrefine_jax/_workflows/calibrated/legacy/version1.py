"""The calibration file of version 1, whose model sees one query and its references at a time."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from rankrefine_jax._data.study import Comparisons, Study
from rankrefine_jax._models.calibrated import posteriors
from rankrefine_jax._models.calibrated.calibration import Panel
from rankrefine_jax._models.calibrated.information import information_gain
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._numerics.normal import Normal
from rankrefine_jax._workflows.batches import Batch, check_in_batches, map_batches
from rankrefine_jax._workflows.calibrated import formats
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.legacy.version1_model import RANKS, FirstModel
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy, solve

# These names are the format: they stay.
_TABLES = {
    "scale": "label latent position",
    "regressor": (
        "direct_share pivot offset tilt direct_std predictions standings intercept slope "
        "ranked_std typical_std direct_power ranked_power lowest highest shift raw_ratio"
    ),
    "judges": "skill temperature lean nudge own_opinion",
    "opinion": "offset gain echo std blunder range horizon",
}


class FirstFit(Fit):
    limitation = "A calibration of version 1"


class FirstSolution(SolvedStudy):
    def in_labels(self, scaled: np.ndarray) -> np.ndarray:
        """A `std` of 0 freezes its query."""
        labels, study = super().in_labels(scaled), self.study
        if study.std is not None:
            frozen = study.prediction[study.std == 0]
            labels[np.flatnonzero(study.std == 0)] = frozen.reshape(-1, *(1,) * (labels.ndim - 1))
        return labels

    @property
    def perceptions(self) -> Normal:
        return Normal(self.posterior.median, self.posterior.std**2)

    def gains(self, opponents: np.ndarray, threshold: float | None) -> np.ndarray:
        return _gains(self.fit, self.study, opponents, threshold)

    def without_regressor(self, query: int) -> SolvedStudy:
        return solve(*_without_regressor(self.fit, self.study))

    def check(self, key: jax.Array, queries: np.ndarray, settings: Any) -> Any:
        from rankrefine_jax._workflows.calibrated.legacy import version1_check

        def check(key: jax.Array, batch: Batch) -> Any:
            given = posteriors.Batch.of(**arguments(self.fit, self.study, batch))
            return version1_check.check(key, self.fit.calibration, given, settings)

        return check_in_batches(check, key, self.study, queries)


@solve.register
def _solve(fit: FirstFit, study: Study, *_: Any, **__: Any) -> SolvedStudy:
    return FirstSolution(fit, study, _posteriors(fit, study))


def read(content: dict[str, Any]) -> Fit:
    plain = content["model"]
    parts = {
        part: {name: formats.read_finite(plain[part][name]) for name in names.split()}
        for part, names in _TABLES.items()
    }
    regressor, judges = parts["regressor"], parts["judges"]
    sized = [(column, RANKS.shape) for column in parts["scale"].values()]
    sized += [(column, (len(judges["skill"]),)) for column in judges.values()]
    sized += [(regressor["predictions"], (len(regressor["standings"]),))]
    if any(column.shape != shape for column, shape in sized):
        raise ValueError("a table has the wrong length")
    model = FirstModel(**parts, repeat_correlation=formats.read_finite(plain["repeat_correlation"]))
    calibration = formats.read_calibration(content, Panel(*np.zeros((2, 0), np.int32)), model)
    return FirstFit(calibration, formats.read_units(content), tuple(map(str, content["judges"])))


def to_plain(fit: Fit) -> dict[str, Any]:
    status, findings, _, model = fit.calibration
    parts = jax.tree.map(lambda x: np.asarray(x).tolist(), model)._asdict()
    return {
        "version": 1,
        "judges": fit.judges,
        "origin": fit.labels.origin,
        "unit": fit.labels.unit,
        "model": {"status": int(status), "findings": int(findings), **parts},
    }


def arguments(fit: Fit, study: Study, batch: Batch) -> dict[str, Any]:
    """What `posterior` takes after the calibration, for one batch."""
    compared, scaled = study.comparisons, fit.labels.scaled
    weights = np.zeros(batch.mask.shape)
    correlation = float(fit.calibration.model.repeat_correlation)
    weights[batch.mask] = _weights(compared, batch.positions[batch.mask], correlation)
    return {
        "prediction": scaled(batch.take(study.prediction)),
        "ref_values": scaled(study.reference_value[batch.pad(compared.reference, 0)]),
        "outcomes": batch.pad(compared.outcome, np.nan),
        "std": None if study.std is None else batch.take(study.std) / fit.labels.unit,
        "weights": weights,
        "judges": fit.judge_codes(study)[batch.pad(compared.judge, 0)],
        "query_on_left": batch.pad(compared.query_on_left, False),
    }


def _posteriors(fit: Fit, study: Study) -> Posterior:
    """The queries', followed by the references' own values."""
    values = fit.labels.scaled(study.reference_value)
    met = np.bincount(
        np.append(study.links.left, study.links.right), minlength=study.n_queries + len(values)
    )
    known = Posterior(
        values,
        values,
        0 * values,
        0 * met[: len(values)],
        met[study.n_queries :],
        values[:, None],
        np.linspace(0, 1, 2)[None],
    )
    if not study.n_queries:
        return known._replace(
            nodes=np.tile(known.nodes, 2), cdf=np.tile(known.cdf, (len(values), 1))
        )
    found = map_batches(
        lambda x: posteriors.posterior(fit.calibration, **arguments(fit, study, x)), study.counts
    )
    known = known._replace(cdf=np.linspace(0, 1, found[-1].shape[1]))
    rows = (
        np.broadcast_to(y, (len(values), *x.shape[1:])) for x, y in zip(found, known, strict=True)
    )
    return Posterior(*map(np.concatenate, zip(found, rows, strict=True)))


def _gains(fit: Fit, study: Study, opponents: np.ndarray, threshold: float | None) -> np.ndarray:
    """The information gain, read off a table of references. Another query is worth nothing."""
    values = fit.labels.scaled(study.reference_value)
    table = np.quantile(values, np.linspace(0, 1, 64), method="nearest")
    scaled = None if threshold is None else fit.labels.scaled(threshold)

    def solve(batch: Batch) -> list[Any]:
        given = arguments(fit, study, batch)
        return [information_gain(fit.calibration, candidates=table, threshold=scaled, **given)]

    references = np.maximum(opponents - study.n_queries, 0)
    nearest = np.searchsorted((table[1:] + table[:-1]) / 2, values)[references]
    found = np.take_along_axis(map_batches(solve, study.counts)[0], nearest, axis=1)
    return np.where(opponents < study.n_queries, 0, found / 2)  # about the variance that it moves


def _without_regressor(fit: Fit, study: Study) -> tuple[Fit, Study]:
    """The same judges, with the references' distribution in place of the regressor."""
    model = fit.calibration.model
    regressor, opinion = model.regressor, model.opinion
    zero = 0 * regressor["slope"]
    std = np.sqrt(
        opinion["std"] ** 2 + opinion["echo"] ** 2 * (1 - regressor["slope"] ** 2).clip(0)
    )
    flat = dict.fromkeys(("direct_share", "intercept", "slope"), zero) | {"ranked_std": zero + 1}
    opinion = opinion | {"gain": zero + 1, "echo": zero, "std": std}
    model = model._replace(regressor=regressor | flat, opinion=opinion)
    typical = np.full(study.n_queries, fit.labels.restored(regressor["pivot"]))
    fit = replace(fit, calibration=fit.calibration._replace(model=model))
    return fit, replace(study, prediction=typical, std=None)


def _weights(comparisons: Comparisons, rows: np.ndarray, repeat_correlation: float) -> np.ndarray:
    """One judge's answers to one pair share a weight of 1, and other judges' are discounted."""

    def continues(keys: np.ndarray) -> np.ndarray:
        return np.diff(keys[rows], prepend=-1) == 0

    same_pair = continues(comparisons.query) & continues(comparisons.reference)
    pair = np.cumsum(~same_pair)
    question = np.cumsum(~(same_pair & continues(comparisons.judge)))
    weights = 1 / np.bincount(question)[question]
    return weights / (1 + (np.bincount(pair, weights)[pair] - 1).clip(0) * repeat_correlation)

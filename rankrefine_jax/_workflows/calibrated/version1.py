"""A study under a calibration of version 1, which sees one query and its references at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from rankrefine_jax._data.study import Comparisons, Study
from rankrefine_jax._models.calibrated.information import information_gain
from rankrefine_jax._models.calibrated.queries import posterior
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._workflows.batches import Batch, map_batches
from rankrefine_jax._workflows.calibrated.fit import Fit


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


def posteriors(fit: Fit, study: Study) -> Posterior:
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
        lambda x: posterior(fit.calibration, **arguments(fit, study, x)), study.counts
    )
    known = known._replace(cdf=np.linspace(0, 1, found[-1].shape[1]))
    rows = (
        np.broadcast_to(y, (len(values), *x.shape[1:])) for x, y in zip(found, known, strict=True)
    )
    return Posterior(*map(np.concatenate, zip(found, rows, strict=True)))


def gains(fit: Fit, study: Study, opponents: np.ndarray, threshold: float | None) -> np.ndarray:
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


def without_regressor(fit: Fit, study: Study) -> tuple[Fit, Study]:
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

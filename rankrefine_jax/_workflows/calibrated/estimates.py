"""The calibrated posteriors of a study's queries, a batch at a time."""

from typing import Any, NamedTuple

import numpy as np

from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.inference import posterior
from rankrefine_jax._numerics.compiling import in_haste
from rankrefine_jax._workflows.batches import Batch, batches, map_batches
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.repeats import own_weights

_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class Estimates(NamedTuple):
    """In label units, one row for each query."""

    quantiles: np.ndarray  # (queries, levels)
    std: np.ndarray
    status: np.ndarray
    prob_above: np.ndarray  # (queries,), or (queries, 0) with no threshold


def arguments(fit: Fit, study: Study, batch: Batch) -> dict[str, Any]:
    """What `posterior` takes after the calibration, for one batch."""
    compared = study.comparisons
    weights = np.zeros(batch.mask.shape)
    rows = batch.positions[batch.mask]
    weights[batch.mask] = own_weights(compared, rows, float(fit.model.repeat_correlation))
    typical = np.full(len(batch.mask), fit.model.regressor.typical_std, float)
    return {
        "prediction": fit.scaled(batch.take(study.prediction)),
        "ref_values": fit.scaled(study.reference_value[batch.pad(compared.reference, 0)]),
        "outcomes": batch.pad(compared.outcome, np.nan),
        "std": typical if study.std is None else batch.take(study.std) / fit.unit,
        "weights": weights,
        "judges": fit.judge_codes(study)[batch.pad(compared.judge, 0)],
        "query_on_left": batch.pad(compared.query_on_left, False),
    }


def compile_ahead(study: Study, blank: Fit) -> None:
    """Compile what `estimate` will run first, if the job is small."""
    batch = next(batches(study.counts), None)
    if batch and batch.is_small:
        in_haste(posterior).lower(blank.model, **arguments(blank, study, batch)).compile()


def estimate(
    fit: Fit, study: Study, levels: np.ndarray, threshold: np.ndarray | float | None = None
) -> Estimates:
    """The quantiles at `levels`, and the chance to exceed a threshold: one, or one per query."""
    thresholds = np.broadcast_to(0.0 if threshold is None else threshold, study.n_queries)

    def solve(batch: Batch) -> list[Any]:
        solver = in_haste(posterior) if batch.is_small else posterior
        result = solver(fit.model, **arguments(fit, study, batch))
        above = (
            np.zeros((len(batch.mask), 0))
            if threshold is None
            else result.prob_above(fit.scaled(batch.take(thresholds)))
        )
        return [np.asarray(result.quantile(levels)).T, result.std, result.status, above]

    quantiles, std, status, above = map_batches(solve, study.counts)
    quantiles = _in_labels(quantiles.astype(float), fit, study)
    if study.std is not None:
        quantiles[study.std == 0] = study.prediction[study.std == 0, None]
    return Estimates(quantiles, fit.unit * std.astype(float), status, above.astype(float))


def _in_labels(scaled: np.ndarray, fit: Fit, study: Study) -> np.ndarray:
    """Undo the scaling. A grade or an assay's limit comes back as that very number."""
    values, ties = np.unique(study.reference_value, return_counts=True)
    labels = fit.origin + fit.unit * scaled
    if (ties > 1).any():
        tied = values[ties > 1]
        nearest = tied[np.searchsorted((tied[1:] + tied[:-1]) / 2, labels)]
        is_tie = np.abs(labels - nearest) <= _ROUNDING * fit.unit * np.abs(scaled)
        labels[is_tie] = nearest[is_tie]
    return labels

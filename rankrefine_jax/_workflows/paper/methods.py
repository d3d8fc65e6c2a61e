"""The paper's variants and its baselines, each as a function from a study to result columns."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from rankrefine_jax._data.messages import InputError, logger
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.paper import baselines
from rankrefine_jax._models.paper.baselines import Estimate
from rankrefine_jax._models.paper.refinement import Refined, refine
from rankrefine_jax._workflows.batches import Batch, map_batches
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.settings import choose_std, choose_temperature, measure_judge

Columns = dict[str, np.ndarray]

# Once a result lies this many of its own stds from the origin, float32 rounding starts to show.
_FARTHEST_FROM_ORIGIN = 1000
_MOST_ORIGINS = 3


def paper_variant(study: Study, options: Options) -> Columns:
    """`gated`, `temp`, `mle` and `map`: the posterior's mode, with a Laplace interval."""
    std = choose_std(study, options)
    temperature = choose_temperature(study, options)
    prior = reference_prior(study) if options.method == "map" else None

    def solve(batch: Batch, origin: np.ndarray) -> Refined:
        scaled_prior = prior and (
            (prior[0] - origin) / temperature,
            np.full_like(origin, prior[1] / temperature),
        )
        return refine(
            (batch.take(study.prediction) - origin) / temperature,
            batch.take(std) / temperature,
            (_reference_values(study, batch) - origin[:, None]) / temperature,
            _outcomes(study, batch),
            temperature=1.0,
            prior=scaled_prior,
        )

    value, refined_std, status = _solve_near_origin(study, solve, scale=temperature)
    untouched = (std == 0) | ((study.counts == 0) & (prior is None))
    value[untouched], refined_std[untouched] = study.prediction[untouched], std[untouched]
    return _normal_columns(value, refined_std, status, options.level)


def rankrefine(study: Study, options: Options) -> Columns:
    std = choose_std(study, options)
    measure_judge(study)

    def solve(batch: Batch, origin: np.ndarray) -> Estimate:
        return baselines.rankrefine(
            batch.take(study.prediction) - origin,
            batch.take(std),
            _reference_values(study, batch) - origin[:, None],
            _outcomes(study, batch),
        )

    value, refined_std, status = _solve_near_origin(study, solve, scale=1.0)
    untouched = (std == 0) | (study.counts == 0)
    value[untouched], refined_std[untouched] = study.prediction[untouched], std[untouched]
    return _normal_columns(value, refined_std, status, options.level)


def projection(study: Study, options: Options) -> Columns:
    """Each result is the prediction or a reference's value, to the last digit."""
    from scipy.stats import rankdata

    measure_judge(study)

    def solve(batch: Batch) -> list[np.ndarray]:
        prediction, values = batch.take(study.prediction), _reference_values(study, batch)
        # Projection needs only each gap's side and its rank by size, which float32 holds exactly.
        gaps = values - prediction[:, None]
        ranks = np.sign(gaps) * rankdata(np.abs(gaps), method="min", axis=1)
        result = baselines.projection(0.0, ranks, _outcomes(study, batch))
        rank = np.asarray(result.value)
        chosen = values[np.arange(len(values)), np.argmax(ranks == rank[:, None], axis=1)]
        return [np.where(rank == 0, prediction, chosen), np.asarray(result.status)]

    value, status = map_batches(solve, study.counts)
    return _normal_columns(value, np.full_like(value, np.nan), status, options.level)


def reference_prior(study: Study) -> tuple[float, float]:
    mean, spread = float(study.reference_value.mean()), float(study.reference_value.std())
    if spread == 0:
        raise InputError(
            "The method 'map' takes its prior from the references, which all have one value. "
            "Add references, or choose 'mle'."
        )
    logger.info("Prior: mean %.4g and std %.4g, from the references.", mean, spread)
    return mean, spread


def _reference_values(study: Study, batch: Batch) -> np.ndarray:
    return study.reference_value[batch.pad(study.comparisons.reference, 0)]


def _outcomes(study: Study, batch: Batch) -> np.ndarray:
    return batch.pad(study.comparisons.outcome, np.nan).astype(float)


def _solve_near_origin(
    study: Study, solve: Callable[[Batch, np.ndarray], Refined | Estimate], scale: float
) -> list[np.ndarray]:
    """Value, std and status in float64, from a solver that works in `(label - origin) / scale`.

    Each query's origin starts at its prediction, and follows a result that lands far from there.
    """

    def solve_batch(batch: Batch) -> list[np.ndarray]:
        value = batch.take(study.prediction)
        std, status = np.zeros_like(value), np.zeros(len(value), np.int32)
        pending = np.ones(len(value), bool)
        for _ in range(_MOST_ORIGINS):
            result = solve(batch, value)
            shift = np.asarray(result.value, float) * scale
            value = np.where(pending, value + shift, value)
            std = np.where(pending, np.asarray(result.std, float) * scale, std)
            status = np.where(pending, result.status, status)
            pending &= np.abs(shift) > _FARTHEST_FROM_ORIGIN * std
            if not pending.any():
                break
        return [value, std, status]

    return map_batches(solve_batch, study.counts)


def _normal_columns(
    value: np.ndarray, std: np.ndarray, status: np.ndarray, level: float
) -> Columns:
    reach = NormalDist().inv_cdf(0.5 + level / 2) * std
    return {
        "refined": value,
        "refined_std": std,
        "lower": value - reach,
        "upper": value + reach,
        "status": status,
    }

"""What kind of labels the references have: exact, graded, piled at a limit, or positive."""

import numpy as np

from rankrefine_jax._models.calibrated.model.features import ItemArrays
from rankrefine_jax._models.calibrated.model.warp import KNOTS, Scale

_LEAST_PILE = 3


def scale_of(items: ItemArrays, bounds: np.ndarray) -> Scale:
    is_known = np.isfinite(items.values)
    values = np.asarray(items.values)[is_known] if is_known.any() else np.zeros(1)
    predictions = np.asarray(items.prediction)[np.isfinite(items.prediction)]
    distinct, place = np.unique(values, return_inverse=True)
    # Values that are only limits tie for that reason, and are no grade or pile.
    is_exact = np.asarray(items.censored)[is_known] == 0 if is_known.any() else np.ones(1)
    counts = np.maximum(np.bincount(place, is_exact), 1)
    middles = (distinct[1:] + distinct[:-1]) / 2 if len(distinct) > 1 else distinct
    inner = np.quantile(middles, np.arange(1, KNOTS - 1) / (KNOTS - 1), method="inverted_cdf")
    knots = np.concatenate([distinct[:1], inner, distinct[-1:]])
    unit = _first_guess(items, is_known, np.median(values))

    step = _grade(distinct, counts.sum())
    low, high = bounds
    lowest, highest = _is_piled(counts, step > 0) & ~_is_passed(items, unit)
    low = distinct[0] if lowest and not np.isfinite(low) else low
    high = distinct[-1] if highest and not np.isfinite(high) else high
    least = min(distinct[0], predictions.min(initial=np.inf))
    if least >= 0 and not np.isfinite(low) and (distinct[0] == 0 or step):
        low = 0.0
    is_positive = least >= 0 and distinct[0] > 0 and not np.isfinite(low)
    # One value alone, however often, cannot show that the labels are exact.
    resolution = unit if len(distinct) == 1 and len(values) > 1 else step
    return Scale(knots, unit, resolution, step > 0, low, high, 0.0 if is_positive else -np.inf)


def robust_spread(deviations: np.ndarray) -> float:
    """The root mean square, with the largest tenth cut down to size unless the rest are all 0."""
    sizes = np.abs(deviations)
    if not sizes.any():
        return 0.0
    cap = np.quantile(sizes, 0.9, method="lower") or np.median(sizes[sizes > 0])
    return float(cap * np.sqrt(np.mean(np.minimum(sizes / cap, 1.5) ** 2)))


def _first_guess(items: ItemArrays, is_known: np.ndarray, centre: float) -> float:
    """The references' errors, with the weight of one of them given to whatever else is known."""
    values, prediction, std = (np.asarray(x) for x in (items.values, items.prediction, items.std))
    errors = (values - np.where(np.isfinite(prediction), prediction, centre))[is_known]
    predicted = prediction[np.isfinite(prediction)]
    measured = robust_spread(errors)
    expected = (
        robust_spread(std[np.isfinite(std)])
        or robust_spread(predicted - np.median(predicted) if len(predicted) else predicted)
        or robust_spread(values[is_known] - centre)
        or measured
        or abs(centre)
        or 1.0
    )
    share = 1 / (1 + len(errors) ** 2)
    return float(max(measured, 1e-3 * expected) ** (1 - share) * expected**share)


def _is_piled(counts: np.ndarray, is_graded: bool) -> np.ndarray:
    """Whether the least and the greatest value are tied far more often than the others."""
    if len(counts) < 3:
        return (counts[[0, -1]] >= _LEAST_PILE) & (len(counts) == 2)
    usual = np.median(counts[1:-1]) if is_graded else counts[1:-1].max() / 2
    return counts[[0, -1]] >= max(_LEAST_PILE, 2 * usual + 1)


def _is_passed(items: ItemArrays, unit: float) -> np.ndarray:
    """Whether predictions lie well past the references', at each end: that is no limit."""
    is_predicted = np.isfinite(items.prediction)
    tested = np.asarray(items.prediction)[is_predicted & np.isfinite(items.values)]
    if not len(tested):
        return np.zeros(2, bool)
    low, high = np.quantile(np.asarray(items.prediction)[is_predicted], [0.001, 0.999])
    return np.array([low < tested.min() - 2 * unit, high > tested.max() + 2 * unit])


def _grade(distinct: np.ndarray, count: int) -> float:
    """The step between grades, or 0 unless many labels are tied and all lie on one lattice."""
    if len(distinct) < 2 or count - len(distinct) < max(_LEAST_PILE, 0.4 * count):
        return 0.0
    gaps = np.diff(distinct)
    steps = np.round(gaps / gaps.min())
    step = gaps.sum() / steps.sum()
    is_lattice = np.allclose(gaps / step, steps, rtol=0, atol=0.02) and np.median(steps) <= 1.5
    return float(step) if is_lattice else 0.0

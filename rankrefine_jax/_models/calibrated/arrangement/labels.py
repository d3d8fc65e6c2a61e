"""What kind of labels the references have: exact, graded, piled at a limit, or positive."""

import numpy as np

from rankrefine_jax._models.calibrated.model.tables import Items, Labels
from rankrefine_jax._models.calibrated.model.warp import KNOTS, Scale

_LEAST_PILE = 3
_FEWEST_TO_TRIM = 10  # references
_FENCE = 2.5  # times the range of their middle 80%, from its centre


def values_by_item(labels: Labels, items: int) -> np.ndarray:
    """The mean of each item's labels, and NaN for a query."""
    is_given = np.isfinite(labels.value)
    item, value = labels.item[is_given], labels.value[is_given]
    counts = np.bincount(item, minlength=items)
    return np.bincount(item, value, items) / np.where(counts > 0, counts, np.nan)


def scale_of(items: Items, labels: Labels, bounds: np.ndarray) -> Scale:
    by_item, is_given = values_by_item(labels, len(items.prediction)), np.isfinite(labels.value)
    values, predictions = (x[np.isfinite(x)] for x in (by_item, np.asarray(items.prediction)))
    distinct, place = np.unique(labels.value[is_given], return_inverse=True)
    # Limits tie because they are limits, and noisy labels are not the values, so neither counts.
    is_noisy = np.any(labels.std[is_given] != 0)
    counts = np.maximum(np.bincount(place, labels.censored[is_given] == 0) * (not is_noisy), 1)
    unit = _first_guess(by_item, items)

    is_pass_or_fail = np.isin(distinct, (0, 1)).all() and np.all(np.abs(predictions - 0.5) <= 0.5)
    if is_pass_or_fail and counts.sum() > _LEAST_PILE:
        step, found = 1.0, [0.0, 1.0]
    else:
        step = _grade(distinct, counts.sum())
        is_piled = _is_piled(counts, step > 0) & ~_is_passed(by_item, items, unit)
        found = np.where(is_piled, distinct[[0, -1]], [-np.inf, np.inf]).tolist()
    low, high = np.where(np.isfinite(bounds), bounds, found)
    is_unsigned = min(distinct[0], predictions.min(initial=np.inf)) >= 0 and not np.isfinite(low)
    low = 0.0 if is_unsigned and (distinct[0] == 0 or step) else low
    floor = 0.0 if is_unsigned and not np.isfinite(low) else -np.inf

    unit = max(unit, step / 2)
    knots = _knots(values, np.isfinite(floor))
    # One value alone, however often, cannot show that the labels are exact.
    resolution = step or (unit if len(distinct) == 1 and counts.sum() > 1 else 0.0)
    grade = np.quantile(values, 0.5, method="lower") if step else np.inf
    return Scale(knots, unit, resolution, grade, low, high, floor)


def _knots(values: np.ndarray, is_positive: bool) -> np.ndarray:
    """Quantiles between the distinct values, and at each end a little past the last of them.

    The outermost references place no knot, so that a blunder cannot make room for itself.
    """
    ordered = np.sort(np.log(values) if is_positive else values)
    low, high = (
        np.quantile(ordered, 0.1, method="higher"),
        np.quantile(ordered, 0.9, method="lower"),
    )
    if len(ordered) >= _FEWEST_TO_TRIM:
        ordered = ordered[1:-1]
    if len(ordered) >= _FEWEST_TO_TRIM // 2 and low < high:
        ordered = ordered[np.abs(ordered - (low + high) / 2) <= _FENCE * (high - low)]
    distinct = np.unique(ordered)
    middles = (distinct[1:] + distinct[:-1]) / 2 if len(distinct) > 1 else distinct
    inner = np.quantile(middles, np.arange(1, KNOTS - 1) / (KNOTS - 1), method="inverted_cdf")
    margin = np.ptp(distinct) / (4 * KNOTS)
    knots = np.concatenate([distinct[:1] - margin, inner, distinct[-1:] + margin])
    return np.exp(knots) if is_positive else knots


def robust_spread(deviations: np.ndarray) -> float:
    """The root mean square, with the largest tenth cut down to size unless the rest are all 0."""
    sizes = np.abs(deviations)
    if not sizes.any():
        return 0.0
    cap = np.quantile(sizes, 0.9, method="lower") or np.median(sizes[sizes > 0])
    return float(cap * np.sqrt(np.mean(np.minimum(sizes / cap, 1.5) ** 2)))


def _first_guess(values: np.ndarray, items: Items) -> float:
    """The references' errors, with the weight of one of them given to whatever else is known."""
    prediction, std, is_known = (
        np.asarray(items.prediction),
        np.asarray(items.std),
        np.isfinite(values),
    )
    centre = np.median(values[is_known])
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
    if np.ptp(values[is_known]) == 0 and not measured:
        return float(expected)
    share = 1 / (1 + len(errors) ** 2)
    return float(max(measured, 1e-3 * expected) ** (1 - share) * expected**share)


def _is_piled(counts: np.ndarray, is_graded: bool) -> np.ndarray:
    """Whether the least and the greatest value are tied far more often than the others."""
    if len(counts) < 3:
        return (counts[[0, -1]] >= _LEAST_PILE) & (len(counts) == 2)
    usual = np.median(counts[1:-1]) if is_graded else counts[1:-1].max() / 2
    return counts[[0, -1]] >= max(_LEAST_PILE, 2 * usual + 1)


def _is_passed(values: np.ndarray, items: Items, unit: float) -> np.ndarray:
    """Whether predictions lie well past the references', at each end: that is no limit."""
    is_predicted = np.isfinite(items.prediction)
    tested = np.asarray(items.prediction)[is_predicted & np.isfinite(values)]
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

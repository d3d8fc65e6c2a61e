"""Detects references whose predictions come from a model that was trained on them.

Small errors alone prove nothing, since a regressor may be that good. The warning needs a second
sign that the queries are predicted worse than the references.
"""

import numpy as np

from rankrefine_jax._data.messages import warn
from rankrefine_jax._data.study import Study

_FEWEST_REFERENCES = 8
_MOST_COMPARISONS = 200_000
_GAP_BINS = 5


def warn_if_in_sample(study: Study) -> None:
    if sign := _sign_of_training(study):
        warn(
            f"The references' predictions look in-sample: {sign}. That makes the regressor seem "
            "better than it is, and the intervals too narrow. Use out-of-bag or cross-validated "
            "predictions, as rankrefine_jax.regressors gives them."
        )


def _sign_of_training(study: Study) -> str | None:
    values, predicted = study.reference_value, study.reference_prediction
    if predicted is None or len(values) < _FEWEST_REFERENCES or np.ptp(values) == 0:
        return None
    if np.isnan(predicted).any() or np.isnan(study.prediction).any():
        return None
    error = float(np.sqrt(np.mean((predicted - values) ** 2)))
    r_squared = 1 - (error / values.std()) ** 2
    if error <= 1e-6 * values.std():
        return "they equal the values"
    if r_squared < 0.7 or not study.n_queries:
        return None

    noise = 1 / np.sqrt(2 * len(values))  # the standard error of a spread's logarithm
    excess = _excess_contradictions(study, predicted, error)
    if excess is not None and excess > 3:
        return "the judge contradicts the queries' predictions more often than theirs"
    if study.std is not None:
        std = float(np.median(study.std))
        if error < std * min(0.5, np.exp(-3 * noise)):
            return f"their error is {error:.3g}, where the queries' std is {std:.3g}"
    elif r_squared > (0.99 if excess is None else 0.9999):
        return f"they reach R^2 = {r_squared:.5f}, and nothing shows that the queries' do too"
    # A model that has memorised its labels spreads them wider than its honest, shrunken guesses.
    noise = np.hypot(noise, 1 / np.sqrt(2 * study.n_queries))
    queries, references = (np.abs(x - np.median(x)).mean() for x in (study.prediction, predicted))
    if r_squared < 0.95 and queries < references * min(0.7, np.exp(-3.5 * noise)):
        return f"they reach R^2 = {r_squared:.2f}, and vary far more than the queries' do"
    return None


def _excess_contradictions(study: Study, predicted: np.ndarray, error: float) -> float | None:
    """By how many standard errors the judge contradicts queries' predictions more than references'.

    Only gaps that the references' errors could hardly bridge are counted, and like gaps are
    compared with like. None if there are too few.
    """
    values = study.reference_value
    pairs, comparisons = study.pairs, study.comparisons
    some_pairs, some = (
        slice(0, None, 1 + len(x) // _MOST_COMPARISONS) for x in (pairs, comparisons)
    )
    left, right, outcome = (
        pairs.left[some_pairs],
        pairs.right[some_pairs],
        pairs.outcome[some_pairs],
    )
    # Each reference of a pair plays the query in turn.
    player, opponent = np.concatenate([left, right]), np.concatenate([right, left])
    own = _clear_cases(
        player, predicted[player] - values[opponent], np.concatenate([outcome, 1 - outcome]), error
    )
    query, reference = comparisons.query[some], comparisons.reference[some]
    queries = _clear_cases(
        query, study.prediction[query] - values[reference], comparisons.outcome[some], error
    )
    if min(len(np.unique(own[0])), len(np.unique(queries[0]))) < _FEWEST_REFERENCES:
        return None

    edges = np.quantile(own[1], np.arange(1, _GAP_BINS) / _GAP_BINS)
    bins = [np.searchsorted(edges, gaps) for _, gaps, _ in (own, queries)]
    sizes = [np.bincount(index, minlength=_GAP_BINS) for index in bins]
    weights = sizes[0] * sizes[1] / np.maximum(sizes[0] + sizes[1], 1)
    if weights.sum() < 20:
        return None
    rates, variances = [], []
    for (items, _, contradicted), index, size in zip((own, queries), bins, sizes, strict=True):
        share = weights[index] / weights.sum() / size[index]
        means = np.bincount(index, contradicted)[index] / size[index]
        rates.append(np.sum(share * contradicted))
        # An item's comparisons err together, so the item is the unit of the variance.
        by_item = np.bincount(items, share * (contradicted - means))
        variances.append(np.sum(by_item**2) + np.sum(share**2) / 100)
    # Every pair was counted from both of its sides.
    return float((rates[1] - rates[0]) / np.sqrt(2 * variances[0] + variances[1]))


def _clear_cases(
    items: np.ndarray, gaps: np.ndarray, outcomes: np.ndarray, error: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the predicted gap is clear: the item, the gap's size and whether it is contradicted."""
    clear = np.abs(gaps) > 2 * error
    contradicted = np.where(gaps > 0, 1 - outcomes, outcomes)
    return items[clear], np.abs(gaps[clear]), contradicted[clear]

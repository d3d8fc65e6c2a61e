"""The closed-form part of the fit: the regressor's line, and where the optimiser starts."""

import numpy as np

from rankrefine_jax._models.calibrated.fit.labels import Ranks
from rankrefine_jax._models.calibrated.fit.observations import Observations, Staged
from rankrefine_jax._models.calibrated.regressor import Regressor

_STANDINGS = np.linspace(-3.0, 3.0, 25)
_NORMAL_STD_PER_MEAN_ERROR = np.sqrt(np.pi / 2)


def label_spread(seen: Observations) -> float:
    """The labels' standard deviation, or the next best unit where they are all equal."""
    for values in (seen.ref_values, np.append(seen.ref_values, seen.prediction)):
        if np.nanmax(values) > np.nanmin(values):
            return float(np.nanstd(values))
    return float(np.mean(seen.std[seen.std > 0])) if np.any(seen.std > 0) else 1.0


def first_regressor(seen: Observations, spread: float) -> Regressor:
    """The regressor as it is given, corrected only as far as the references clearly demand."""
    known = ~np.isnan(seen.ref_prediction)
    values, predicted = seen.ref_values[known], seen.ref_prediction[known]
    pivot = predicted.mean() if known.any() else np.nanmean(seen.ref_values)
    offset, tilt = _significant_line(predicted - pivot, values - predicted)
    misses = np.abs(values - predicted - offset - tilt * (predicted - pivot))
    residual = max(_NORMAL_STD_PER_MEAN_ERROR * misses.sum() / max(len(misses), 1), 1e-5 * spread)

    stds = seen.std[seen.std > 0]
    stated = np.exp(np.log(stds).mean()) if len(stds) else spread
    width = np.exp(np.average(np.log([residual, stated]), weights=[len(values), 0.5]))

    everyone = seen.prediction[~np.isnan(seen.prediction)]
    everyone = everyone if len(everyone) else np.array([pivot])
    # The predictions that stand for the references' pool: their own, or else the queries'.
    peers = predicted if len(predicted) > 1 else everyone
    # A calibrated regressor's predictions vary by its correlation with the labels.
    slope = min(abs(1 + tilt) * peers.std() / spread, 0.95)
    fields: dict[str, Staged] = dict(
        direct_share=0.5,
        pivot=pivot,
        offset=offset,
        tilt=tilt,
        shift=0.0,
        direct_std=width,
        **_standings(everyone, peers),
        intercept=0.0,
        slope=slope,
        ranked_std=np.sqrt(1 - slope**2),
        typical_std=stated if len(stds) else width,
        direct_power=0.5 if known.any() else 1.0,
        ranked_power=0.2,
        lowest=predicted.min() if known.any() else pivot - 1e6 * spread,
        highest=predicted.max() if known.any() else pivot + 1e6 * spread,
        raw_ratio=max(np.abs(values - predicted - offset).sum() / (misses.sum() or np.inf), 1.0),
    )
    return Regressor(**fields)


def _significant_line(centred: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """Least squares, with each coefficient shrunk to 0 unless it stands out from its noise."""
    count, leverage = len(errors), centred @ centred
    if count < 4:
        return 0.0, 0.0
    # Each coefficient is a weighted sum of the errors, and its variance follows from the weights.
    weights = np.stack([np.full(count, 1 / count), centred / (leverage or 1)])
    line = weights @ errors
    variance = weights**2 @ (errors - line[0] - line[1] * centred) ** 2 * count / (count - 2)
    bar = 4 * (1 + 6 / (count - 2)) * variance
    offset, tilt = line - np.divide(bar, line, out=line.copy(), where=line**2 > bar)
    return offset, tilt


def _standings(everyone: np.ndarray, peers: np.ndarray) -> dict[str, np.ndarray]:
    ranks = Ranks.of(everyone)
    quantiles = ranks.quantile(_STANDINGS)
    first, last = ranks.span(quantiles)
    scores = ranks.score((first + last) / 2)
    of_peers = np.interp(peers, quantiles, scores)
    standings = (scores - of_peers.mean()) / max(of_peers.std(), 0.2)
    return {"predictions": quantiles, "standings": standings}

"""The closed-form part of the fit: the regressor's line, and where the optimiser starts."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._arrays.calibrated.regressor import Regressor
from rankrefine_jax._arrays.calibrated.sample import Observations
from rankrefine_jax._arrays.calibrated.scale import Ranks

_STANDINGS = np.linspace(-3.0, 3.0, 25)


def label_spread(seen: Observations) -> Array:
    """The labels' standard deviation, or the next best unit where they are all equal."""
    everything = jnp.concatenate([seen.ref_values, seen.prediction])
    spread = jnp.ones((), everything.dtype)
    for values in (everything, seen.ref_values):
        varies = jnp.nanmax(values) > jnp.nanmin(values)
        spread = jnp.where(varies, _deviation(values, ~jnp.isnan(values)), spread)
    return spread


def first_regressor(seen: Observations, spread: Array) -> Regressor:
    """The regressor as it is given, corrected only as far as the references clearly demand."""
    ref_prediction = seen.prediction[: len(seen.ref_values)]
    known = ~jnp.isnan(ref_prediction + seen.ref_values)
    count = jnp.sum(known, dtype=spread.dtype)
    pivot = jnp.where(count > 0, _mean(ref_prediction, known), jnp.nanmean(seen.ref_values))
    centred = jnp.where(known, ref_prediction - pivot, 0) / spread
    errors = jnp.where(known, seen.ref_values - ref_prediction, 0) / spread
    offset, tilt = _significant_line(centred, errors, known)
    residual = jnp.maximum(1.25 * _mean(jnp.abs(errors - offset - tilt * centred), known), 1e-5)

    has_std = seen.std > 0
    stated = _mean(jnp.log(jnp.where(has_std, seen.std, spread) / spread), has_std)
    log_width = (count * jnp.log(residual) + 0.5 * stated) / (count + 0.5)
    typical_std = spread * jnp.exp(jnp.where(has_std.any(), stated, log_width))

    # The predictions that stand for the references' pool: their own, or else the queries'.
    is_predicted = ~jnp.isnan(seen.prediction)
    peers = jnp.where(count > 1, jnp.pad(known, (0, len(is_predicted) - len(known))), is_predicted)
    predictions, standings = _standings(
        jnp.where(is_predicted.any(), seen.prediction, pivot), peers
    )
    # A calibrated regressor's predictions vary by its correlation with the labels.
    slope = jnp.minimum(jnp.abs(1 + tilt) * _deviation(seen.prediction, peers) / spread, 0.95)
    zero = jnp.zeros_like(spread)
    return Regressor(
        direct_share=zero + 0.5,
        pivot=pivot,
        offset=offset * spread,
        tilt=tilt,
        direct_std=spread * jnp.exp(log_width),
        predictions=predictions,
        standings=standings,
        intercept=zero,
        slope=slope,
        ranked_std=jnp.sqrt(1 - slope**2),
        typical_std=typical_std,
        direct_power=jnp.where(count > 0, zero + 0.5, 1),
        ranked_power=zero + 0.2,
    )


def _significant_line(centred: Array, errors: Array, known: Array) -> tuple[Array, Array]:
    """Least squares, with each coefficient shrunk to 0 unless it stands out from its noise."""
    count = jnp.sum(known, dtype=errors.dtype)
    leverage = jnp.sum(centred**2) + 1e-12
    offset, tilt = _mean(errors, known), jnp.sum(centred * errors) / leverage
    residuals = jnp.where(known, errors - offset - tilt * centred, 0)
    freedom = jnp.maximum(count - 2, 1e-3)
    threshold = 4 * (1 + 6 / freedom) * count / freedom

    def shrink(estimate: Array, variance: Array) -> Array:
        kept = jnp.maximum(1 - threshold * variance / (estimate**2 + 1e-20), 0)
        return jnp.where(count > 3, estimate * kept, 0)

    return (
        shrink(offset, _mean(residuals**2, known) / jnp.maximum(count, 1)),
        shrink(tilt, jnp.sum((centred * residuals / leverage) ** 2)),
    )


def _standings(prediction: Array, peers: Array) -> tuple[Array, Array]:
    ranks = Ranks.of(prediction)
    quantiles = ranks.quantile(jnp.asarray(_STANDINGS, prediction.dtype))
    first, last = ranks.span(quantiles)
    scores = ranks.score((first + last) / 2)
    standing = jnp.interp(jnp.where(peers, prediction, quantiles[0]), quantiles, scores)
    deviation = jnp.maximum(_deviation(standing, peers), 0.2)
    return quantiles, (scores - _mean(standing, peers)) / deviation


def _mean(values: Array, where: Array) -> Array:
    return jnp.sum(jnp.where(where, values, 0)) / jnp.maximum(jnp.sum(where, dtype=values.dtype), 1)


def _deviation(values: Array, where: Array) -> Array:
    gaps = jnp.where(where, values - _mean(values, where), 0)
    unit = jnp.maximum(jnp.max(jnp.abs(gaps)), 1e-30)  # so that squares stay in range
    return unit * jnp.sqrt(_mean((gaps / unit) ** 2, where) + 1e-30)

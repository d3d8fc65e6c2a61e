"""One query's posterior by brute force in float64, to hold `posterior` against.

It takes the fitted numbers from the model, and shares none of its quadrature or its likelihood.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit, ndtr

import rankrefine_jax as rr
from rankrefine_jax._models.calibrated.posteriors import Batch, query_reader


class Dense(NamedTuple):
    labels: np.ndarray
    cdf: np.ndarray
    mean: float
    std: float


@jax.jit
def _fitted(calibration: rr.Calibration, prediction: Any, ref_values: Any) -> Any:
    given = Batch((prediction, None), (ref_values, 0 * ref_values, None, None, None))
    query, _ = query_reader(calibration, ref_values.dtype)(given)
    return query.prior, query.noise, query.opponents(ref_values), query.warp


def posterior(
    calibration: rr.Calibration, prediction: float, ref_values: np.ndarray, outcomes: np.ndarray
) -> Dense:
    """For the typical judge, with outcomes of 0 or 1, and labels that have no floor."""
    fitted = _fitted(calibration, np.float32(prediction), np.float32(ref_values))
    prior, noise, opponents, warp = jax.tree.map(lambda x: np.asarray(x, float), fitted)
    p = jax.tree.map(lambda x: np.asarray(x, float), calibration.model.parameters)

    away = np.sqrt(prior.perception.var) * np.linspace(-8, 8, 3001)
    gaps = prior.perception.mean + away[:, None] - opponents.mean
    width = np.sqrt(np.exp(2 * p["log_temperature"]) + opponents.var)
    ahead, behind = (ndtr((x - np.exp(p["log_tie_width"])) / width) for x in (gaps, -gaps))
    right, wrong = np.where(outcomes == 1, [ahead, behind], [behind, ahead])
    chances = right * expit(p["skill"]) + wrong * expit(-p["skill"])
    log = np.log(chances + 1e-6).sum(axis=1) - away**2 / (2 * prior.perception.var)
    masses = np.exp(log - log.max()) / np.exp(log - log.max()).sum()

    slope = prior.covariance / prior.perception.var
    centres = (prior.signal.mean + slope * away)[masses > 1e-12]
    narrow = noise.var / (1 + 5.25 * noise.wide_share)
    stds = np.sqrt(prior.signal.var - slope * prior.covariance + narrow * np.array([1, 6.25]))
    latent = np.linspace(centres.min() - 7 * stds[1], centres.max() + 7 * stds[1], 1501)
    below = [ndtr((latent[:, None] - centres) / std) @ masses[masses > 1e-12] for std in stds]
    cdf = below[0] + noise.wide_share * (below[1] - below[0])

    far = np.array([-1e6, 1e6])
    ends = warp.scale.knots[[0, -1]] + far / warp.slopes[[0, -1]]
    heights = np.insert(warp.heights[[0, -1]] + far, 1, warp.heights)
    labels = np.interp(latent, heights, np.insert(ends, 1, warp.scale.knots))
    middles = (labels[1:] + labels[:-1]) / 2
    mean = middles @ np.diff(cdf)
    return Dense(labels, cdf, mean, np.sqrt((middles - mean) ** 2 @ np.diff(cdf)))


def error(truth: Dense, found: rr.Posterior) -> float:
    """The worst of the mean's, the std's and the deciles', in posterior standard deviations.

    Where the density is too low to fix a decile, its error in probability counts instead.
    """
    levels = np.linspace(0.1, 0.9, 9)
    deciles = np.interp(levels, found.cdf, found.nodes)
    in_labels = np.abs(deciles - np.interp(levels, truth.cdf, truth.labels)) / truth.std
    in_levels = np.abs(np.interp(deciles, truth.labels, truth.cdf) - levels) * np.sqrt(2 * np.pi)
    moments = np.abs([found.mean - truth.mean, found.std - truth.std]) / truth.std
    return float(max(*moments, *np.minimum(in_labels, in_levels)))

"""A dense float64 quadrature of the calibrated posterior, which shares no code with the package."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.signal import convolve
from scipy.special import expit, ndtr, stdtr

KNOTS = np.linspace(-4, 4, 129)


class Dense(NamedTuple):
    labels: np.ndarray
    cdf: np.ndarray
    centres: np.ndarray  # of the perception, in each cell
    perceptions: np.ndarray
    likelihood: np.ndarray  # of each perception

    @property
    def mean(self):
        return np.diff(self.cdf) @ middles(self.labels)

    @property
    def std(self):
        return np.sqrt(np.diff(self.cdf) @ (middles(self.labels) - self.mean) ** 2)

    def quantile(self, q):
        return np.interp(q, self.cdf, self.labels)

    def prob_above(self, threshold):
        return np.diff(self.cdf) @ (middles(self.labels) > threshold)


def middles(edges):
    return (edges[1:] + edges[:-1]) / 2


def extend(x, across, up):
    """Interpolate, and continue in straight lines."""
    run, rise = np.diff(across)[[0, -1]], np.diff(up)[[0, -1]]
    slope = np.divide(rise, run, out=np.zeros(2), where=run > 0)
    beyond = slope[0] * np.minimum(x - across[0], 0) + slope[1] * np.maximum(x - across[-1], 0)
    return np.interp(x, across, up) + beyond


def win_probability(judges, entry, side, gap):
    skill, lean = judges.skill[entry], side * judges.lean[entry]
    clear = expit(gap / judges.temperature[entry] + side * judges.nudge[entry])
    return np.clip(expit(lean - skill) * (1 - clear) + expit(lean + skill) * clear, 1e-6, 1 - 1e-6)


def posterior(
    calibration,
    prediction,
    ref_values,
    outcomes,
    std=None,
    weights=None,
    judges=None,
    query_on_left=None,
    step=1e-3,
):
    """One query's posterior. `step` must be well below the temperature."""
    model = jax.tree.map(lambda x: np.asarray(x, float), calibration)
    scale, regressor, opinion = model.scale, model.regressor, model.opinion
    prediction, outcomes = float(prediction), np.asarray(outcomes, float)

    k, n_entries = len(outcomes), len(model.judges.skill)
    weights = np.where(np.isnan(outcomes), 0, 1.0 if weights is None else weights).astype(float)
    sides = np.zeros(k) if query_on_left is None else np.where(query_on_left, 1.0, -1.0)
    entries = np.zeros(k, int)
    if judges is not None and n_entries > 1:
        entries = np.where((judges >= 0) & (judges < n_entries - 1), judges + 1, 0)
        who = np.clip(judges, -1, n_entries - 1)
        answered = np.array([weights[who == one].sum() for one in who])
        weights = weights / (1 + np.maximum(answered - 1, 0) * model.judges.own_opinion[entries])
    positions = extend(np.asarray(ref_values, float), scale.label, scale.position)

    step = max(step, min(opinion.std, model.judges.temperature.min()) / 50)
    reach = np.abs(positions[weights > 0]).max(initial=3) + 25 * model.judges.temperature.max()
    reach += 8 * opinion.std
    z = np.arange(-reach, reach, step)
    seen, log_likelihood = z.clip(-opinion.horizon, opinion.horizon), np.zeros_like(z)
    for i in np.flatnonzero(weights > 0):
        win = win_probability(model.judges, entries[i], sides[i], seen - positions[i])
        log_likelihood += weights[i] * (
            outcomes[i] * np.log(win) + (1 - outcomes[i]) * np.log1p(-win)
        )
    likelihood = blurred = np.exp(log_likelihood - log_likelihood.max())
    if opinion.std > 0:
        half = int(8 * opinion.std / step) + 1
        kernel = np.exp(-((np.arange(-half, half + 1) * step / opinion.std) ** 2) / 2)
        blurred = convolve(np.pad(likelihood, half, "edge"), kernel / kernel.sum(), "valid").clip(0)
    blunders = np.diff(expit(middles(z) / opinion.range), prepend=0, append=1) @ likelihood
    blurred = (1 - opinion.blunder) * blurred + opinion.blunder * blunders

    standing = np.interp(prediction, regressor.predictions, regressor.standings)
    doubt = np.log(np.hypot(1 if std is None else float(std) / regressor.typical_std, 0.01))
    excess = max(regressor.lowest - prediction, prediction - regressor.highest, 0)
    trust = np.exp(-2 * (excess / regressor.direct_std) ** 2)
    line = regressor.shift + regressor.tilt * (prediction - regressor.pivot)
    direct_mean = prediction + regressor.offset + trust * line
    share = 1 - (1 - regressor.direct_share) * (0.02 + 0.98 * trust)
    direct_scale = 0.8465 * regressor.direct_std * np.exp(regressor.direct_power * doubt)
    direct_scale *= regressor.raw_ratio ** (1 - trust)
    ranked_mean = regressor.intercept + regressor.slope * standing
    ranked_std = regressor.ranked_std * np.exp(regressor.ranked_power * np.clip(doubt, -2, 2))

    spread = np.sinh(np.linspace(-7, 7, 3001))
    direct_edges = extend(direct_mean + direct_scale * spread, scale.latent, KNOTS)
    even = np.arange(-5, 5, min(step, 1e-3) / 2)
    edges = np.unique(np.r_[KNOTS, even, direct_edges, ranked_mean + ranked_std * spread])

    def between(cdf, x):
        return np.where(x[1:] < 0, np.diff(cdf(x)), -np.diff(cdf(-x)))

    direct = between(
        lambda x: stdtr(6, x), (extend(edges, KNOTS, scale.latent) - direct_mean) / direct_scale
    )
    ranked = between(ndtr, (edges - ranked_mean) / ranked_std)
    position = extend(middles(edges), KNOTS, scale.position)
    centres = opinion.offset + opinion.gain * position + opinion.echo * standing
    masses = share * direct + (1 - share) * ranked
    cdf = np.r_[0, np.cumsum(masses * np.interp(centres, z, blurred))]
    return Dense(extend(edges, KNOTS, scale.label), cdf / cdf[-1], centres, z, likelihood)


def errors(dense, mean, std, levels, quantiles):
    """Of the mean, the std and the quantiles, as multiples of the documented tolerance."""
    tolerance = 0.01 * dense.std + 2e-7 * abs(dense.mean) + 1e-12
    in_labels = np.abs(quantiles - dense.quantile(levels)) / tolerance
    in_probability = np.abs(np.interp(quantiles, dense.labels, dense.cdf) - levels) / 1e-3
    moments = np.abs([mean - dense.mean, std - dense.std]) / tolerance
    return np.r_[moments, np.minimum(in_labels, in_probability)]

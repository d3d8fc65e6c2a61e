"""The objective against integration over every unknown of a tiny study."""

import jax
import numpy as np
import pytest
from scipy.special import expit, logsumexp, ndtr, ndtri
from scipy.stats import norm, qmc

from rankrefine_jax._models.calibrated import programs
from rankrefine_jax._models.calibrated.arguments import tables_of
from rankrefine_jax._models.calibrated.arrangement.sample import padded_labels
from rankrefine_jax._models.calibrated.inference.objective import log_evidence
from rankrefine_jax._models.calibrated.inference.propagation import Sites
from rankrefine_jax._models.calibrated.model.items import WIDE, residual_of
from rankrefine_jax._models.calibrated.model.labels import BLUNDER_RATE
from rankrefine_jax._models.calibrated.model.priors import HABITS
from rankrefine_jax._models.calibrated.model.warp import Warp

ITEMS = {
    "values": np.array([-1.2, 0.3, 0.9, 1.1, np.nan, np.nan]),
    "prediction": np.array([-0.5, -0.4, 0.2, 1.0, 0.6, -0.1]),
    "scores": np.array([0.1, 0.5, 0.4, 0.9, 0.7, np.nan]),
    "groups": np.array([[0, 0], [0, 1], [1, 0], [1, 1], [1, 0], [2, 1]]),
}
# Item, value, censored and std: an exact label, two repeats, a stated error and a lower limit.
LABELS = [
    (0, -1.2, 0, 0),
    (1, 0.1, 0, np.nan),
    (1, 0.5, 0, np.nan),
    (2, 0.9, 0, 0.3),
    (3, 1.1, 1, 0),
]
# Left, right, outcome and judge. Judges 0 and 1 have voices. The first answers one pair twice, and
# differently, since a copy would be dropped.
ANSWERS = [(4, 0, 1, 0), (0, 4, 1, 0), (4, 3, 0, 0), (5, 1, 0.5, 1), (2, 5, 1, 1), (1, 3, 0, -1)]
POINTS = ndtri(qmc.Sobol(48, seed=0).random(2**17)).T


@pytest.fixture(scope="module")
def study():
    answers = dict(zip(("left", "right", "outcomes", "judges"), np.array(ANSWERS).T, strict=True))
    tables = tables_of(ITEMS, answers, np.dtype("float32"))
    item, *columns = np.array(LABELS, "float32").T
    tables = tables._replace(labels=padded_labels(item.astype(int), *columns, size=128))
    arranged = programs.arrange(tables, np.array([-np.inf, np.inf]))
    given = tables.items, tables.labels, arranged.standards, programs.members_of(tables)
    design = jax.jit(programs.sampled_design)(*given, arranged.sampled)
    rng = np.random.default_rng(0)
    p = {name: x + 0.2 * rng.standard_normal(x.shape) for name, x in arranged.prior.centre.items()}
    p["log_temperature"] += 1
    return jax.tree.map(np.float32, p), programs.data_of(design, arranged)


@jax.jit
def _definition(p, data):
    warp, values = Warp.of(data.scale, p), data.labels.value[: len(LABELS)]
    residual = residual_of(data.design, data.standards, warp, p)
    return data.design.spreads(p), residual, warp(values), warp.log_slope(values)


def integral(p, data):
    """By quasi-Monte Carlo, with likelihoods of its own."""
    spreads, residual, latent, log_slopes = jax.device_get(_definition(p, data))
    draws, (columns, in_value) = (
        iter(POINTS),
        jax.device_get((data.design.columns, data.design.in_value)),
    )

    def normal(count):
        return np.array([next(draws) for _ in range(count)])

    own, effects, voices, pairs = normal(6), normal(4), normal(12), normal(5)
    terms = columns[:6, :, None] * (spreads[:, None] * normal(len(spreads)))[None]
    seen = residual.offset[:6, None] + terms[:, in_value].sum(axis=1)
    perceived = residual.rho * seen + terms[:, ~in_value].sum(axis=1)
    perceived += residual.in_perception[:6, None] * own
    signal = seen[:4] + residual.in_signal[:4, None] * own[:4]
    for g in range(2):
        signal += np.exp(p["log_group_spread"][g]) * effects[2 * g + ITEMS["groups"][:4, g]]

    total, wide = 0, expit(p["logit_wide"])
    low, high = data.scale.knots[1], data.scale.knots[-2] + data.scale.unit
    for item in range(4):
        rows = [row for row, label in enumerate(LABELS) if label[0] == item]
        _, values, censored, stds = np.array([LABELS[row] for row in rows]).T
        stds = np.where(
            np.isnan(stds), np.exp(p["log_label_noise"]), stds * np.exp(log_slopes[rows])
        )
        misses, sound = latent[rows, None] - signal[item], 0
        narrow = residual.noise.var[item] / (1 - wide + wide * WIDE**2)
        for share, var in ((1 - wide, narrow), (wide, narrow * WIDE**2)):
            cov = var + np.diag(stds**2)
            squares = np.sum(misses * (np.linalg.inv(cov) @ misses), axis=0)
            density = np.exp(log_slopes[rows].sum() - squares / 2) / np.sqrt(
                np.linalg.det(2 * np.pi * cov)
            )
            sound += share * (norm.sf(misses[0] / np.sqrt(var)) if censored.any() else density)
        cauchy = 1 / (
            np.pi * (high - low) * (1 + ((values - data.scale.middle) / (high - low)) ** 2)
        )
        total += np.log(
            (1 - BLUNDER_RATE) * sound + BLUNDER_RATE * (1 / 3 if censored.any() else cauchy.prod())
        )

    for (left, right, outcome, judge), pair in zip(ANSWERS, (0, 0, 1, 2, 3, 4), strict=True):
        habit = {name: p[name] + (judge >= 0) * p[f"own_{name}"][judge] for name in HABITS}
        gap = perceived[left] - perceived[right]
        gap += np.sign(right - left) * np.exp(p["log_pair_noise"]) * pairs[pair]
        if judge >= 0:
            gap += np.exp(p["log_voice_noise"][judge]) * (
                voices[6 * judge + left] - voices[6 * judge + right]
            )
        temperature, band = np.exp(habit["log_temperature"]), np.exp(habit["log_tie_width"])
        gap = gap / temperature + habit["side_offset"]
        ahead, behind = ndtr(gap - band / temperature), ndtr(-gap - band / temperature)
        win = ahead * expit(habit["side_bias"] + habit["skill"])
        win += behind * expit(habit["side_bias"] - habit["skill"])
        win, loss = (1 - expit(habit["logit_tie_rate"])) * np.array([win, ahead + behind - win])
        total += np.log({1: win, 0: loss, 0.5: 1 - win - loss}[outcome])
    return logsumexp(total) - np.log(len(total))


@jax.jit
def _converged(p, data):
    sites = Sites.flat(len(data.labels.item), len(data.design.columns), data.graph)

    def sweep(sites, _):
        found = log_evidence(p, data, sites)
        return found.sites, (found.value, found.gradient)

    return jax.tree.map(lambda x: x[-1], jax.lax.scan(sweep, sites, length=60)[1])


@pytest.mark.slow
def test_the_log_evidence_and_its_gradient_match_the_integral(study):
    p, data = study
    value, gradient = jax.device_get(_converged(p, data))
    # The approximation errs by 0.02, and the integral has a standard error of 0.015.
    assert value == pytest.approx(integral(p, data), abs=0.08)

    found, expected = {}, {}
    for name, x in p.items():
        step = np.float32(0.02) * (np.arange(x.size) < 2).reshape(x.shape)
        ahead, behind = (integral(p | {name: x + move}, data) for move in (step, -step))
        found[name], expected[name] = np.sum(gradient[name] * step) / 0.02, (ahead - behind) / 0.04
    # Gaps say nothing of a common level, though sites on single items do. Its spread is not fitted.
    del found["log_perceived_level_spread"], expected["log_perceived_level_spread"]
    # The approximation errs by up to 0.06, in the judges' habits, and the integral by up to 0.03.
    assert found == pytest.approx(expected, abs=0.1)
    assert found == pytest.approx(expected, rel=0.2, abs=0.05)
    assert np.sum(np.abs(list(expected.values())) > 0.15) > 8

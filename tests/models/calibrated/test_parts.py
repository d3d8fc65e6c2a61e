"""The model's pieces, each against a naive sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

from rankrefine_jax._models.calibrated.arrangement import pairs, sample
from rankrefine_jax._models.calibrated.arrangement.labels import scale_of
from rankrefine_jax._models.calibrated.inference.propagation import Messages
from rankrefine_jax._models.calibrated.inference.regression import regress
from rankrefine_jax._models.calibrated.model.features import ItemArrays
from rankrefine_jax._models.calibrated.model.items import Design
from rankrefine_jax._models.calibrated.model.judges import Curve
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics.normal import Normal, Site, log_between

SEEDS = st.integers(0, 2**31)
OPEN = np.array([-np.inf, np.inf])


def scale(values, prediction=np.nan):
    values = np.asarray(values, float)
    return scale_of(
        ItemArrays(values, 0 * values, prediction + 0 * values, np.nan * values, None, None), OPEN
    )


@settings(max_examples=15)
@given(SEEDS)
def test_the_regression_matches_one_dense_normal(seed):
    rng, n, slot = np.random.default_rng(seed), 6, np.array([0, 0, 1, 1, 1, 2])
    rows, group, own, seen = (rng.normal(size=x) for x in ((2, n, 3), n, (2, n), n))
    precision, location = rng.gamma(2, size=(2, n)), rng.normal(size=(2, n))
    with jax.enable_x64():
        messages = Messages(
            *(Site(p, p * x) for p, x in zip(precision, location, strict=True)), *[None] * 4
        )
        design = Design(np.zeros(n), seen, rows, group, own, None)
        evidence, (_, others) = jax.device_get(_regress(design, slot, 3, messages))

    effects = np.vstack([group[:, None] * np.eye(3)[slot], np.zeros((n, 3))])
    loadings = np.hstack([rows.reshape(2 * n, 3), effects, np.vstack(list(map(np.diag, own)))])
    prior, mean = loadings @ loadings.T, np.append(np.zeros(n), seen)
    total, misses = prior + np.diag(1 / precision.ravel()), location.ravel() - mean
    constant = np.log(2 * np.pi / precision).sum() / 2
    assert evidence == pytest.approx(multivariate_normal.logpdf(misses, cov=total) + constant)

    mine, rest = [0, n], [i for i in range(2 * n) if i % n]
    gain = prior[np.ix_(mine, rest)] @ np.linalg.inv(total[np.ix_(rest, rest)])
    cov = prior[np.ix_(mine, mine)] - gain @ prior[np.ix_(rest, mine)]
    signal, perception, covariance = jax.tree.map(lambda x: x[0], others)
    np.testing.assert_allclose([signal.mean, perception.mean], mean[mine] + gain @ misses[rest])
    np.testing.assert_allclose([signal.var, covariance, perception.var], cov[[0, 0, 1], [0, 1, 1]])


_regress = jax.jit(regress, static_argnums=2)


@jax.jit
def _there_and_back(scale, parameters, labels):
    warp = Warp.of(scale, parameters)
    return warp(labels), warp.inverse(warp(labels))


@settings(max_examples=30)
@given(SEEDS, st.integers(1, 40), st.booleans())
def test_the_warp_rises_and_its_inverse_undoes_it(seed, count, is_positive):
    rng, shape = np.random.default_rng(seed), np.exp if is_positive else np.sinh
    labels = shape(np.linspace(-4, 4, 50))
    with jax.enable_x64():
        parameters = {
            "bends": rng.normal(0, 0.3, 8),
            "log_error": rng.normal(),
            "power": rng.random(),
        }
        latent, back = _there_and_back(
            scale(shape(rng.normal(size=count)), labels[0]), parameters, labels
        )
    assert (np.diff(np.asarray(latent)) > 0).all()
    np.testing.assert_allclose(back, labels, rtol=1e-8)


@pytest.mark.parametrize(
    ("values", "resolution", "low", "high"),
    [
        (np.linspace(-1, 1, 40), 0, -np.inf, np.inf),
        (np.repeat([-1.5, -1, -0.5, 0.5], [4, 9, 9, 4]), 0.5, -np.inf, np.inf),
        (np.clip(np.sinh(np.linspace(-2, 2, 40)), -1, 2), 0, -1, 2),
        (np.linspace(0, 1, 40), 0, 0, np.inf),
    ],
    ids=["exact", "graded", "piled", "from zero"],
)
def test_the_kind_of_label_is_recognised(values, resolution, low, high):
    found = scale(values)
    assert (found.resolution, found.low, found.high) == (resolution, low, high)


def test_an_interval_s_probability_keeps_its_digits_in_the_tails():
    low = np.float32([-1000, -30.5, -6, -0.5, 2, 7.5, 30])
    high = np.float32([1, -30, -5.9, 0.5, 1000, 8, 31])
    near, far = norm.logsf(np.maximum(low, -high)), norm.logsf(np.maximum(high, -low))
    expected = near + np.log1p(-np.exp(far - near))
    np.testing.assert_allclose(log_between(low, high), expected, rtol=1e-3)


def test_a_judge_s_chances_match_a_simulation():
    rng, n = np.random.default_rng(0), 400_000
    seen = rng.normal(0.3 + 0.1, np.hypot(0.5, 0.6), n)
    won = rng.random(n) < np.where(seen > 0, 0.95, 0.2)
    tied = (np.abs(seen) < 0.25) | (rng.random(n) < 0.1)
    chances = Curve(*jnp.array([0.2, 0.95, 0.5, 0.1, 0.25, 0.1])).chances(Normal(0.3, 0.36))
    expected = [np.mean(x) for x in (won & ~tied, tied, ~won & ~tied)]
    np.testing.assert_allclose(chances, expected, atol=4 * 0.5 / n**0.5)


@pytest.mark.parametrize(("outcomes", "total"), [([1, 0, 1, 1, 0], 2), ([1, 1, 1, 1, 0], 5)])
def test_only_a_judge_who_never_wavers_loses_their_repeats(outcomes, total):
    left, right = np.array([[0, 1, 0, 2, 3], [1, 0, 1, 3, 2]])
    answers = pairs.AnswerArrays(
        left, right, np.array(outcomes, float), np.ones(5), np.zeros(5, int)
    )
    assert pairs.graph_of(answers, pairs.panel_of(answers, 0, None)).weight.sum() == total


def test_a_sample_stops_when_the_references_have_answers_enough():
    queries = np.arange(50, 3050).repeat(30)
    answers = pairs.AnswerArrays(queries, np.arange(90_000) % 50, *np.ones((3, 90_000), int))
    is_known = np.arange(3050) < 50
    snug, padded = (sample.sample_of(is_known, ~is_known, answers, snug=x) for x in (True, False))
    assert (len(snug[0]), len(snug[1].left)) == (1024, 2**14)
    for items, kept in (snug, padded):
        assert set(items[:50]) == set(range(50))
        assert set(np.bincount(kept.left[kept.is_used])) == {0, 30}
        assert kept.is_used.sum() == 2**14 // 30 * 30


def test_a_large_study_s_sample_keeps_the_references_and_whole_answers(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ITEMS", 100)
    monkeypatch.setattr(sample, "MAX_ANSWERS", 300)
    left, right = np.random.default_rng(0).integers(0, 1000, (2, 4000))
    is_known = np.arange(1000) % 200 == 0
    answers = pairs.AnswerArrays(left, right, np.ones(4000), np.ones(4000), np.arange(4000))
    items, kept = sample.sample_of(is_known, ~is_known, answers, snug=False)
    rows = kept.judges[kept.is_used]
    assert (len(items), len(kept.left)) == (100, 300)
    np.testing.assert_array_equal(items[kept.left[kept.is_used]], left[rows])
    np.testing.assert_array_equal(items[kept.right[kept.is_used]], right[rows])
    assert set(np.flatnonzero((is_known[left] | is_known[right]) & (left != right))) <= set(rows)

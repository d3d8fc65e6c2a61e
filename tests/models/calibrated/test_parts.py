"""The model's pieces, each against a naive sum."""

import functools
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

from rankrefine_jax._models.calibrated.arrangement import pairs, sample
from rankrefine_jax._models.calibrated.arrangement.labels import scale_of
from rankrefine_jax._models.calibrated.inference.regression import regress
from rankrefine_jax._models.calibrated.model.items import Residual
from rankrefine_jax._models.calibrated.model.judges import Curve
from rankrefine_jax._models.calibrated.model.labels import References
from rankrefine_jax._models.calibrated.model.tables import Answers, Items, Labels
from rankrefine_jax._models.calibrated.model.terms import Design
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics.normal import Normal, Site, log_between

SEEDS = st.integers(0, 2**31)
OPEN = np.array([-np.inf, np.inf])


def scale(values, prediction=np.nan):
    rows, none = np.arange(len(values)), np.zeros(len(values))
    items = Items(prediction + none, np.nan + none, None, None, {})
    return scale_of(items, Labels(rows, rows, np.asarray(values, float), none, none), OPEN)


@pytest.mark.parametrize("counts", [(), (3,), (2, 3)], ids=["no groups", "one grouping", "two"])
@settings(max_examples=15)
@given(SEEDS)
def test_the_regression_matches_one_dense_normal(counts, seed):
    rng, n, known = np.random.default_rng(seed), 8, np.array([5, 0, 1, 2, 7, 3])
    # The perception's term shares a column with the value's.
    distinct, column, in_value = rng.normal(size=(n, 2)), np.array([0, 1, 1]), np.arange(3) < 2
    columns = distinct[:, column]
    # A level past the end is no group.
    levels = rng.integers(0, np.array(counts, int) + 1, (n, len(counts)))
    (offset, in_signal, in_perception), rho = rng.normal(size=(3, n)), rng.uniform(-1, 1)
    precision, location = rng.gamma(2, size=len(known) + n), rng.normal(size=len(known) + n)
    p = {"log_a_spread": rng.normal(), "log_b_spread": rng.normal(), "log_relevance": np.zeros(1)}
    p["log_group_spread"] = rng.normal(0, 0.5, len(counts))
    terms = {"a": np.arange(2), "b": np.array([2])}
    design = Design(
        None, None, distinct, None, None, None, levels, column, in_value, np.full(3, -1), terms
    )
    residual = Residual(offset, rho, in_signal, in_perception, None, None)
    references = References(known, np.ones(len(known), bool), *[None] * 8)
    sites = map(Site, *(np.split(x, [len(known)]) for x in (precision, precision * location)))
    with jax.enable_x64():
        found = jax.device_get(_regress(p, design, counts, residual, references, *sites))

    # The rows are the signals and the perceptions, and then the coefficients and the effects.
    spreads = np.exp([p["log_a_spread"]] * 2 + [p["log_b_spread"]]) / np.sqrt([2, 2, 1])
    spreads = np.append(spreads, np.exp(p["log_group_spread"]).repeat(np.array(counts, int)))
    members = [np.eye(count + 1)[levels[:, g], :-1] for g, count in enumerate(counts)]
    of_signals = np.hstack([columns * in_value, *members])
    of_perceptions = np.pad(columns * np.where(in_value, rho, 1), ((0, 0), (0, sum(counts))))
    loadings = np.block(
        [
            [of_signals * spreads, np.diag(in_signal)],
            [of_perceptions * spreads, np.diag(in_perception)],
            [np.diag(spreads), np.zeros((len(spreads), n))],
        ]
    )
    prior, mean = loadings @ loadings.T, np.r_[offset, rho * offset, 0 * spreads]
    seen = np.append(known, n + np.arange(n))
    total, misses = prior[np.ix_(seen, seen)] + np.diag(1 / precision), location - mean[seen]
    constant = np.log(2 * np.pi / precision).sum() / 2
    expected = multivariate_normal.logpdf(misses, cov=total) + constant
    assert found.log_evidence == pytest.approx(expected)

    def posterior(rows, kept):
        across = prior[np.ix_(rows, seen[kept])]
        gain = across @ np.linalg.inv(total[np.ix_(kept, kept)])
        return mean[rows] + gain @ misses[kept], prior[np.ix_(rows, rows)] - gain @ across.T

    effects = found.coefficients, *found.random_effects
    means, root, var = (np.concatenate(x) for x in zip(*effects, strict=True))
    centre, cov = posterior(2 * n + np.arange(len(spreads)), seen >= 0)
    np.testing.assert_allclose(means, centre, atol=1e-10)
    np.testing.assert_allclose(root @ root.T + np.diag(var), cov, atol=1e-10)

    for item in range(n):
        centre, cov = posterior([item, n + item], seen % n != item)
        signal, perception, covariance = jax.tree.map(itemgetter(item), found.cavity)
        np.testing.assert_allclose(perception, [centre[1], cov[1, 1]])
        if item in known:
            np.testing.assert_allclose([*signal, covariance], [centre[0], *cov[0]])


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
            "warp_cosines": rng.normal(0, 0.3, 8),
            "log_error": rng.normal(),
            "warp_power": rng.random(),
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
    answers = Answers(left, right, np.array(outcomes, float), np.ones(5), np.zeros(5, int))
    assert pairs.graph_of(answers, pairs.panel_of(answers, 0, None)).weight.sum() == total


def test_a_sample_stops_when_the_references_have_answers_enough():
    queries = np.arange(50, 3050).repeat(30)
    answers = Answers(queries, np.arange(90_000) % 50, *np.ones((3, 90_000), int))
    is_known = np.arange(3050) < 50
    tight, padded = (
        sample.sample_of(is_known, ~is_known, answers, fixed_shapes=x) for x in (False, True)
    )
    assert (len(tight[0]), len(tight[1].left)) == (1024, 2**14)
    for items, kept in (tight, padded):
        assert set(items[:50]) == set(range(50))
        assert set(np.bincount(kept.left[kept.is_used])) == {0, 30}
        assert kept.is_used.sum() == 2**14 // 30 * 30


def test_a_dense_study_s_sample_stops_at_items_enough_whatever_is_withheld():
    left, right = np.random.default_rng(0).integers(0, 9000, (2, 100_000))
    is_known = np.arange(9000) < 50
    answers = Answers(left, right, *np.ones((2, 100_000)), np.zeros(100_000, int))
    of = functools.partial(sample.sample_of, is_known, ~is_known, fixed_shapes=False)
    items, kept = of(answers)
    assert len(items) == sample.ENOUGH_ITEMS
    assert (
        kept.is_used.sum() == (np.isin(left, items) & np.isin(right, items) & (left != right)).sum()
    )
    assert len(of(answers, enough_items=sample.MAX_ITEMS)[0]) == sample.MAX_ITEMS
    assert len(of(answers._replace(judge=np.arange(100_000) % 1000))[0]) > len(items)
    same, withheld = of(answers._replace(weight=np.zeros(100_000)))
    assert (len(same), len(withheld.left), withheld.is_used.sum()) == (
        len(items),
        len(kept.left),
        0,
    )


def test_a_large_study_s_sample_keeps_the_references_and_whole_answers(monkeypatch):
    monkeypatch.setattr(sample, "MAX_ITEMS", 100)
    monkeypatch.setattr(sample, "MAX_ANSWERS", 300)
    left, right = np.random.default_rng(0).integers(0, 1000, (2, 4000))
    is_known = np.arange(1000) % 200 == 0
    answers = Answers(left, right, np.ones(4000), np.ones(4000), np.arange(4000))
    items, kept = sample.sample_of(is_known, ~is_known, answers, fixed_shapes=True)
    rows = kept.judge[kept.is_used]
    assert (len(items), len(kept.left)) == (100, 300)
    np.testing.assert_array_equal(items[kept.left[kept.is_used]], left[rows])
    np.testing.assert_array_equal(items[kept.right[kept.is_used]], right[rows])
    assert set(np.flatnonzero((is_known[left] | is_known[right]) & (left != right))) <= set(rows)

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import optimize, special

import rankrefine_jax as rr
from rankrefine_jax.baselines import projection, rank_only, rankrefine

K = 6
REFS = np.array([-1.0, -0.3, 0.1, 0.8, 1.5, 2.0], np.float32)
MIXED = np.array([1, 1, 0, 0.5, np.nan, 0], np.float32)
LOG_CDF = {"logistic": special.log_expit, "probit": special.log_ndtr}


def rows(elements):
    return st.lists(elements, min_size=K, max_size=K).map(lambda row: np.array(row, np.float32))


def full(outcome):
    return np.full(K, outcome, np.float32)


@pytest.mark.parametrize("link", LOG_CDF)
@given(seed=st.integers(0, 2**32), scale=st.sampled_from([1e-6, 1.0, 1e6]))
def test_rank_only_maximises_the_likelihood(link, seed, scale):
    rng = np.random.default_rng(seed)
    refs, temperature = rng.normal(size=K), rng.uniform(0.5, 3)
    outcomes = np.array([1, 0, *rng.choice([0, 0.3, 0.5, 1], K - 2)])
    weights = rng.uniform(0.5, 2, K)

    def loss(y):
        gaps, log_cdf = (y - refs) / temperature, LOG_CDF[link]
        return -weights @ (outcomes * log_cdf(gaps) + (1 - outcomes) * log_cdf(-gaps))

    best = optimize.minimize_scalar(loss).x
    curvature = (loss(best + 1e-3) - 2 * loss(best) + loss(best - 1e-3)) / 1e-6
    found = rank_only(
        refs * scale, outcomes, temperature=temperature * scale, weights=weights, link=link
    )
    assert found.status == rr.Status.OK
    assert float(found.value) / scale == pytest.approx(best, abs=1e-4)
    assert float(found.std) / scale == pytest.approx(curvature**-0.5, rel=1e-3)


@pytest.mark.parametrize("temperature", [1e-2, 1e-5])
def test_rank_only_takes_the_middle_of_a_wide_gap(temperature):
    found = rank_only(REFS, (REFS < 0.5).astype(np.float32), temperature=temperature)
    assert found.value == pytest.approx(0.45, abs=1e-5)


@pytest.mark.parametrize(
    ("outcome", "value", "status"),
    [
        (1, np.inf, rr.Status.ABOVE_REFERENCES),
        (0, -np.inf, rr.Status.BELOW_REFERENCES),
        (np.nan, np.nan, rr.Status.NO_COMPARISONS),
    ],
)
def test_rows_without_a_maximum(outcome, value, status):
    alone = rank_only(REFS, full(outcome), temperature=1.0)
    np.testing.assert_equal([float(alone.value), int(alone.status)], [value, status])
    fused = rankrefine(0.5, 2.0, REFS, full(outcome))
    assert (fused.value, fused.std) == (0.5, 2.0)
    assert fused.status == (rr.Status.OK if status.is_error else status)


def test_rankrefine_is_the_posterior_under_a_gaussian_ranking_likelihood():
    def ranking(y):
        return rr.log_posterior(y, 0.0, 1e15, REFS, MIXED, temperature=1.0)

    peak = optimize.brentq(jax.jit(jax.grad(ranking)), -5.0, 5.0)
    width = (-jax.jit(jax.hessian(ranking))(peak)) ** -0.5
    gaussian = rr.refine(3.0, 2.0, REFS, full(np.nan), temperature=1.0, prior=(peak, width))
    fused = rankrefine(3.0, 2.0, REFS, MIXED, variance_floor=0.0)
    np.testing.assert_allclose(fused[:2], gaussian[:2], rtol=1e-5)


def test_the_floor_gives_the_ranking_at_most_half_of_the_weight():
    alone, fused = rank_only(REFS, MIXED, temperature=1.0), rankrefine(3.0, 50.0, REFS, MIXED)
    np.testing.assert_allclose(fused[:2], [(3 + alone.value) / 2, 50 / 2**0.5], rtol=1e-6)
    assert rankrefine(3.0, 0.0, REFS, MIXED).value == 3


@pytest.mark.usefixtures("x64")
def test_rankrefine_has_true_gradients_beside_rows_without_a_maximum():
    outcomes = np.stack([MIXED, full(1), full(np.nan)]).astype(float)

    @jax.jit
    def total(*arguments):
        fused = rankrefine(*arguments, outcomes, variance_floor=0.1)
        return jnp.sum(fused.value + fused.std)

    check_grads(total, (3.0, 2.0, REFS.astype(float)), order=1, modes=["rev"])


@given(
    st.integers(-12, 12).map(lambda x: x / 2),
    rows(st.integers(-5, 5)),
    rows(st.sampled_from([0, 1, 0, 1, 0.5, 0.75, np.nan])),
    rows(st.integers(0, 3)),
)
def test_projection_is_the_nearest_point_with_the_fewest_violations(y, refs, outcomes, weights):
    def violations(point):
        is_violated = np.where(outcomes > 0.5, point < refs, point > refs)
        return np.nansum(is_violated * weights * np.abs(2 * outcomes - 1))

    expected = min(np.arange(-6, 6.5, 0.5), key=lambda x: (violations(x), abs(x - y), x))
    assert projection(y, refs, outcomes, weights=weights).value == expected


def test_projection_clips_to_consistent_answers():
    outcomes = np.stack([REFS < 0.5] * 3 + [REFS < 9])
    found = projection(np.array([-5, 0.4, 5, 0]), REFS, outcomes)
    np.testing.assert_allclose(found.value, [0.1, 0.4, 0.8, 2.0])


@pytest.mark.parametrize(
    "baseline",
    [
        lambda refs, outcomes: rankrefine(3.0, 2.0, refs, outcomes),
        lambda refs, outcomes: projection(3.0, refs, outcomes),
    ],
)
def test_bad_rows_stay_apart_and_no_comparisons_change_nothing(baseline):
    found = baseline(REFS, np.stack([MIXED, full(70)]))
    assert found.status.tolist() == [rr.Status.OK, rr.Status.INVALID_INPUT]
    np.testing.assert_allclose(found.value, [baseline(REFS, MIXED).value, np.nan], rtol=1e-6)
    assert baseline(np.zeros(0), np.zeros((2, 0))).value.tolist() == [3, 3]


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match="prediction has shape"):
        projection(np.zeros((2, 1)), REFS, np.zeros((2, K)))

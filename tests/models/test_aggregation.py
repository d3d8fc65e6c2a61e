import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from rankrefine_jax.aggregation import kendall_tau, merge_order, order_rank, softmax_rank

K = 6
each_rank = pytest.mark.parametrize("rank", [softmax_rank, order_rank])


def rows(elements):
    return st.lists(elements, min_size=K, max_size=K).map(lambda row: np.array(row, np.float32))


def or_nan(elements):
    return st.one_of(elements, elements, st.just(np.nan))


@given(rows(or_nan(st.floats(0, 1))), rows(st.integers(-9, 9)))
def test_softmax_rank_is_the_published_formula(scores, positions):
    used = ~np.isnan(scores)
    expected = np.nan
    if used.any():
        expected = special.softmax(20 * (scores[used] - scores[used].mean())) @ positions[used]
    np.testing.assert_allclose(jax.jit(softmax_rank)(scores, positions), expected, atol=1e-4)


@pytest.mark.parametrize("best", [1e4, 3e38, np.inf])
def test_softmax_rank_does_not_overflow(best):
    scores = jnp.array([-best, 0, best, 0, 0, 0])
    assert softmax_rank(scores, jnp.arange(K), sharpness=1e30) == 2


def test_order_probabilities_need_order_rank():
    positions = np.arange(1, 31)
    assert softmax_rank(positions < 15.5, positions) == pytest.approx(8, abs=1e-4)
    assert order_rank(positions < 15.5, positions) == 15.5


@given(rows(or_nan(st.floats(0, 1))), rows(st.integers(-9, 9)))
def test_order_rank_is_the_expected_midpoint(probabilities, positions):
    used = ~np.isnan(probabilities)
    distinct = np.unique(positions[used])
    expected = np.nan
    if used.any():
        widths = np.diff(distinct) if distinct.size > 1 else [1]
        edges = np.r_[distinct[0] - widths[0], distinct, distinct[-1] + widths[-1]]
        above = [probabilities[used & (positions == x)].mean() for x in distinct]
        expected = -np.diff([1, *above, 0]) @ (edges[:-1] + edges[1:]) / 2
    np.testing.assert_allclose(jax.jit(order_rank)(probabilities, positions), expected, atol=1e-4)


@each_rank
def test_a_mask_is_a_nan_score_and_gradients_stay_finite(rank):
    scores = jnp.array([[0.9, 0.8, 0.7, 0.85, 0.2, 0.1]] * 2)
    mask = jnp.array([[True, False, True, True, True, False], [False] * K])
    positions = jnp.array([0, jnp.nan, 1, 4, 9, jnp.nan])
    masked = jnp.where(mask, scores, jnp.nan)
    ranks = jax.jit(rank)(scores, positions, mask=mask)
    np.testing.assert_array_equal(ranks, jax.jit(rank)(masked, positions))
    assert np.isnan(ranks).tolist() == [False, True]
    by_score, by_position = jax.jit(jax.grad(lambda *x: rank(*x)[0], (0, 1)))(masked, positions)
    assert np.isfinite(by_score).all()
    assert by_position.sum() == pytest.approx(1, abs=1e-5)


def test_a_percentage_is_no_probability():
    assert np.isnan(jax.jit(order_rank)(jnp.full(K, 70.0), jnp.arange(K, dtype=float)))


@each_rank
def test_no_anchors_give_nan(rank):
    assert np.isnan(jax.jit(rank)(jnp.zeros((2, 0)), jnp.zeros(0))).all()


@each_rank
def test_positions_of_the_wrong_shape_are_named(rank):
    with pytest.raises(ValueError, match="positions has shape"):
        rank(jnp.zeros((K, K)), jnp.zeros((K, 1)))


def test_merge_order_puts_a_query_before_its_anchor_and_padding_last():
    merged = merge_order(jnp.array([[1.0, 0.2], [jnp.nan, 5.0]]), jnp.array([0, 1]))
    assert merged.order.tolist() == [[2, 1, 0, 3], [2, 3, 1, 0]]
    np.testing.assert_array_equal(merged.places, [[2, 1, 0, 3], [np.nan, 2, 0, 1]])


@given(st.lists(st.tuples(rows(st.integers(0, 5)), rows(or_nan(st.integers(0, 5)))), min_size=2))
def test_kendall_tau_pools_the_pairs_of_all_lists(lists):
    signs = [
        np.sign(predicted[i] - predicted[j])
        for predicted, truth in lists[:2]
        for i, j in itertools.permutations(range(K), 2)
        if truth[i] > truth[j]
    ]
    tau = kendall_tau(*np.swapaxes(lists[:2], 0, 1))
    np.testing.assert_allclose(tau, np.mean(signs) if signs else np.nan, atol=1e-6)


def test_kendall_tau_matches_scipy_on_more_pairs_than_int32_holds():
    truth = np.arange(70_000)
    predicted = np.argsort(truth + np.random.default_rng(0).normal(0, 2e4, truth.size))
    expected = stats.kendalltau(predicted, truth).statistic
    assert kendall_tau(predicted, truth) == pytest.approx(expected, abs=1e-5)


def test_kendall_tau_does_not_hide_a_missing_prediction():
    truth = np.arange(2 * K, dtype=np.float32).reshape(2, K)
    assert np.isnan(kendall_tau(np.where(truth == 3, np.nan, truth), truth))

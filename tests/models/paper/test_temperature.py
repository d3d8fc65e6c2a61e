import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.optimize import brentq
from scipy.special import expit

import rankrefine_jax as rr

LEFT, RIGHT = np.random.default_rng(0).normal(size=(2, 200)).astype("float32")
TRUE_ORDER = np.float32(LEFT > RIGHT)


def bracketed_temperature(gaps, outcomes, weights):
    ridge = 0.01 * np.average(gaps**2, weights=weights)

    def slope(omega):
        terms = outcomes * expit(-omega * gaps) - (1 - outcomes) * expit(omega * gaps)
        return np.sum(weights * gaps * terms) - ridge * omega

    return 1 / brentq(slope, 0, 1e4 / np.sqrt(ridge), xtol=1e-300, rtol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-10)])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), decade=st.integers(-6, 6), flips=st.sampled_from([0, 0.01, 0.2]))
def test_agrees_with_a_bracketing_solver(dtype, tolerance, seed, decade, flips):
    rng = np.random.default_rng(seed)
    left, right = (10.0**decade * rng.normal(size=(2, 200))).astype(dtype)
    correct, weights = rng.random(200) >= flips, rng.uniform(0, 3, 200).astype(dtype)
    outcomes = (left > right) == correct
    with jax.enable_x64():
        fit = jax.device_get(rr.fit_temperature(left, right, outcomes, weights=weights))
    expected = bracketed_temperature(np.float64(left) - right, outcomes, np.float64(weights))
    assert fit.temperature.dtype == fit.accuracy.dtype == dtype
    np.testing.assert_allclose(fit.temperature, expected, rtol=tolerance)
    np.testing.assert_allclose(fit.accuracy, np.average(correct, weights=weights), rtol=tolerance)


def test_a_mostly_right_judge_can_have_a_negative_slope():
    fit = rr.fit_temperature([1, 1, 1, 10], [0, 0, 0, 0], [1, 1, 1, 0])
    assert (fit.accuracy, fit.status) == (0.75, rr.Status.USELESS_JUDGE)
    assert 0 < fit.temperature < np.inf


def test_each_kind_of_judge_gets_its_status_a_finite_temperature_and_a_finite_gradient():
    judges = {
        rr.Status.OK: np.abs(TRUE_ORDER - (np.arange(200) % 5 == 0)),
        rr.Status.FAULTLESS_JUDGE: TRUE_ORDER,
        rr.Status.USELESS_JUDGE: np.full(200, 0.5),
        rr.Status.REVERSED_JUDGE: 1 - TRUE_ORDER,
        rr.Status.NO_PAIRS: np.full(200, np.nan),
        rr.Status.INVALID_INPUT: 100 * TRUE_ORDER,
    }

    def total(left):
        fit = jax.vmap(rr.fit_temperature, (None, None, 0))(
            left, RIGHT, np.stack([*judges.values()])
        )
        return jnp.nansum(fit.temperature + fit.accuracy), fit

    gradient, fit = jax.jit(jax.grad(total, has_aux=True))(LEFT)
    np.testing.assert_array_equal(fit.status, list(judges))
    np.testing.assert_allclose(fit.accuracy, [0.8, 1, 0.5, 0, 0.5, np.nan], atol=1e-6)
    assert np.all(np.isfinite(fit.temperature[:-1]) & (fit.temperature[:-1] > 0))
    assert np.isnan(fit.temperature[-1])
    assert np.isfinite(gradient).all()


def test_a_coin_is_called_useless_19_times_in_20():
    coins = np.random.default_rng(1).random((4000, 200)) < 0.5
    status = np.asarray(rr.fit_temperature(LEFT, RIGHT, coins).status)
    assert np.mean(status == rr.Status.USELESS_JUDGE) == pytest.approx(0.95, abs=0.02)


def test_equal_values_and_unasked_pairs_change_nothing():
    plain = rr.fit_temperature([1, 1, 1, 10], [0, 0, 0, 0], [1, 0, 0.5, 1])
    padded = rr.fit_temperature([1, 1, 1, 10, 0, np.nan], [0] * 6, [1, 0, 0.5, 1, 1, np.nan])
    np.testing.assert_allclose(padded, plain, rtol=1e-6)
    assert plain.accuracy == 0.625


def test_no_pairs_at_all():
    fit = rr.fit_temperature([], [], [])
    assert (fit.status, fit.accuracy) == (rr.Status.NO_PAIRS, 0.5)
    assert 0 < fit.temperature < np.inf


@pytest.mark.slow
def test_derivatives_match_finite_differences(x64):
    outcomes = 0.1 + 0.8 * np.float64(TRUE_ORDER[:10])

    @jax.jit
    def fit(left, outcomes, weights, penalty):
        return rr.fit_temperature(left, RIGHT[:10], outcomes, weights=weights, penalty=penalty)[:2]

    arguments = np.float64(LEFT[:10]), outcomes, np.linspace(0.5, 2, 10), 0.1
    with jax.numpy_dtype_promotion("standard"):
        check_grads(fit, arguments, order=1, eps=1e-6)
        check_grads(jax.jit(jax.grad(lambda *x: fit(*x)[0])), arguments, 1, ["fwd"], eps=1e-6)


def test_an_open_gate_keeps_a_tiny_temperature():
    assert rr.gate(1e-8, 1.0) == np.float32(1e-8)


def test_gate_follows_its_formula():
    gated = rr.gate(0.2, [0.0, 0.5, 0.75, np.nan], gamma=3, unit=10)
    np.testing.assert_allclose(gated, [10, 10, 8.775, np.nan], rtol=1e-6)


def test_a_shut_gate_has_finite_gradients():
    gradient = jax.grad(lambda x: rr.gate(x[0], x[1], gamma=x[2], unit=x[3]))
    np.testing.assert_array_equal(gradient(jnp.array([0.2, 0.5, 1.5, 1])), [0, 0, 0, 1])


@pytest.mark.parametrize(
    ("name", "bad"), [("temperature", 0.0), ("accuracy", 65.0), ("gamma", 0.5), ("unit", -1.0)]
)
def test_gate_refuses_a_bad_value_unless_it_is_traced(name, bad):
    arguments = {"temperature": 0.2, "accuracy": 0.8, name: bad}
    with pytest.raises(ValueError, match=f"^{name} must be"):
        rr.gate(**arguments)
    assert np.isnan(jax.jit(rr.gate)(**arguments))

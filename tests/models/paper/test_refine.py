import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankrefine_jax as rr
from rankrefine_jax._models.paper.solver.batches import LEAST_FOR_SHORTCUTS, LEAST_FOR_SWEEPS
from tests.models.paper.bisection import errors, random_problem

MEDIUM, LARGE = LEAST_FOR_SWEEPS + 53, LEAST_FOR_SHORTCUTS + 53


def against_zeros(prediction, std, wins, temperature):
    return rr.refine(prediction, std, np.zeros(30), np.arange(30) < wins, temperature=temperature)


def test_converges_where_plain_newton_cycles():
    refined = against_zeros(3.0, 1.0, wins=15, temperature=1.0)
    np.testing.assert_allclose(refined[:2], [0.356223, 0.347797], rtol=1e-5)
    assert (refined.status, refined.count) == (rr.Status.OK, 30)


def test_a_far_off_prediction_costs_no_digits():
    refined = against_zeros(1e4, 1e3, wins=10, temperature=0.1)
    np.testing.assert_allclose(refined[:2], [-0.0692997, 0.0387289], rtol=1e-5)


def test_all_wins_do_not_cancel():
    refined = rr.refine(0.0, 1e3, [1, 2, 3], [1, 1, 1], temperature=0.1)
    np.testing.assert_allclose(refined[:2], [4.46225, 148.05], rtol=1e-4)


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_a_huge_gap_does_not_overflow(link):
    def summed(x):
        refined = rr.refine(x[0], x[1], x[2:3], [0], temperature=x[3], link=link)
        return refined.value + refined.std, refined

    gradient, refined = jax.grad(summed, has_aux=True)(jnp.array([0, 1, 1e6, 1e-6]))
    assert (refined.value, refined.std) == (0, 1)
    np.testing.assert_array_equal(gradient, [1, 1, 0, 0])


def test_probit_tail():
    refined = rr.refine(0.0, 1.0, [10], [1], temperature=1.0, link="probit")
    np.testing.assert_allclose(refined.value, 5.09483, rtol=1e-5)


def test_opposite_wrong_answers_leave_the_tails_to_decide():
    refined = rr.refine(0.5, 1e3, [-2.0, 2.0], [0, 1], temperature=0.1)
    problem = {"prediction": 0.5, "std": 1e3, "ref_values": [-2, 2], "temperature": 0.1}
    assert max(errors(refined, problem | {"outcomes": np.float32([0, 1])})) <= 1


@pytest.mark.parametrize(
    ("n", "k", "dtype", "link", "options"),
    [
        (300, 1, "float32", "logistic", {}),
        (300, 5, "float32", "probit", {}),
        (12, 1000, "float32", "logistic", {}),
        (200, 30, "float64", "logistic", {"extras": True}),
        (12, 1000, "float64", "probit", {"extras": True}),
        (LARGE, 4, "float32", "logistic", {"extras": True}),
        (LARGE, 4, "float32", "logistic", {"shared": True}),
        (LARGE, 4, "float64", "logistic", {}),
        (LARGE, 4, "float64", "logistic", {"shared": True}),
        (MEDIUM, 4, "float32", "logistic", {"extras": True}),
    ],
)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_agrees_with_bisection(n, k, dtype, link, options, seed):
    problem = random_problem(seed, n, k, dtype, **options)
    with jax.enable_x64(dtype == "float64"):
        refined = jax.device_get(rr.refine(**problem, link=link))
    assert refined.value.dtype == refined.std.dtype == dtype
    np.testing.assert_array_equal(refined.status, 0)
    used = ~np.isnan(problem["outcomes"]) & (problem.get("weights", 1) > 0)
    np.testing.assert_array_equal(refined.count, used.sum(axis=-1))
    assert np.max(errors(refined, problem, link)) <= 1


@pytest.mark.parametrize(
    ("n", "k", "shared"), [(LARGE, 32, False), (LARGE, 45, True), (MEDIUM, 600, False)]
)
@pytest.mark.slow
def test_a_large_batch_with_many_comparisons_agrees_with_bisection(n, k, shared):
    problem = random_problem(0, n, k, "float32", shared=shared)
    assert np.max(errors(rr.refine(**problem), problem)) <= 1


@pytest.mark.parametrize("shared", [False, True])
def test_one_step_settles_nearly_all_ordinary_queries(shared):
    rng = np.random.default_rng(0)
    truth, error = rng.standard_normal((2, LARGE), "float32")
    ref_values = rng.standard_normal(4 if shared else (LARGE, 4), "float32")
    outcomes = np.float32(truth[:, None] + rng.logistic(size=(LARGE, 4)) > ref_values)
    std = np.full_like(truth, 0.6)
    temperature = np.float32(1) if shared else np.ones_like(truth)
    refined = rr.refine(truth + std * error, std, ref_values, outcomes, temperature=temperature)
    assert np.mean(refined.iterations == 1) > 0.99


def test_a_cold_batch_in_which_most_queries_take_several_steps_agrees_with_bisection():
    rng = np.random.default_rng(0)
    truth, error = rng.standard_normal((2, LARGE), "float32")
    ref_values = rng.standard_normal((LARGE, 4), "float32")
    problem = {
        "prediction": truth + error,
        "std": np.ones_like(truth),
        "ref_values": ref_values,
        "outcomes": np.float32(truth[:, None] > ref_values),
        "temperature": np.full_like(truth, 0.05),
    }
    refined = rr.refine(**problem)
    assert np.mean(refined.iterations > 1) > 0.25
    assert np.max(errors(refined, problem)) <= 1

    # With few queries left, they are gathered for those steps, and must not notice.
    problem["prediction"][100:] = np.nan
    chex.assert_trees_all_equal(*jax.tree.map(lambda x: x[:100], (refined, rr.refine(**problem))))


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("prediction", np.nan),
        ("prediction", np.inf),
        ("std", -1),
        ("std", np.inf),
        ("temperature", 0),
        ("temperature", np.nan),
        ("ref_values", np.nan),
        ("ref_values", np.inf),
        ("outcomes", 65),
        ("outcomes", -0.01),
        ("weights", -1),
        ("weights", np.nan),
        ("weights", np.inf),
    ],
)
@pytest.mark.parametrize("n", [40, MEDIUM, LARGE])
def test_an_invalid_row_gets_a_status_and_changes_no_other(n, name, bad):
    problem = random_problem(1, n, 4, "float32", extras=True)
    spoiled = np.arange(n) % 3 == 0
    for field in ("ref_values", "outcomes", "weights"):
        problem[field][spoiled, 0] = 1
    clean = jax.device_get(rr.refine(**problem))
    problem[name].reshape(n, -1)[spoiled, 0] = bad
    refined = jax.device_get(rr.refine(**problem))

    np.testing.assert_array_equal(refined.status[spoiled], rr.Status.INVALID_INPUT)
    assert np.isnan([refined.value[spoiled], refined.std[spoiled]]).all()
    chex.assert_trees_all_equal(*jax.tree.map(lambda x: x[~spoiled], (clean, refined)))


def test_a_missing_answer_changes_no_other_row_that_shares_the_references():
    problem = random_problem(2, LARGE, 4, "float32", shared=True)
    problem["outcomes"] = np.nan_to_num(problem["outcomes"])
    complete = jax.device_get(rr.refine(**problem))
    problem["outcomes"][0, :2] = np.nan
    problem["outcomes"][1, 0] = 2
    refined = jax.device_get(rr.refine(**problem))
    assert (refined.count[0], refined.status[1]) == (2, rr.Status.INVALID_INPUT)
    np.testing.assert_array_equal(refined.value[2:], complete.value[2:])


@pytest.mark.parametrize(("n", "shared"), [(300, False), (LARGE, True)])
def test_std_0_and_unasked_queries_come_back_exactly(n, shared):
    problem = random_problem(3, n, 4, "float32", shared=shared)
    problem["std"][:100] = 0
    problem["outcomes"][100:] = np.nan
    refined = rr.refine(**problem)
    np.testing.assert_array_equal(refined.value, problem["prediction"])
    np.testing.assert_array_equal(refined.std, problem["std"])
    np.testing.assert_array_equal(refined.status, 0)


def test_no_comparisons():
    nothing = np.zeros((2, 0))
    refined = rr.refine([0.25, 7.0], 3.0, nothing, nothing, temperature=0.7)
    np.testing.assert_array_equal(refined[:4], [[0.25, 7], [3, 3], [0, 0], [0, 0]])
    with_prior = rr.refine([0.0, 25.0], 3.0, nothing, nothing, temperature=0.7, prior=(0.0, 4.0))
    np.testing.assert_allclose(with_prior[:2], [[0, 16], [2.4, 2.4]], rtol=1e-6)


def test_no_queries():
    refined = rr.refine(np.zeros(0), 1.0, [0.0, 1.0], np.zeros((3, 0, 2)), temperature=1.0)
    chex.assert_shape(list(refined), (3, 0))


def test_weight_0_removes_a_comparison_whatever_it_holds():
    kept = rr.refine(0.0, 1.0, [1.0, 0.0], [1.0, np.nan], temperature=1.0, weights=[1.0, np.nan])
    removed = rr.refine(0.0, 1.0, [1.0, np.nan], [1.0, 7.0], temperature=1.0, weights=[1.0, 0.0])
    chex.assert_trees_all_equal(kept, removed)
    assert (removed.status, removed.count) == (0, 1)


@pytest.mark.parametrize("n", [200, 300, 2100])
def test_leading_axes_broadcast(n):
    rng = np.random.default_rng(0)
    problem = {
        "prediction": rng.normal(size=n).astype("float32"),
        "std": np.float32([[1], [300]]),
        "ref_values": rng.normal(size=(2, 1, 3)).astype("float32"),
        "outcomes": rng.integers(2, size=(2, n, 3)).astype("float32"),
        "temperature": np.float32([[0.5], [0.1]]),
    }
    assert np.max(errors(rr.refine(**problem), problem)) <= 1


def test_vmap_gives_the_batched_result():
    problem = random_problem(4, 20, 3, "float32")
    refined = jax.vmap(lambda row: rr.refine(**row))(problem)
    assert np.max(errors(refined, problem)) <= 1

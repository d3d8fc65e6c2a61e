import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankrefine_jax as rr
from rankrefine_jax._models.paper.solver.batches import LEAST_FOR_SHORTCUTS
from tests.models.paper.bisection import solve

pytestmark = pytest.mark.usefixtures("x64")


def ordinary_problem(n):
    rng = np.random.default_rng(0)
    problem = {
        "prediction": rng.normal(size=n),
        "std": rng.uniform(0.3, 2, n),
        "ref_values": rng.normal(size=(n, 4)),
        "outcomes": rng.uniform(0.1, 0.9, (n, 4)),
        "temperature": np.array(0.6),
        "weights": rng.uniform(0.5, 2, (n, 4)),
        "prior": (np.array(0.3), np.array(1.1)),
    }
    problem["ref_values"][0, 1] = problem["outcomes"][0, 1] = np.nan
    return problem


def directions(problem):
    """For each argument in turn, a random change to it alone."""
    rng = np.random.default_rng(1)
    leaves, structure = jax.tree.flatten(problem)
    for moved in range(len(leaves)):
        changes = (np.array((i == moved) * rng.normal(size=x.shape)) for i, x in enumerate(leaves))
        yield structure.unflatten(changes)


def difference(function, problem, direction, step=1e-5):
    ahead, behind = (
        function(jax.tree.map(lambda x, d, h=h: np.array(x + h * d), problem, direction))
        for h in (step, -step)
    )
    return jax.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)


def dot(left, right):
    return sum(map(np.vdot, jax.tree.leaves(left), jax.tree.leaves(right)))


@pytest.mark.parametrize(
    ("n", "link", "weighted"),
    [
        (3, "logistic", True),
        pytest.param(3, "probit", True, marks=pytest.mark.slow),
        (3, "probit", False),
        pytest.param(LEAST_FOR_SHORTCUTS + 1, "logistic", True, marks=pytest.mark.slow),
        (LEAST_FOR_SHORTCUTS + 1, "logistic", False),
    ],
)
def test_forward_and_reverse_match_differences_of_bisection(n, link, weighted):
    problem = ordinary_problem(n)
    if not weighted:
        del problem["weights"]
    cotangent = np.random.default_rng(2).normal(size=(2, n))

    def refined(problem):
        return jnp.stack(rr.refine(**problem, link=link)[:2])

    forward = jax.jit(lambda problem, change: jax.jvp(refined, (problem,), (change,))[1])
    gradient = jax.jit(jax.grad(lambda problem: jnp.vdot(refined(problem), cotangent)))(problem)
    for direction in directions(problem):
        expected = difference(lambda p: np.stack(solve(**p, link=link)), problem, direction)
        np.testing.assert_allclose(forward(problem, direction), expected, rtol=1e-5, atol=1e-8)
        assert dot(gradient, direction) == pytest.approx(np.vdot(expected, cotangent), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["logistic", pytest.param("probit", marks=pytest.mark.slow)])
def test_second_order_matches_differences_of_the_gradient(link):
    problem = ordinary_problem(3)

    def loss(problem):
        refined = rr.refine(**problem, link=link)
        return jnp.sum(refined.value + 3 * refined.std)

    @jax.jit
    def derivatives(problem, direction):
        gradient, pull_back = jax.vjp(jax.grad(loss), problem)
        return gradient, pull_back(direction)[0]

    for direction in directions(problem):
        expected = difference(lambda p, d=direction: derivatives(p, d)[0], problem, direction)
        actual = derivatives(problem, direction)[1]
        chex.assert_tree_all_finite(actual)
        chex.assert_trees_all_close(actual, expected, rtol=1e-5, atol=1e-7)


@jax.jit
@jax.grad
def gradient_of_sum(problem):
    refined = rr.refine(**problem)
    return jnp.nansum(refined.value + refined.std)


def test_weight_0_keeps_its_true_gradient():
    problem = ordinary_problem(3)
    problem["weights"][1] = 0
    direction = jax.tree.map(np.zeros_like, problem) | {"weights": np.ones((3, 4))}
    expected = difference(lambda p: np.sum(solve(**p)), problem, direction)
    assert dot(gradient_of_sum(problem), direction) == pytest.approx(expected, rel=1e-6)


def test_an_invalid_row_and_std_0_leave_the_gradient_finite():
    problem = ordinary_problem(3)
    problem["prediction"][1] = np.nan
    problem["std"][2] = 0
    gradient = gradient_of_sum(problem)
    chex.assert_tree_all_finite(gradient)
    np.testing.assert_array_equal([gradient["prediction"][1:], gradient["std"][1:]], [[0, 1]] * 2)


def test_float32_gradients_hold_from_a_blunt_judge_to_a_sharp_one():
    problem = ordinary_problem(3) | {"std": np.array([1e-3, 1, 1e3]), "prior": None}
    problem["temperature"] = np.full(3, 0.6)
    single = jax.tree.map(np.float32, problem)
    actual, expected = gradient_of_sum(single), gradient_of_sum(jax.tree.map(np.float64, single))
    for name in ("prediction", "temperature", "ref_values", "outcomes"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=2e-3, err_msg=name)


def test_hessian_with_boolean_outcomes():
    def value(prediction):
        return rr.refine(prediction, 1.0, [0, 1], [True, False], temperature=0.5).value

    at = [solve(x, 1, [0, 1], [1, 0], temperature=0.5)[0] for x in (1.999, 2, 2.001)]
    assert float(jax.hessian(value)(2.0)) == pytest.approx(np.diff(at, 2)[0] / 1e-6, rel=1e-4)

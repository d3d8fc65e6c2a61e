"""A caller's own link and prior, against the built-in ones and against dense search."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jax_stats
from scipy import optimize, special, stats

import rankrefine_jax as rr
from tests.models.paper.test_derivatives import difference, directions, dot, ordinary_problem

GIVEN = 0.0, 1.0, [0.5, 1.0], [1, 0]


def with_lapses(rate):
    return lambda gap: jnp.log(rate + (1 - 2 * rate) * jax.nn.sigmoid(gap))


def student(centre):
    return lambda y: jax_stats.t.logpdf(y, 3.0, centre, 0.5)


def conflicting_problem(n, k):
    """Predictions that are often far off, so that many posteriors have several peaks."""
    rng = np.random.default_rng(0)
    truth, refs = rng.normal(size=n), rng.normal(size=(n, k))
    temperature = 10 ** rng.uniform(-1.5, 0, n)
    chances = 0.1 + 0.8 * special.expit((truth[:, None] - refs) / temperature[:, None])
    outcomes = np.where(rng.random((n, k)) < 0.1, np.nan, rng.random((n, k)) < chances)
    return {
        "prediction": truth + rng.normal(0, 3, n),
        "std": rng.uniform(0.5, 2, n),
        "ref_values": refs,
        "outcomes": outcomes,
        "temperature": temperature,
    }


def dense_search(prediction, std, ref_values, outcomes, temperature, rate, centre):
    """One query's highest point, the width there, and its number of peaks."""

    def height(y):
        wins = rate + (1 - 2 * rate) * special.expit((y[..., None] - ref_values) / temperature)
        terms = outcomes * np.log(wins) + (1 - outcomes) * np.log1p(-wins)
        normal = stats.norm.logpdf(y, prediction, std)
        return np.nansum(terms, axis=-1) + normal + stats.t.logpdf(y, 3, centre, 0.5)

    grid = np.linspace(-12, 12, 6001)
    heights = height(grid)
    top = heights.argmax()
    mode = optimize.brent(lambda y: -height(np.array(y)), brack=tuple(grid[top - 1 : top + 2]))
    curvature = -np.diff(height(mode + 1e-4 * np.arange(-1, 2)), 2)[0] / 1e-8
    return mode, curvature**-0.5, np.sum(np.diff(np.sign(np.diff(heights))) < 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("x64")
def test_a_logistic_link_and_a_normal_prior_as_functions_match_the_built_in_ones(dtype):
    problem = conflicting_problem(200, 12)
    problem["std"] = np.append(10 ** np.linspace(-3, 3, 199), 0)
    problem["outcomes"][0] = np.nan
    problem["prediction"][1] = np.nan
    problem = jax.tree.map(lambda x: x.astype(dtype), problem)
    own = {"link": jax.nn.log_sigmoid, "prior": lambda y: -(((y - 1) / 2) ** 2) / 2}
    found, expected = rr.refine(**problem, **own), rr.refine(**problem, prior=(1.0, 2.0))
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    assert found.value.dtype == dtype
    chex.assert_trees_all_equal(found[2:4], expected[2:4])
    np.testing.assert_allclose(found[:2], expected[:2], rtol=tolerance, atol=tolerance / 10)
    grid = np.linspace(-3, 3, 5, dtype=dtype)[:, None]
    np.testing.assert_allclose(
        rr.log_posterior(grid, **problem, **own),
        rr.log_posterior(grid, **problem, prior=(1.0, 2.0)),
        rtol=tolerance,
    )


@pytest.mark.slow
@pytest.mark.parametrize("k", [10, 60])
def test_lapses_and_a_student_prior_match_dense_search(k):
    problem, rng = conflicting_problem(150, k), np.random.default_rng(1)
    rate, centre = np.float32(rng.uniform(0.02, 0.2, (150, 1))), np.float32(rng.normal(size=150))
    found = rr.refine(**problem, link=with_lapses(rate), prior=student(centre))
    rows = zip(*problem.values(), np.float64(rate), centre, strict=True)
    mode, width, peaks = np.array([dense_search(*row) for row in rows]).T
    assert np.mean(peaks > 1) > 0.2
    np.testing.assert_array_equal(found.status, 0)
    np.testing.assert_allclose((found.value - mode) / width, 0, atol=1e-3)
    np.testing.assert_allclose(found.std, width, rtol=1e-3)


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_derivatives_reach_the_arrays_and_what_the_functions_close_over():
    problem = ordinary_problem(3) | {"prior": np.array([0.3, -1, 0.5]), "link": np.array(0.05)}
    problem["prediction"][2] = np.nan

    def loss(x):
        found = rr.refine(**x | {"link": with_lapses(x["link"]), "prior": student(x["prior"])})
        return jnp.nansum(found.value + 3 * found.std)

    both = jax.jit(jax.value_and_grad(loss))
    second = jax.jit(lambda x, change: jax.jvp(jax.grad(loss), (x,), (change,))[1])
    for direction in directions(problem):
        slope, curvature = difference(both, problem, direction)
        assert dot(both(problem)[1], direction) == pytest.approx(float(slope), rel=1e-6)
        chex.assert_trees_all_close(second(problem, direction), curvature, rtol=1e-5, atol=1e-7)


@pytest.mark.slow
def test_a_closure_may_be_mapped_over_or_changed_between_calls():
    rates = [0.01, 0.3]

    def link(gap):
        return with_lapses(rates[0])(gap)

    def value(link):
        return rr.refine(*GIVEN, temperature=0.2, link=link).value

    mapped = jax.vmap(lambda rate: value(with_lapses(rate)))(jnp.array(rates))
    first = value(link)
    rates.reverse()
    np.testing.assert_allclose([first, value(link)], mapped, rtol=1e-4)
    assert mapped[0] > mapped[1] + 0.05


@pytest.mark.slow
def test_a_link_that_underflows_where_it_has_no_weight_does_no_harm():
    given = 0.0, 1.0, [0.5, -50, 50, np.nan], [1, 1, 0, np.nan]
    found = rr.refine(*given, temperature=0.5, link=lambda x: jnp.log(jax_stats.norm.cdf(x)))
    np.testing.assert_allclose(
        found[:3], rr.refine(*given, temperature=0.5, link="probit")[:3], 1e-4
    )


def test_a_prior_on_half_the_line_is_climbed_from_inside():
    found = rr.refine(-3.0, 1.0, [], np.zeros(0), temperature=1.0, prior=jnp.log)
    assert found.value == pytest.approx((13**0.5 - 3) / 2, rel=1e-5)  # y + 3 = 1 / y


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [
        pytest.param({"prior": lambda y: y**2}, id="unbounded"),
        pytest.param({"prior": lambda y: -9 * jnp.abs(y - 0.1)}, id="kinked"),
        pytest.param({"prior": lambda y: jnp.where(y > 2, 0.0, -jnp.inf)}, id="cut off"),
        pytest.param({"link": jax.nn.sigmoid}, id="no logarithm"),
    ],
)
def test_no_smooth_maximum_gets_a_status(option):
    found = rr.refine(*GIVEN, temperature=1.0, **option)
    assert found.status == rr.Status.NO_MAXIMUM.value
    assert np.isnan(found[:2]).all()


@pytest.mark.parametrize("name", ["link", "prior"])
@pytest.mark.parametrize("function", [jnp.sum, lambda x: jnp.stack([x, x, x]), lambda x: None])
def test_a_function_that_is_not_elementwise_is_named(name, function):
    with pytest.raises((ValueError, TypeError), match=name):
        rr.refine([0.0, 1.0], 1.0, [0.5], [[1], [0]], temperature=1.0, **{name: function})

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import rankrefine_jax as rr
from rankrefine_jax._numerics import likelihood

LOG_CDF = {"logistic": special.log_expit, "probit": special.log_ndtr}
GAPS = np.array([-300, -30, -8.1, -7.9, -3.1, -2.9, -1, 0, 0.5, 3.5, 9, 12])
links = pytest.mark.parametrize("link", LOG_CDF)


@links
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-7)])
def test_tails_keep_their_relative_accuracy(x64, link, dtype, tolerance):
    density = stats.logistic if link == "logistic" else stats.norm
    gradient = np.exp(density.logpdf(GAPS) - LOG_CDF[link](GAPS))
    if link == "logistic":
        curvature = density.pdf(GAPS)
    else:
        gradient = np.sqrt(2 / np.pi) / special.erfcx(-GAPS / np.sqrt(2))
        curvature = gradient * (gradient + GAPS)
    gaps, wins = jnp.array(GAPS, dtype), jnp.ones(len(GAPS), dtype)
    for actual, expected in [
        (likelihood.gradient(gaps, wins, link), gradient),
        (sum(likelihood.gradient_parts(-gaps, 1 - wins, link)), -gradient),
        (likelihood.curvature(gaps, wins, link), curvature),
        (likelihood.win_probability(gaps, link), density.cdf(GAPS)),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=1e-37)


@links
def test_gradient_and_curvature_are_the_derivatives(x64, link):
    outcomes = jnp.linspace(0, 1, len(GAPS))
    first = jax.grad(lambda gap, outcome: likelihood.log_likelihood(gap, outcome, link))
    gradient, bend = jax.jit(jax.vmap(jax.value_and_grad(first)))(GAPS, outcomes)
    np.testing.assert_allclose(gradient, likelihood.gradient(jnp.array(GAPS), outcomes, link))
    np.testing.assert_allclose(-bend, likelihood.curvature(jnp.array(GAPS), outcomes, link))


def test_a_win_at_a_gap_of_0_has_slope_one_half():
    assert jax.grad(likelihood.log_likelihood)(0.0, 1.0) == 0.5


@links
def test_log_posterior_on_a_grid(x64, link):
    grid, prediction = np.linspace(-3, 3, 5)[:, None], np.array([0.0, 1.0])
    refs, outcomes, weights = np.array([-1, 2.0]), np.array([[1, 0.5], [0.2, np.nan]]), [2.0, 3.0]
    gaps = (grid[..., None] - refs) / 0.5
    terms = outcomes * LOG_CDF[link](gaps) + (1 - outcomes) * LOG_CDF[link](-gaps)
    expected = np.nansum(weights * terms, -1) - (grid - prediction) ** 2 / 8 - (grid - 1) ** 2 / 18
    actual = rr.log_posterior(
        grid,
        prediction,
        2,
        refs,
        outcomes,
        temperature=0.5,
        weights=weights,
        prior=(1, 3),
        link=link,
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_log_posterior_of_invalid_and_certain_queries():
    result = rr.log_posterior([0, 0, 1], 0, [-1, 0, 0], [0], np.ones((3, 1)), temperature=1)
    np.testing.assert_allclose(result, [np.nan, np.log(0.5), -np.inf], rtol=1e-6)


def test_y_may_only_add_leading_axes():
    with pytest.raises(ValueError, match=r"^y has shape"):
        rr.log_posterior(np.zeros(5), 0, 1, [0], np.ones((3, 1)), temperature=1)

import arviz
import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import LogNormal
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy import special, stats

import rankrefine_jax as rr
from rankrefine_jax._models.sampling import checking, nuts, transport
from tests.models.paper.test_functions import student, with_lapses

pytestmark = pytest.mark.slow

K, N_SIMULATED = 6, 400
NAN = np.nan
REFS = [-1.0, -0.3, 0.1, 0.8, 1.5, 2.0]
FLAT = 1e9  # As a prior's std, so that all the rows share one compilation.

# name: prediction, std, temperature, references, outcomes
CASES = {
    "symmetric": (0.4, 1.0, 1.0, REFS, [1, 1, 0.5, 0, NAN, 0]),
    "all wins": (0.0, 1e3, 0.1, [1, 2, 3, NAN, NAN, NAN], [1, 1, 1, NAN, NAN, NAN]),
    "between two walls": (-3.0, 20.0, 1e-3, REFS, [1, 1, 1, 0, 0, 0]),
    "far from the prediction": (1e4, 1e3, 0.1, [0] * K, [1, 0, 1, 0, 1, 0]),
    "wrong value": (0.4, 1.0, 1.0, REFS, [1, 1, 0.5, 0, NAN, 0]),
    "wrong width": (0.4, 1.0, 1.0, REFS, [1, 1, 0.5, 0, NAN, 0]),
    "certain": (0.25, 0.0, 1.0, REFS, [1] * K),
    "invalid": (0.4, 1.0, 1.0, REFS, [70] * K),
}
SIMULATED = slice(len(CASES), None)


def simulate_from_the_model(rng):
    """True values from a Normal(1, 0.7^2) prior, with predictions and answers that follow them."""
    truth, std = rng.normal(1, 0.7, N_SIMULATED), np.ones(N_SIMULATED)
    temperature = 10 ** rng.uniform(-2, 0, N_SIMULATED)
    refs = rng.normal(1, 1, (N_SIMULATED, K))
    wins = rng.random(refs.shape) < special.expit((truth[:, None] - refs) / temperature[:, None])
    return truth, (rng.normal(truth, std), std, temperature, refs, wins)


TRUTH, DRAWN = simulate_from_the_model(np.random.default_rng(0))


@pytest.fixture(scope="module")
def checked():
    columns = zip(zip(*CASES.values(), strict=True), DRAWN, strict=True)
    prediction, std, temperature, refs, outcomes = map(np.concatenate, columns)
    prior = 1.0, np.r_[[FLAT] * len(CASES), [0.7] * N_SIMULATED]
    given, options = (prediction, std, refs, outcomes), {"temperature": temperature, "prior": prior}
    value, width = map(np.array, rr.refine(*given, **options)[:2])
    value[list(CASES).index("wrong value")] += 0.4
    width[list(CASES).index("wrong width")] /= 2
    with jax.numpy_dtype_promotion("strict"):
        result = rr.mcmc.check(jax.random.key(0), *given, **options, estimate=(value, width))
    return jax.device_get(result)


def case(checked, name):
    return jax.tree.map(lambda x: x[..., list(CASES).index(name)], checked)


def quadrature(prediction, std, temperature, refs, outcomes):
    grid = np.sinh(np.linspace(-10, 10, 400_001))
    gaps, outcomes = (grid[:, None] - refs) / temperature, np.array(outcomes)
    terms = outcomes * special.log_expit(gaps) + (1 - outcomes) * special.log_expit(-gaps)
    log_heights = stats.norm.logpdf(grid, prediction, std) + np.nansum(terms, axis=1)
    return grid, special.softmax(log_heights + np.log(np.gradient(grid)))


@pytest.mark.parametrize("name", list(CASES)[:4])
def test_samples_match_dense_quadrature_within_monte_carlo_error(checked, name):
    found, (grid, mass) = case(checked, name), quadrature(*CASES[name])
    mean = mass @ grid
    std = np.sqrt(mass @ (grid - mean) ** 2)
    assert found.converged
    assert abs(found.mean - mean) < 4 * arviz.mcse(found.samples)
    assert abs(found.std**2 - std**2) < 4 * arviz.mcse((found.samples - mean) ** 2)
    for point, share in [(found.lower, 0.05), (found.median, 0.5), (found.upper, 0.95)]:
        assert abs(mass[grid < point].sum() - share) < 4 * np.sqrt(share * (1 - share) / found.ess)


def test_simulation_based_calibration(checked):
    ranks = np.mean(checked.samples[:, ::10, SIMULATED] < TRUTH, axis=(0, 1))
    assert checked.converged[SIMULATED].mean() > 0.98
    assert stats.kstest(ranks, "uniform").pvalue > 1e-4
    assert stats.chisquare(np.histogram(ranks, 10, (0, 1))[0]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "agrees"),
    [
        ("symmetric", True),
        ("certain", True),
        ("all wins", False),
        ("between two walls", False),
        ("wrong value", False),
        ("wrong width", False),
    ],
)
def test_the_sampler_converges_whether_or_not_the_estimate_agrees(checked, name, agrees):
    found = case(checked, name)
    assert (found.converged, found.agrees) == (True, agrees)


def test_distances_say_how_wrong_an_estimate_is(checked):
    moved, narrowed = case(checked, "wrong value"), case(checked, "wrong width")
    assert moved.mean_distance == pytest.approx(0.4 / moved.std, abs=0.1)
    assert moved.median_distance == pytest.approx(0.4 / moved.std, abs=0.1)
    assert narrowed.width_ratio == pytest.approx(0.5, abs=0.05)


def test_certain_and_invalid_queries(checked):
    assert (case(checked, "certain").samples == 0.25).all()
    invalid = case(checked, "invalid")
    assert (invalid.status, invalid.converged, invalid.agrees) == (100, False, False)
    assert np.isnan(invalid.samples).all()


def test_arviz_reads_the_samples_and_finds_the_same_diagnostics(checked):
    posterior = arviz.convert_to_dataset({"y": checked.samples[..., :4]})
    np.testing.assert_allclose(arviz.ess(posterior)["y"], checked.ess[:4], rtol=0.15)
    np.testing.assert_allclose(
        arviz.rhat(posterior, method="z_scale")["y"], checked.r_hat[:4], 2e-3
    )


def check_two_modes(separations, settings):
    """Even mixtures of two unit normals. The quantiles given hide the valley from the sampler."""

    @chex.assert_max_traces(n=1)
    def make_target(separation, _):
        def log_density(x):
            return jnp.logaddexp(-((x - separation / 2) ** 2) / 2, -((x + separation / 2) ** 2) / 2)

        std = jnp.sqrt(1 + separation**2 / 4)
        quantiles = special.ndtri(transport.PROBABILITIES).astype("float32")
        return checking.Target(log_density, quantiles, lambda x: x, 0 * std, std, jnp.int32(0))

    chex.clear_trace_counter()

    def check(key, separations):
        return checking.check_batch(key, make_target, separations.shape, separations, (), settings)

    return jax.device_get(jax.jit(check)(jax.random.key(0), np.float32(separations)))


def test_only_chains_that_mix_slowly_run_longer(monkeypatch):
    separations, settings = [0, 5] * 4, nuts.Settings(draws=999)
    easy, slow = np.arange(8).reshape(4, 2).T
    longer = check_two_modes(separations, settings)
    monkeypatch.setattr(checking, "_LONGEST_STRIDE", 1)
    short = check_two_modes(separations, settings)

    assert longer.samples.shape == (4, 999, 8)
    assert not short.converged[slow].any()
    assert longer.agrees.all()
    np.testing.assert_allclose(longer.ess[easy], short.ess[easy], rtol=0.01)
    np.testing.assert_allclose(longer.width_ratio[slow], 1, atol=0.04)


def test_no_queries_need_no_sampling():
    found = rr.mcmc.check(jax.random.key(0), 0.0, 1.0, REFS, np.ones((0, K)), temperature=1.0)
    assert (found.agrees.shape, found.samples.shape) == ((0,), (4, 1000, 0))


@pytest.mark.usefixtures("x64")
def test_the_check_runs_in_float64():
    given = 0.4, 1.0, np.array(REFS), np.array(CASES["symmetric"][-1])
    found = rr.mcmc.check(jax.random.key(0), *given, temperature=1.0, draws=400)
    assert found.agrees
    assert found.samples.dtype == found.r_hat.dtype == "float64"


@pytest.mark.parametrize("option", [{"chains": 1}, {"draws": 1e3}, {"level": 90}, {"tolerance": 0}])
def test_a_bad_setting_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        rr.mcmc.check(jax.random.key(0), 0.0, 1.0, REFS, [1] * K, temperature=1.0, **option)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("link", "prior"),
    [("logistic", None), ("probit", (1.0, 2.0)), (with_lapses(0.1), student(1.0))],
)
def test_the_models_density_is_log_posterior_up_to_a_constant(link, prior):
    given = [0.4, -1.0], [1.0, 0.5], [*REFS[:-1], NAN], [[1, 0, 0.5, 0.8, 1, NAN]] * 2
    options = {"temperature": 0.7, "weights": np.arange(K) + 0.5, "prior": prior, "link": link}

    def difference(y):
        density, _ = log_density(rr.mcmc.model, given, {**options, "name": "z"}, {"z": y})
        return density - rr.log_posterior(y, *given, **options).sum()

    points = np.array([[-30, 4], [-0.3, 0.1], [0.8, 25]])  # some of them exactly on a reference
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(difference)))(points)
    np.testing.assert_allclose(values, values[0], atol=1e-9)
    np.testing.assert_allclose(gradients, 0, atol=1e-9)


def test_lapses_and_a_student_prior_are_sampled_as_quadrature_says():
    """Each query has a rate and a centre of its own. The last has two peaks of like mass."""
    rates, centres = np.float32([[0.02], [0.2], [0.05]]), np.float32([0.5, -1, 0.5])
    prediction, outcomes = np.float32([0.4, 0.0, -3.5]), np.array([1, 1, 1, 0, 0, 0])
    temperature = np.float32([1.0, 1.0, 0.1])
    found = rr.mcmc.check(
        jax.random.key(0),
        *(prediction, 1.0, REFS, np.tile(outcomes, (3, 1))),
        temperature=temperature,
        link=with_lapses(rates),
        prior=student(centres),
    )
    assert (found.converged.tolist(), found.agrees.tolist()) == ([True] * 3, [True, True, False])
    grid = np.linspace(-10, 10, 20_001)
    for i, samples in enumerate(np.moveaxis(np.asarray(found.samples), -1, 0)):
        wins = rates[i] + (1 - 2 * rates[i]) * special.expit(
            (grid[:, None] - REFS) / temperature[i]
        )
        mass = np.where(outcomes, wins, 1 - wins).prod(axis=1) * stats.norm.pdf(grid, prediction[i])
        mass *= stats.t.pdf(grid, 3, centres[i], 0.5)
        mean = np.average(grid, weights=mass)
        squares, var = (samples - mean) ** 2, np.average((grid - mean) ** 2, weights=mass)
        assert abs(samples.mean() - mean) < 4 * arviz.mcse(samples)
        assert abs(squares.mean() - var) < 4 * arviz.mcse(squares)


def test_a_larger_model_recovers_the_temperature_under_stock_nuts():
    rng = np.random.default_rng(0)
    truth, refs = rng.normal(size=40), np.linspace(-2, 2, 16)
    wins = rng.random((40, 16)) < special.expit((truth[:, None] - refs) / 0.4)

    def with_unknown_temperature():
        temperature = numpyro.sample("temperature", LogNormal(0.0, 1.0))
        with numpyro.plate("queries", 40):
            rr.mcmc.model(0.0, 1.0, refs, wins, temperature=temperature)

    mcmc = MCMC(NUTS(with_unknown_temperature), num_warmup=200, num_samples=300, progress_bar=False)
    with jax.numpy_dtype_promotion("standard"):
        mcmc.run(jax.random.key(0))
    samples = jax.device_get(mcmc.get_samples())
    assert set(samples) == {"temperature", "y"}
    assert abs(samples["temperature"].mean() - 0.4) < 3 * samples["temperature"].std() < 0.15
    assert np.corrcoef(samples["y"].mean(axis=0), truth)[0, 1] > 0.9


def test_the_model_names_a_query_that_it_cannot_sample():
    with pytest.raises(ValueError, match=r"Query \[1\].*std cannot be 0"):
        rr.mcmc.model(0.0, [1.0, 0.0], REFS, np.ones((2, K)), temperature=1.0)

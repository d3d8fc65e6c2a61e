"""`posterior`, `information_gain` and `mcmc.calibrated_model`: one query against references."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from scipy.special import rel_entr
from scipy.stats import kstest

import rankrefine_jax as rr
from benchmarks.speed import dense
from rankrefine_jax._models.calibrated.gap_table import ENTRIES_PER_JUDGE
from rankrefine_jax._models.calibrated.posteriors import Batch, query_reader
from rankrefine_jax._models.calibrated.query import CELLS
from tests.world import World, flip, gap, opinion

WORLD = World.normal()
POOL, K = np.float32(WORLD.values[:50]), 12
JUDGES = {"flip": flip(0.8), "sharp": flip(0.97), "gap": gap(0.5), "opinion": opinion(0.6)}


def calibrated(judge, world=WORLD):
    left, right, outcomes = (column.to_numpy() for column in world.ask(judge))
    known, asked = np.split(world.prediction, [50])
    return rr.calibrate(
        world.values[:50], left, right, outcomes, ref_prediction=known, prediction=asked
    )


def batch(judge, n=64):
    rng = np.random.default_rng(3)
    met = rng.permuted(np.tile(np.arange(50), (n, 1)), axis=1)[:, :K]
    outcomes = judge(WORLD.values, 50 + np.arange(n).repeat(K), met.ravel(), rng)
    return np.float32(WORLD.prediction[50 : 50 + n]), POOL[met], np.float32(outcomes).reshape(n, K)


def row(result, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], result)


@pytest.fixture(scope="module")
def smooth():
    return calibrated(JUDGES["gap"])


@pytest.mark.slow
@pytest.mark.parametrize("judge", JUDGES.values(), ids=JUDGES)
def test_matches_dense_quadrature(judge):
    calibration, rows = calibrated(judge), batch(judge)
    result = rr.posterior(calibration, *rows)
    assert (np.diff(result.cdf) >= 0).all()
    assert (np.diff(result.nodes) >= 0).all()
    np.testing.assert_array_equal(result.cdf[:, [0, -1]], [[0, 1]] * 64)
    for index in range(0, 64, 3):
        truth = dense.posterior(calibration, *(x[index] for x in rows))
        assert dense.error(truth, row(result, index)) < 0.05


@pytest.mark.parametrize("judge", JUDGES.values(), ids=JUDGES)
@pytest.mark.slow
def test_a_batch_that_shares_a_table_matches_dense_quadrature(judge):
    calibration, rows = calibrated(judge), batch(judge, n=200)
    assert rows[1].size * CELLS > ENTRIES_PER_JUDGE
    result = rr.posterior(calibration, *rows)
    for index in range(0, 200, 25):
        truth = dense.posterior(calibration, *(x[index] for x in rows))
        assert dense.error(truth, row(result, index)) < 0.05


@pytest.mark.slow
def test_a_table_holds_every_judge_side_and_outcome():
    rng = np.random.default_rng(0)
    left, right, _ = (column.to_numpy() for column in WORLD.ask(JUDGES["gap"]))
    who = rng.choice(3, len(left), p=[0.6, 0.35, 0.05])
    answers = [JUDGES[name](WORLD.values, left, right, rng) for name in ("gap", "opinion", "flip")]
    outcomes = np.where(rng.random(len(left)) < 0.1, 1, np.choose(who, answers))
    gaps = rng.normal(WORLD.values[left] - WORLD.values[right], 0.5)
    outcomes = np.where(np.abs(gaps) < 0.2, 0.5, outcomes)
    known, asked = np.split(WORLD.prediction, [50])
    calibration = rr.calibrate(
        POOL, left, right, outcomes, ref_prediction=known, prediction=asked, judges=who
    )

    prediction, ref_values, outcomes = batch(JUDGES["gap"])
    shape = outcomes.shape
    given = {
        "prediction": prediction,
        "ref_values": ref_values + rng.choice([0, 1e4], shape, p=[0.95, 0.05]),
        "outcomes": np.abs(outcomes - rng.choice([0, 0, 0.2, 0.5, np.nan], shape)),
        "weights": rng.uniform(0, 2, shape),
        "judges": rng.integers(-1, 3, shape),
        "query_on_left": rng.random(shape) < 0.5,
    }
    entries = (len(calibration.panel.judges) + 1) * ENTRIES_PER_JUDGE
    copies = entries // (outcomes.size * CELLS) + 1
    many = {name: np.concatenate([x] * copies) for name, x in given.items()}
    computed, looked_up = (row(rr.posterior(calibration, **x), slice(64)) for x in (given, many))
    for exact, found in zip(computed[:3], looked_up[:3], strict=True):
        np.testing.assert_array_less(np.abs(found - exact), 0.01 * computed.std)


@pytest.mark.slow
def test_a_table_keeps_the_gradients(smooth):
    def perceived(prediction, ref_values, outcomes, answers):
        given = Batch((prediction, None), (ref_values, outcomes, None, None, None))
        query, _ = query_reader(smooth, np.float32, answers)(given)
        assert (query.table is None) == (answers == 0)
        window, masses = query.perceive()
        return masses @ window.middles(CELLS)

    query = row(batch(JUDGES["gap"]), 0)
    gradient = jax.jit(jax.grad(perceived, (0, 1, 2)), static_argnums=3)
    for exact, found in zip(*(gradient(*query, answers) for answers in (0, 10**6)), strict=True):
        np.testing.assert_allclose(found, exact, rtol=0.03, atol=2e-3)


def test_a_lapse_leaves_a_distant_prior_alone():
    prediction, ref_values, outcomes = batch(JUDGES["flip"])
    lapse = np.where(np.arange(K) == 0, 0, np.nan) + 0 * outcomes
    before, after = (
        rr.posterior(calibrated(JUDGES["flip"]), 0 * prediction + 2, 0 * ref_values - 3, x)
        for x in (lapse * np.nan, lapse)
    )
    assert abs(after.median[0] - before.median[0]) < 0.02 * before.std[0]


def test_each_row_has_its_own_status(smooth):
    prediction, ref_values, outcomes = batch(JUDGES["gap"])
    plain = rr.posterior(smooth, prediction, ref_values, outcomes)
    prediction[0], outcomes[1, 0], ref_values[2, 0] = np.nan, 2, np.inf
    outcomes[3], outcomes[4], outcomes[5] = 1, 0, np.nan
    result = rr.posterior(smooth, prediction, ref_values, outcomes)
    names = [rr.Status(code).name for code in result.status[:6]]
    assert names == [*["INVALID_INPUT"] * 3, "ABOVE_REFERENCES", "BELOW_REFERENCES", "OK"]
    assert np.isnan(result.median[:3]).all()
    assert result.count[5] == 0
    np.testing.assert_array_equal(result.median[6:], plain.median[6:])


def test_a_wrong_shape_names_the_argument(smooth):
    with pytest.raises(ValueError, match="judges has shape"):
        rr.posterior(smooth, 0.0, POOL, 0 * POOL, judges=[0, 1])


@pytest.mark.slow
def test_gradients_match_finite_differences_and_ignore_what_was_not_asked(smooth, x64):
    outcomes = np.array([1, 0, np.nan, 0.8])

    def summary(x):
        ref_values = jnp.append(x[2:5], 0.3).at[2].multiply(jnp.nan)
        result = rr.posterior(
            smooth, x[0], ref_values, outcomes + np.array([0, 0, 0, 1]) * x[5], std=x[1]
        )
        return result.mean + result.std

    def loss(x):
        return summary(jnp.where(np.arange(6) == 4, 0, x))

    at, step = np.array([0.2, 0.9, -0.5, 0.7, 0, 0]), 1e-5 * np.eye(6)
    both = jax.jit(jax.value_and_grad(loss))
    differences = [(both(at + h)[0] - both(at - h)[0]) / 2e-5 for h in step]
    np.testing.assert_allclose(both(at)[1], differences, atol=1e-4)
    assert np.abs(differences)[[0, 1, 2, 3, 5]].min() > 1e-3


@pytest.mark.slow
def test_the_gradient_of_a_large_batch_is_right_in_float32(smooth):
    """A compiler may take another way for a large batch."""
    prediction, ref_values, outcomes = (np.concatenate([x] * 4) for x in batch(JUDGES["gap"]))
    both = jax.jit(
        jax.grad(
            lambda x: ((y := rr.posterior(smooth, x, ref_values, outcomes).mean).sum(), y),
            has_aux=True,
        )
    )
    differences = (both(prediction + 0.01)[1] - both(prediction - 0.01)[1]) / 0.02
    assert np.median(np.abs(both(prediction)[0] / differences - 1)) < 0.02


def test_draws_and_the_density_agree_with_the_distribution_function(smooth):
    result = rr.posterior(smooth, *batch(JUDGES["gap"]))
    draws = result.sample(jax.random.key(0), (50, 2))
    assert draws.shape == (50, 2, 64)
    assert kstest(np.ravel(result.prob_above(draws)), "uniform").pvalue > 1e-4

    labels = np.linspace(-1, 1, 2001)[:, None]
    mass = np.trapezoid(np.exp(result.log_prob(labels)), labels, axis=0)
    np.testing.assert_allclose(mass, result.prob_above(-1.0) - result.prob_above(1.0), atol=3e-3)
    assert (result.log_prob(1e9) == -np.inf).all()


def test_a_grade_has_a_probability_of_its_own():
    world = World(np.round(WORLD.values), WORLD.prediction, WORLD.std)
    prediction, ref_values, outcomes = batch(JUDGES["gap"])
    result = rr.posterior(calibrated(JUDGES["gap"], world), prediction, ref_values, outcomes)
    chances = np.exp(result.log_prob(np.arange(-9.0, 10)[:, None]))
    np.testing.assert_allclose(chances.sum(axis=0), 1, atol=1e-3)
    np.testing.assert_allclose(chances[10:].sum(axis=0), result.prob_above(0.5), atol=1e-3)
    np.testing.assert_array_equal(result.median, np.round(result.median))


@pytest.mark.slow
def test_the_numpyro_model_samples_the_same_posterior(smooth):
    rows = batch(JUDGES["gap"])
    sampler = MCMC(
        NUTS(rr.mcmc.calibrated_model, max_tree_depth=4),
        num_warmup=200,
        num_samples=3000,
        progress_bar=False,
    )
    with jax.numpy_rank_promotion("allow"):
        sampler.run(jax.random.key(0), smooth, *(x[:3] for x in rows))
    draws, result = sampler.get_samples()["y"], row(rr.posterior(smooth, *rows), slice(3))
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - result.mean), 0.1 * result.std)
    np.testing.assert_allclose(draws.std(axis=0), result.std, rtol=0.1)


@pytest.mark.slow
def test_the_information_gain_is_the_entropy_that_an_answer_removes(smooth):
    prediction, ref_values, outcomes = (x[:1].repeat(64, axis=0) for x in batch(JUDGES["gap"]))
    outcomes[:, 2:] = np.nan
    gain = rr.information_gain(
        smooth, prediction[0], ref_values[0], outcomes[0], ref_values[0, 2:3]
    )
    outcomes = outcomes.copy()
    outcomes[:2, 2] = 1, 0
    result, edges = rr.posterior(smooth, prediction, ref_values, outcomes), np.linspace(-6, 6, 61)
    won, lost, before = -np.diff(result.prob_above(edges[:, None])[:, :3], axis=0).T
    chance = np.linalg.lstsq((won - lost)[:, None], before - lost)[0][0]
    removed = np.sum(
        (chance * rel_entr(won, before) + (1 - chance) * rel_entr(lost, before))[before > 1e-4]
    )
    assert float(gain[0]) == pytest.approx(removed, rel=0.05)

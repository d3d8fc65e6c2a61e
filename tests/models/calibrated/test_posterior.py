"""`posterior` against dense quadrature, finite differences, NUTS and known answers."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from scipy.special import entr, logit

import rankrefine_jax as rr
from rankrefine_jax._data.frames import from_frames
from rankrefine_jax._models.calibrated.inference import LEAST_FOR_SURVEY
from rankrefine_jax._models.calibrated.scale import KNOTS, Scale
from rankrefine_jax._workflows.calibrated.fit import fit_study
from tests.models.calibrated import dense
from tests.world import World, flip, opinion

NORMAL = World.normal()
WORLDS = {
    "smooth": NORMAL,
    "fine": World.around(NORMAL.values, r2=0.999),
    "skewed": World(np.exp(2 * NORMAL.values), np.exp(NORMAL.prediction), 5.0),
    "piled": World.around(np.maximum(NORMAL.values, 0.25), r2=0.6),
    "graded": World(np.round(NORMAL.values), NORMAL.prediction, NORMAL.std),
}
JUDGES = {"flip 0.65": flip(0.65), "flip 0.95": flip(0.95), "opinion": opinion(0.7)}
LEVELS = np.array([0.05, 0.5, 0.95])


@cache
def fitted(labels, judge):
    world = WORLDS[labels]
    study = from_frames(*world.items, world.ask(JUDGES[judge])).study
    return rr.TableCalibration(None, fit_study(study)).model


def plain(prior_std, lapse, temperature):
    """Labels that are their own scores, a normal prior around the prediction, and no opinion."""
    model = fitted("smooth", "opinion")
    wide = np.linspace(-10, 10, 25)
    model = model._replace(
        scale=Scale(KNOTS, KNOTS, KNOTS),
        regressor=model.regressor._replace(
            **dict.fromkeys(["direct_share", "intercept", "ranked_power"], 0.0),
            **{"predictions": wide, "standings": wide, "lowest": -99.0, "highest": 99.0},
            slope=1.0,
            ranked_std=prior_std,
        ),
        judges=model.judges._replace(skill=logit([1 - lapse]), temperature=np.array([temperature])),
        opinion=model.opinion._replace(
            **dict.fromkeys(["offset", "echo", "std", "blunder"], 0.0), gain=1.0, horizon=99.0
        ),
    )
    return jax.tree.map(lambda x: jnp.asarray(np.asarray(x)), model)


def one(calibration, prediction, ref_values, outcomes, k=32, **options):
    """One query, padded to a shape that is compiled already."""
    padded = (
        np.pad(np.asarray(x, float), (0, k - len(x)), constant_values=np.nan)
        for x in (ref_values, outcomes)
    )
    return rr.posterior(calibration, prediction, *padded, **{"std": 1.0} | options)


def assert_close(truth, mean, std, quantiles, world):
    """To the tolerance that `posterior` documents."""
    errors = dense.errors(truth, mean, std, LEVELS, quantiles)
    assert errors[2:].max() < 1
    on_one_label = 0.02 * world.values.std()
    assert max(abs(mean - truth.mean), abs(std - truth.std)) < 0.01 * max(truth.std, on_one_label)


def test_a_lapse_leaves_a_distant_prior_alone():
    result = one(plain(0.1, 0.35, 0.01), 6.0, [0.0], [1])
    np.testing.assert_allclose(result.quantile(LEVELS), [5.8355, 6, 6.1645], atol=1e-3)


def test_a_peak_far_narrower_than_the_prior_is_found():
    result = one(plain(1.0, 0.05, 0.001), 0.0, np.repeat([0.005, 0.015], 10), np.repeat([1, 0], 10))
    np.testing.assert_allclose(result.quantile(LEVELS), [0.00715, 0.01, 0.01285], atol=2e-5)


def test_separated_modes_get_their_shares():
    result = one(plain(1.0, 0.35, 0.01), 0.2, np.repeat([1, -1], 15), np.repeat([1, 0], 15))
    found = result.mean, result.median, result.prob_above(0.0)
    np.testing.assert_allclose(found, [0.5024, 1.2035, 0.6497], atol=3e-3)


@pytest.mark.parametrize("k", [0, 5, 30, 1000])
@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("labels", WORLDS)
def test_matches_dense_quadrature(labels, judge, k):
    draw = np.random.default_rng([k, *(labels + judge).encode()])
    miss, seed = draw.choice([0, 0, 3, -30]), draw.integers(200)
    world, calibration, rng = WORLDS[labels], fitted(labels, judge), np.random.default_rng(seed)
    met = rng.integers(50, size=k)
    outcomes = JUDGES[judge](world.values, np.full(k, 50 + seed), met, rng)
    arguments = (
        calibration,
        world.prediction[50 + seed] + miss * world.std,
        world.values[met],
        outcomes,
    )
    result = one(*arguments, k=32 if k < 32 else k, std=world.std)
    truth = dense.posterior(*arguments, std=world.std)
    assert_close(truth, result.mean, result.std, np.asarray(result.quantile(LEVELS)), world)
    assert result.count == k


def test_gradients_match_finite_differences_and_ignore_what_was_not_asked():
    calibration = fitted("smooth", "opinion")
    ref_values = jnp.array([-1.0, 0.1, 0.6, jnp.nan])
    outcomes = jnp.array([0.9, 0.7, 0.2, jnp.nan])

    @jax.jit
    def summaries(x):
        result = rr.posterior(calibration, x[0], ref_values + x[2], outcomes + x[3], std=x[1])
        return jnp.stack([result.median, result.mean, result.std])

    x, steps = jnp.array([0.3, 0.8, 0.0, 0.0]), 0.01 * np.eye(4)
    differences = np.stack([(summaries(x + h) - summaries(x - h)) / 0.02 for h in steps], axis=1)
    np.testing.assert_allclose(jax.jit(jax.jacrev(summaries))(x), differences, rtol=0.05, atol=0.02)


def test_each_row_has_its_own_status():
    calibration, ref_values = fitted("smooth", "flip 0.95"), np.linspace(-2, 2, 12)
    outcomes = np.array([ref_values < x for x in (0.0, 9.0, -9.0, 0.0, 0.0, 0.0)], float)
    outcomes[3, 0] = 70
    result = rr.posterior(calibration, 0.25, ref_values, outcomes, std=[1, 1, 1, 1, -1, 0])
    names = [rr.Status(code).name.lower() for code in result.status.tolist()]
    assert names == ["ok", "above_references", "below_references", *["invalid_input"] * 2, "ok"]
    assert np.isnan(result.median).tolist() == [False, False, False, True, True, False]
    assert (result.median[5], result.std[5]) == (0.25, 0)
    alone = one(calibration, 0.25, ref_values, outcomes[0])
    assert abs(result.median[0] - alone.median) < 0.01 * alone.std
    assert result.quantile(LEVELS).shape == (3, 6)
    np.testing.assert_allclose(result.prob_above(result.quantile(0.3))[:3], 0.7, atol=1e-4)


def test_a_wrong_shape_names_the_argument():
    with pytest.raises(ValueError, match="prediction has shape"):
        rr.posterior(fitted("smooth", "opinion"), np.zeros((3, 1)), np.zeros(2), np.zeros((3, 2)))


def test_the_numpyro_model_samples_the_same_posterior():
    ref_values = NORMAL.values[:20]
    arguments = (
        fitted("smooth", "opinion"),
        np.array([0.0, 0.5]),
        ref_values,
        ref_values < [[0.4], [-0.6]],
    )
    mcmc = MCMC(
        NUTS(rr.mcmc.calibrated_model, max_tree_depth=4),
        num_warmup=200,
        num_samples=2000,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), *arguments, name="value")
    samples, exact = mcmc.get_samples()["value"], rr.posterior(*arguments)
    np.testing.assert_allclose(samples.mean(axis=0), exact.mean, atol=0.1 * exact.std.min())
    np.testing.assert_allclose(samples.std(axis=0), exact.std, rtol=0.1)


def test_the_information_gain_matches_its_definition():
    calibration, candidates = plain(1.0, 0.1, 0.3), np.array([-1.0, 0.2, 0.5, 3.0])
    arguments = calibration, 0.3, np.array([0.0, 1.0]), np.array([1.0, 0.0])
    truth = dense.posterior(*arguments)
    masses, judges = np.diff(truth.cdf), jax.device_get(calibration.judges)
    wins = dense.win_probability(judges, 0, 0, dense.middles(truth.labels) - candidates[:, None])
    expected = (
        entr(wins @ masses) + entr(1 - wins @ masses) - (entr(wins) + entr(1 - wins)) @ masses
    )
    np.testing.assert_allclose(rr.information_gain(*arguments, candidates), expected, atol=2e-3)


def large_batch(labels, judge):
    """Queries with missing, tied and weighted answers, from judges who differ."""
    world, rng, shape = WORLDS[labels], np.random.default_rng(0), (LEAST_FOR_SURVEY, 24)
    calibration = fitted(labels, judge)
    one, scaled = calibration.judges, np.float32([1, 0.7, 1.3])
    panel = one._make(
        [one.skill * scaled, one.temperature * scaled**-1, *(0.2 * scaled,) * 2, scaled / 200]
    )
    queries, met = rng.integers(50, 250, shape[0]), rng.integers(50, size=shape)
    outcomes = JUDGES[judge](world.values, queries.repeat(shape[1]), met.ravel(), rng)
    outcomes = np.choose(
        rng.choice(3, shape, p=[0.8, 0.1, 0.1]), [outcomes.reshape(shape), 0.5, np.nan]
    )
    return calibration._replace(judges=panel), {
        "prediction": world.prediction[queries]
        + world.std * rng.choice([0] * 8 + [3, -30], shape[0]),
        "ref_values": world.values[met],
        "outcomes": outcomes,
        "std": np.full(shape[0], world.std),
        "weights": rng.choice([1, 1, 0.5, 2], shape),
        "judges": rng.integers(-1, 2, shape),
        "query_on_left": rng.random(shape) < 0.5,
    }


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("labels", WORLDS)
def test_a_large_batch_matches_dense_quadrature(labels, judge):
    calibration, given = large_batch(labels, judge)
    result = rr.posterior(calibration, **given)
    quantiles, result = np.asarray(result.quantile(LEVELS)), jax.device_get(result)
    assert np.all(np.diff(result.cdf) >= 0)
    assert np.all(result.cdf[:, [0, -1]] == [0, 1])
    for row in range(0, LEAST_FOR_SURVEY, 80):
        truth = dense.posterior(calibration, **{name: x[row] for name, x in given.items()})
        assert_close(truth, result.mean[row], result.std[row], quantiles[:, row], WORLDS[labels])


@pytest.mark.parametrize(("judge", "least", "most"), [("opinion", 0.8, 1), ("flip 0.95", 0.2, 0.8)])
def test_only_the_hard_queries_of_a_large_batch_get_nodes_of_their_own(judge, least, most):
    calibration, given = large_batch("smooth", judge)
    _, sharing = np.unique(rr.posterior(calibration, **given).nodes, axis=0, return_counts=True)
    assert least < sharing.max() / LEAST_FOR_SURVEY < most


def test_an_invalid_row_of_a_large_batch_changes_no_other():
    calibration, given = large_batch("smooth", "flip 0.95")
    clean = rr.posterior(calibration, **given)
    given["outcomes"][0, 0], given["prediction"][1], given["std"][2] = 70, np.nan, 0
    result = jax.device_get(rr.posterior(calibration, **given))
    assert result.status[:3].tolist() == [rr.Status.INVALID_INPUT] * 2 + [rr.Status.OK]
    assert (result.median[2], result.std[2]) == (np.float32(given["prediction"][2]), 0)
    np.testing.assert_array_equal(result.median[3:], clean.median[3:])


def test_a_large_batch_has_the_derivatives_of_its_values():
    calibration, given = large_batch("smooth", "opinion")

    def chance(pull):
        outcomes = given["outcomes"] + pull * (0.9 - np.nan_to_num(given["outcomes"]))
        return rr.posterior(calibration, **given | {"outcomes": outcomes}).prob_above(0.3)

    _, rates = jax.jit(lambda: jax.jvp(chance, (0.2,), (1.0,)))()
    differences = (chance(0.22) - chance(0.18)) / 0.04
    assert np.mean(np.abs(rates)) > 0.1
    np.testing.assert_allclose(rates, differences, atol=0.03)

"""`infer` on studies that are drawn from its model, against the truth and against NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model
from scipy.special import ndtr

import rankrefine_jax as rr


def drawn(seed, n=250, references=80, answers=3000):
    """The truth, and the arguments. Judges 0 and 1 each have a voice, among a crowd of 20."""
    rng = np.random.default_rng(seed)
    prediction, first, second, error, private = rng.standard_normal((5, n))
    groups = rng.integers(0, 8, n)
    seen = prediction + 0.6 * first + error
    truth = seen + 0.5 * rng.standard_normal(8)[groups]
    left, right = rng.integers(0, n, (2, answers // 2)).repeat(2, axis=1)
    judges = np.where(
        rng.random(answers) < 0.5, rng.integers(0, 2, answers), rng.integers(2, 22, answers)
    )
    opinions = np.vstack([0.4 * rng.standard_normal((2, n)), np.zeros((20, n))])
    perceived = 0.8 * seen + 0.6 * private + opinions
    gaps = (
        perceived[judges, left]
        - perceived[judges, right]
        + rng.normal(0, 0.2, answers // 2).repeat(2)
    )
    outcomes = 1.0 * (rng.random(answers) < 0.05 + 0.9 * ndtr(gaps / 0.8 + 0.5 * (judges == 1)))
    scores = np.column_stack([100 - 30 * first, np.where(rng.random(n) < 0.2, np.nan, second)])
    values = np.where(np.arange(n) < references, truth, np.nan)
    return truth, {
        "values": values,
        "left": left,
        "right": right,
        "outcomes": outcomes,
        "prediction": prediction,
        "scores": scores,
        "groups": groups,
        "judges": judges,
    }


TRUTH, STUDY = drawn(0)


@pytest.fixture(scope="module")
def found():
    return rr.infer(**STUDY)


@pytest.mark.slow
def test_quantiles_are_uniform():
    levels, shares = np.array([0.05, 0.25, 0.5, 0.75, 0.95]), []
    for truth, study in map(drawn, range(250)):
        result = rr.infer(**study)
        assert result.status == rr.Status.OK
        shares.append(np.mean(truth[None, 80:] < result.posterior.quantile(levels)[:, 80:], axis=1))
    # The queries of one study share its fit, so the studies are the independent draws. So many
    # give the coverage a standard error of 0.0025, which puts 86% four of them beyond the limit.
    found = np.mean(shares, axis=0)
    np.testing.assert_array_less(np.abs(found - levels), [0.02, 0.04, 0.04, 0.04, 0.02])
    assert found[-1] - found[0] == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_the_posterior_agrees_with_nuts_on_the_twin():
    _, study = drawn(1, n=60, references=40, answers=240)
    result = rr.infer(**study)
    sampler = MCMC(
        NUTS(rr.mcmc.study_model, max_tree_depth=5),
        num_warmup=300,
        num_samples=2000,
        progress_bar=False,
    )
    with jax.numpy_rank_promotion("allow"):
        sampler.run(jax.random.key(0), **study, calibration=result.calibration)
    draws, posterior = sampler.get_samples()["y"][:, 40:], result.posterior
    distances = (draws.mean(axis=0) - posterior.mean[40:]) / posterior.std[40:]
    assert np.abs(distances).max() < 0.2
    assert np.sqrt(np.mean(distances**2)) < 0.08
    np.testing.assert_allclose(draws.std(axis=0), posterior.std[40:], rtol=0.15)


@pytest.mark.slow
def test_without_a_calibration_the_twin_samples_the_parameters_too():
    _, study = drawn(1, n=20, references=12, answers=40)

    @jax.jit
    def slopes(key):
        return initialize_model(key, rr.mcmc.study_model, model_kwargs=study).param_info.z_grad

    with jax.numpy_rank_promotion("allow"):
        gradient = slopes(jax.random.key(0))
    assert all(np.isfinite(x).all() for x in gradient.values())
    assert gradient["y_correlation_unit"] != 0


def test_a_reference_keeps_its_value_and_a_limit_keeps_its_side(found):
    np.testing.assert_array_equal(found.posterior.median[:80], np.float32(TRUTH[:80]))
    assert not found.posterior.std[:80].any()
    censored = np.where(TRUTH < -1, -1, TRUTH > 1.5) * (np.arange(250) < 80)
    limited = rr.infer(**STUDY | {"values": np.clip(STUDY["values"], -1, 1.5)}, censored=censored)
    low, high = limited.posterior.quantile(np.array([0.0, 1.0]))
    assert (high[censored < 0] <= -1).all()
    assert (low[censored > 0] >= 1.5).all()
    errors = [np.abs(x.posterior.median - TRUTH)[80:].mean() for x in (found, limited)]
    assert errors[1] < 1.1 * errors[0]
    assert limited.posterior.median.min() < -2


def test_bounds_hold():
    result = rr.infer(**STUDY | {"values": np.clip(STUDY["values"], None, 2)}, bounds=(-20, 2))
    assert result.posterior.nodes.max() == 2
    assert rr.infer(**STUDY, bounds=(0, None)).status == rr.Status.INVALID_INPUT


def test_a_given_calibration_gives_the_same_result(found):
    again = rr.infer(**STUDY, calibration=found.calibration)
    np.testing.assert_array_equal(again.posterior.median, found.posterior.median)
    assert 0 < again.iterations < found.iterations


def test_a_query_with_no_score_is_less_sure(found):
    blind = rr.infer(
        **STUDY | {"scores": None, "outcomes": np.nan * STUDY["outcomes"]},
        calibration=found.calibration,
    )
    scored = rr.infer(
        **STUDY | {"outcomes": np.nan * STUDY["outcomes"]}, calibration=found.calibration
    )
    assert (blind.posterior.std[80:] > 1.05 * scored.posterior.std[80:]).mean() > 0.9


def test_a_wrong_item_spoils_only_itself_and_a_wrong_answer_everything(found):
    prediction = np.where(np.arange(250) == 100, np.inf, STUDY["prediction"])
    posterior = rr.infer(**STUDY | {"prediction": prediction}).posterior
    assert np.flatnonzero(np.isnan(posterior.median)).tolist() == [100]
    assert posterior.status[100] == rr.Status.INVALID_INPUT
    spoiled = rr.infer(**STUDY | {"left": STUDY["left"] + 1})
    assert spoiled.status == rr.Status.INVALID_INPUT
    assert np.isnan(spoiled.posterior.median).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prediction": np.zeros(3)}, "prediction must have shape"),
        ({"scores": np.zeros((250, 3))}, "scores has 3 columns, and calibration was fitted on 2"),
        ({"scores": np.zeros((250, 200))}, "the limit is 128"),
        ({"bounds": (0, 1)}, "bounds belongs to a fit"),
    ],
)
def test_wrong_arguments_are_named(found, change, message):
    with pytest.raises(ValueError, match=message):
        rr.infer(**STUDY | change, calibration=found.calibration)


@pytest.mark.slow
def test_the_gradient_in_the_predictions_is_right_in_float32(found):
    """A compiler can get a gradient wrong with no error, so this runs on the oldest JAX too."""

    def total(prediction):
        given = STUDY | {"prediction": prediction}
        return rr.infer(**given, calibration=found.calibration).posterior.mean[80:].sum()

    both = jax.jit(jax.value_and_grad(total))
    gradient = both(STUDY["prediction"])[1]
    steps = 0.05 * np.eye(250)[80:100]
    ahead, behind = ([both(STUDY["prediction"] + x)[0] for x in side] for side in (steps, -steps))
    differences = np.subtract(ahead, behind) / 0.1
    # The fitted tables have corners, which a few of the steps cross.
    assert np.median(np.abs(gradient[80:100] / differences - 1)) < 0.02


@pytest.mark.slow
def test_gradients_agree_with_finite_differences(found, x64):
    # No two outcomes are equal, so that a small step cannot turn a copy into an answer of its own.
    study = STUDY | {"outcomes": np.linspace(0.05, 0.15, 3000) + 0.8 * STUDY["outcomes"]}
    # The fitted tables have corners on the very data that they came from, so step off those.
    inputs = {name: study[name] + 0.01 for name in ("values", "prediction", "scores", "outcomes")}

    @jax.jit
    @jax.value_and_grad
    def loss(inputs):
        posterior = rr.infer(**study | inputs, calibration=found.calibration).posterior
        return jnp.mean((posterior.mean - TRUTH)[80:] ** 2 + posterior.std[80:])

    gradient = loss(inputs)[1]
    for name, value in inputs.items():
        step = 1e-6 * np.random.default_rng(0).standard_normal(value.shape)
        ahead, behind = (loss(inputs | {name: value + x})[0] for x in (step, -step))
        assert float(np.sum(gradient[name] * step)) == pytest.approx(
            float(ahead - behind) / 2, rel=0.005
        ), name


@pytest.mark.slow
def test_runs_under_jit_and_vmap_with_every_argument_traced(found):
    mirrored = STUDY | {name: -STUDY[name] for name in ("values", "prediction")}
    mirrored["outcomes"] = 1 - STUDY["outcomes"]
    both = jax.tree.map(lambda *x: np.stack(x), STUDY, mirrored)
    means = jax.jit(jax.vmap(lambda study: rr.infer(**study).posterior.mean))(both)
    distances = (means * np.array([[1], [-1]]) - found.posterior.mean[None])[:, 80:]
    assert np.abs(distances / found.posterior.std[None, 80:]).max() < 0.05


@pytest.mark.slow
def test_blocks_of_items_give_what_one_program_gives(found):
    _, study = drawn(2, n=700, answers=16_000)
    study["left"] = np.random.default_rng(0).permutation(study["left"])  # Few pairs now repeat.
    plain = rr.infer(**study, calibration=found.calibration).posterior
    traced = jax.jit(lambda study: rr.infer(**study, calibration=found.calibration).posterior)
    levels = np.array([0.05, 0.5, 0.95])
    distances = (traced(study).quantile(levels) - plain.quantile(levels))[:, 80:]
    assert np.abs(distances / plain.std[None, 80:]).max() < 0.01

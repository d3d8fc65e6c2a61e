"""The basis against a dense kernel, and `infer` with features against NUTS and the truth."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.infer import MCMC, NUTS
from scipy.spatial.distance import cdist

import rankrefine_jax as rr
from rankrefine_jax._models.calibrated.arrangement.basis import basis_of
from rankrefine_jax._models.calibrated.model.kernel import Basis
from rankrefine_jax._models.calibrated.model.tables import Labels

N, KNOWN = 250, 40
SEEDS = st.integers(0, 2**31)
_columns = jax.jit(Basis.columns, static_argnums=2)


def columns_of(features, references=KNOWN):
    labels = Labels(np.arange(references), None, np.zeros(references), None, None)
    basis = basis_of(features, labels, room=256)
    return basis, *map(np.asarray, _columns(basis, features, N))


def drawn(seed, taste=0.0, answers=0):
    """Most of the value is smooth in three of four features. The judge may like the fourth."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((N, 4))
    truth = x[:, 0] - 0.7 * x[:, 1] + np.cos(x[:, 2]) + 0.5 * rng.standard_normal(N)
    seen = truth + taste * x[:, 3] + 0.7 * rng.standard_normal(N)
    left, right = rng.integers(0, N, (2, 1500))
    outcomes = np.where(np.arange(1500) < answers, seen[left] > seen[right], np.nan)
    values = np.where(np.arange(N) < KNOWN, truth, np.nan)
    study = {"values": values, "left": left, "right": right, "outcomes": outcomes}
    return truth, study | {"features": x}


def graded(truth, study):
    posterior = rr.infer(**study).posterior
    low, high = posterior.quantile(np.array([0.05, 0.95]))
    return np.abs(posterior.median - truth)[KNOWN:].mean(), ((low < truth) & (truth < high))[
        KNOWN:
    ].mean()


@settings(max_examples=5)
@given(SEEDS)
def test_the_columns_give_tanimoto_s_kernel_with_every_reference(seed):
    bits = np.random.default_rng(seed).random((N, 64)) < 0.3
    dense = 1 - cdist(bits, bits, "jaccard")
    dense /= 1 - dense.mean()
    basis, columns, outside = columns_of({"bits": bits})
    columns = columns + basis.mean
    np.testing.assert_allclose(columns[:KNOWN] @ columns.T, dense[:KNOWN], atol=0.01)
    np.testing.assert_allclose(np.sum(columns**2, axis=1) + outside, np.diag(dense), atol=1e-3)
    assert outside[KNOWN:].mean() > 0.1


@settings(max_examples=5)
@given(SEEDS)
def test_numbers_give_a_linear_and_a_gaussian_kernel_whatever_their_scale(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((N, 6))
    away = x - np.median(x, axis=0)
    points = 2 * np.arcsinh(away / (2 * 1.4826 * np.median(np.abs(away), axis=0)))
    points = (points - points.mean(axis=0)) / np.sqrt(points.var(axis=0).sum())
    gaussian = np.exp(-cdist(points, points, "sqeuclidean") / 2)
    dense = (points @ points.T + gaussian / (1 - gaussian.mean())) / 2
    basis, columns, _ = columns_of({"x": (x + rng.normal(size=6)) * 10 ** rng.uniform(-9, 9, 6)})
    columns = columns + basis.mean
    np.testing.assert_allclose(columns[:KNOWN] @ columns.T, dense[:KNOWN], atol=0.01)


def test_gaps_and_constant_features_leave_the_variance_outside_the_columns():
    x = np.random.default_rng(0).standard_normal((N, 6))
    x[:, 5], x[-1], x[-50:-1, :3] = 7, np.nan, np.nan
    _, columns, outside = columns_of({"x": x})
    assert (np.abs(columns[-1]).max(), outside[-1]) == (0, 1)
    assert outside[-50:-1].min() > 0.2 > np.median(outside[:-50])
    assert np.mean(np.sum(columns**2, axis=1) + outside) == pytest.approx(1, abs=0.02)
    _, columns, outside = columns_of({"x": np.full((N, 6), np.nan)})
    assert (np.abs(columns).max(), outside.min()) == (0, 1)


@pytest.mark.slow
def test_labels_spread_to_similar_items_and_the_intervals_hold():
    found = np.array([graded(*drawn(seed)) for seed in range(6)])
    # The truth's spread is 1.4, and the part that no feature shows gives an error of 0.4.
    assert found[:, 0].mean() < 0.52
    assert 0.84 < found[:, 1].mean() < 0.97


@pytest.mark.slow
def test_what_features_mean_within_groups_is_not_forced_on_their_means():
    """The value is a feature less its group's mean, and the judge compares within groups."""
    rng, group = np.random.default_rng(0), np.arange(N) // 10
    x = rng.standard_normal((N, 4)) + 1.5 * rng.standard_normal((25, 4))[group]
    truth = x[:, 0] - x[:, 0].reshape(25, 10).mean(axis=1)[group] + 0.3 * rng.standard_normal(N)
    left = rng.integers(0, N, 1500)
    right = left // 10 * 10 + (left + rng.integers(1, 10, 1500)) % 10
    values = np.where(np.arange(N) < KNOWN, truth, np.nan)  # Only four groups are measured.
    outcomes = 1.0 * (truth[left] > truth[right])
    found = rr.infer(values, left, right, outcomes, features=x, groups=group).posterior.median
    assert np.reshape(found, (25, 10)).mean(axis=1).std() < 0.3  # The feature's is 1.5.


@pytest.mark.slow
def test_a_judge_s_taste_is_not_taken_for_value():
    without, fair, partial = (
        np.mean([graded(*drawn(seed, *how)) for seed in range(4)], axis=0)
        for how in ((0, 0), (0, 1500), (1.5, 1500))
    )
    assert fair[0] < partial[0] < without[0]
    assert partial[1] > 0.84


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.zeros((N, 5)), "features has 5 columns, and calibration was fitted on 4"),
        (np.zeros((N - 1, 4)), "features must have shape"),
        (np.zeros((N, 9000), np.float16), "the limit is 8192"),
    ],
)
@pytest.mark.slow
def test_wrong_features_are_named(features, message):
    _, study = drawn(0)
    with pytest.raises(ValueError, match=message):
        rr.infer(**study | {"features": features}, calibration=rr.infer(**study).calibration)


@pytest.mark.slow
def test_an_infinite_feature_spoils_only_its_item():
    _, study = drawn(0)
    study["features"][100, 2] = np.inf
    assert np.flatnonzero(np.isnan(rr.infer(**study).posterior.median)).tolist() == [100]


@pytest.mark.slow
def test_features_are_traced_under_jit_and_vmap():
    _, study = drawn(0, answers=1500)
    plain, x = rr.infer(**study).posterior, study.pop("features")
    means = jax.jit(jax.vmap(lambda x: rr.infer(**study, features=x).posterior.mean))(
        np.stack([x, 3 - 100 * x[:, ::-1]])
    )
    assert np.abs((means - plain.mean[None]) / plain.std[None])[:, KNOWN:].max() < 0.05


@pytest.mark.slow
def test_the_gradient_in_the_features_agrees_with_finite_differences():
    truth, study = drawn(0, answers=1500)
    calibration, x = rr.infer(**study).calibration, study.pop("features")
    x[50, 1] = np.nan

    @jax.jit
    @jax.value_and_grad
    def loss(x):
        mean = rr.infer(**study, features=x, calibration=calibration).posterior.mean
        return jnp.mean((mean - truth)[KNOWN:] ** 2)

    gradient = loss(x)[1]
    step = 0.01 * np.sign(gradient)
    difference = (loss(x + step)[0] - loss(x - step)[0]) / 2
    assert np.sum(gradient * step) == pytest.approx(float(difference), rel=0.02)


@pytest.mark.slow
def test_the_twin_agrees_under_a_calibration():
    _, study = drawn(0, answers=300)
    found = rr.infer(**study)
    sampler = MCMC(NUTS(rr.mcmc.study_model), num_warmup=200, num_samples=1000, progress_bar=False)
    with jax.numpy_rank_promotion("allow"):
        sampler.run(jax.random.key(0), **study, calibration=found.calibration)
    distances = (
        sampler.get_samples()["y"].mean(axis=0) - found.posterior.mean
    ) / found.posterior.std
    assert np.sqrt(np.mean(distances[KNOWN:] ** 2)) < 0.08

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import rankrefine_jax as rr

N, D, K = 4, 3, 8
UNITS = np.array([1e-4, 1.0, 1e5])


def problem(seed, sharpness=1.0):
    """Prediction, covariance, references, outcomes and temperature, exact in float32."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(N, D, D + 2)) * UNITS[:, None] / 2
    given = (
        rng.normal(size=(N, D)) * UNITS,
        factors @ factors.mT,
        rng.normal(size=(N, D, K)) * UNITS[:, None],
        rng.choice([0, 1, 1, 0.5, np.nan], size=(N, D, K)),
        UNITS / sharpness,
    )
    return [x.astype(np.float32).astype(float) for x in given]


def refine_joint(prediction, covariance, refs, outcomes, temperature):
    return rr.refine_joint(prediction, covariance, refs, outcomes, temperature=temperature)


def coordinate_ascent(prediction, covariance, refs, outcomes, temperature):
    own, y = np.linalg.inv(covariance / np.outer(UNITS, UNITS)), prediction.copy()

    def slope(value, j):
        y[j] = value
        misses = outcomes[j] - special.expit((value - refs[j]) / temperature[j])
        return own[j] @ ((prediction - y) / UNITS) + np.nansum(misses) * UNITS[j] / temperature[j]

    while True:
        before = y.copy()
        for j, unit in enumerate(UNITS):
            y[j] = optimize.brentq(slope, -1e7 * unit, 1e7 * unit, j, xtol=1e-13 * unit)
        if np.abs((y - before) / UNITS).max() < 1e-10:
            break
    wins = special.expit((y[:, None] - refs) / temperature[:, None])
    information = (wins * (1 - wins)).sum(-1, where=~np.isnan(outcomes)) / temperature**2
    return y, np.linalg.inv(own + np.diag(information * UNITS**2))


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([1e-3, 1.0, 30.0, 1e3]))
def test_the_mode_agrees_with_coordinate_ascent(seed, sharpness):
    *rows, temperature = problem(seed, sharpness)
    refined = refine_joint(*rows, temperature)
    assert not refined.status.any()
    for row in range(N):
        value, covariance = coordinate_ascent(*(x[row] for x in rows), temperature)
        std = np.sqrt(np.diag(covariance)) * UNITS
        assert np.all(np.abs(refined.value[row] - value) < 1e-3 * std + 2.4e-7 * np.abs(value))
        error = refined.covariance[row] - covariance * np.outer(UNITS, UNITS)
        assert np.all(np.abs(error) < 1e-2 * np.outer(std, std))


def test_uncorrelated_targets_are_refined_one_by_one():
    prediction, _, refs, outcomes, temperature = problem(0)
    std = UNITS * [1, 0, 2]
    together = refine_joint(prediction, np.diag(std**2)[None].repeat(N, 0), *problem(0)[2:])
    apart = rr.refine(prediction, std, refs, outcomes, temperature=temperature)
    np.testing.assert_allclose(together.value, apart.value, rtol=1e-4)
    np.testing.assert_allclose(together.std, apart.std, rtol=1e-4)
    np.testing.assert_array_equal(together.count, apart.count)


def test_an_unsound_covariance_spoils_only_its_own_query():
    prediction, covariance, *rest = problem(0)
    sound = refine_joint(prediction, covariance, *rest)
    covariance[1] = np.outer(UNITS, UNITS)
    covariance[2, 0, 1] = 0
    covariance[3, 0, 0] *= -1
    spoilt = refine_joint(prediction, covariance, *rest)
    assert spoilt.status.tolist() == [rr.Status.OK] + [rr.Status.INVALID_INPUT] * 3
    np.testing.assert_array_equal(spoilt.value[0], sound.value[0])
    assert np.isnan(spoilt.value[1:]).all()


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_derivatives_match_finite_differences():
    outcomes = np.array([[1, 0.3, np.nan], [0, 1, 1]])

    def total(point):
        prediction, temperature = point[:2], jnp.exp(point[2:4])
        factor, refs = point[4:8].reshape(2, 2), point[8:].reshape(2, 3)
        refined = refine_joint(prediction, factor @ factor.T, refs, outcomes, temperature)
        return jnp.sum(jnp.sin(refined.value)) + jnp.sum(refined.covariance)

    point, direction = np.random.default_rng(0).normal(size=(2, 14))
    derivatives = jax.jit(lambda x: jax.jvp(jax.value_and_grad(total), (x,), (direction,)))
    (_, gradient), (slope, curvature) = derivatives(point)
    after, before = (derivatives(point + step * direction)[0] for step in (1e-5, -1e-5))
    np.testing.assert_allclose([slope, gradient @ direction], (after[0] - before[0]) / 2e-5, 1e-6)
    np.testing.assert_allclose(curvature, (after[1] - before[1]) / 2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("covariance", "outcomes", "cause"),
    [
        ((D, D), (K,), "outcomes"),
        ((D,), (D, K), "covariance"),
        ((5, D, D), (N, D, K), "covariance"),
    ],
)
def test_a_wrong_shape_is_named(covariance, outcomes, cause):
    with pytest.raises(ValueError, match=f"^{cause}"):
        refine_joint(0.0, np.ones(covariance), np.zeros(K), np.ones(outcomes), 1.0)

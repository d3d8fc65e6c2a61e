"""A vast `std`, which stands for a query that the regressor knows nothing of."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rankrefine_jax as rr

MIXED, WINS, LOSSES, UNASKED = [1, 0, 0], [1, 1, 1], [0, 0, 0], [np.nan] * 3


def problem(std, outcomes, temperature=0.5, dtype=np.float32):
    arrays = {"prediction": [0, 0], "std": [1, std], "ref_values": [1, 2, 3], "weights": [1, 2, 1]}
    arrays |= {"outcomes": [MIXED, outcomes], "temperature": temperature}
    return {name: np.asarray(array, dtype) for name, array in arrays.items()}


@jax.jit
def jacobian(problem):
    """Of the value and the std of each query, in that order of axes."""
    return jax.jacrev(lambda problem: jnp.stack(rr.refine(**problem)[:2]))(problem)


@pytest.mark.parametrize("outcomes", [WINS, LOSSES, UNASKED, MIXED])
@pytest.mark.parametrize(("std", "temperature"), [(1e19, 0.5), (1e30, 0.5), (1e12, 1e-6)])
def test_it_leaves_the_gradients_of_other_queries_alone(std, temperature, outcomes):
    vague, plain = (jacobian(problem(s, outcomes, temperature)) for s in (std, 1))
    for name in vague:
        np.testing.assert_array_equal(vague[name][:, 0], plain[name][:, 0], err_msg=name)
    chex.assert_tree_all_finite([vague[name] for name in ("temperature", "ref_values", "std")])


@pytest.mark.parametrize("outcomes", [WINS, LOSSES])
def test_its_own_gradients_are_those_of_float64(outcomes):
    single = jacobian(problem(1e18, outcomes))
    with jax.enable_x64():
        double = jacobian(problem(1e18, outcomes, dtype=np.float64))
    for name in ("ref_values", "weights"):
        np.testing.assert_allclose(single[name][:, 1], double[name][:, 1], rtol=2e-3, err_msg=name)
    (value, std), (true_value, true_std) = (
        np.array(j["temperature"])[:, 1] for j in (single, double)
    )
    assert value == pytest.approx(true_value, rel=2e-3)
    # This one is the difference of two terms of about 2e19, each rounded to float32.
    assert std == pytest.approx(true_std, abs=2 * 2e19 * 2.0**-23)


def test_the_message_for_an_infinite_one_names_it():
    status = rr.Status(rr.refine(**problem(np.inf, WINS)).status[1])
    assert status.is_error
    assert "infinite std" in status.message

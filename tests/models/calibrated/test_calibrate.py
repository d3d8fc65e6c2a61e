"""`calibrate` on arrays: what it recovers, and its manners."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import rankrefine_jax as rr
from tests.world import World, flip, opinion

WORLD = World.normal(n=56, queries=200)


def arguments(judge):
    left, right, outcomes = (column.to_numpy() for column in WORLD.ask(judge))
    known = {"ref_prediction": WORLD.prediction[:56], "prediction": WORLD.prediction[56:]}
    return {
        "ref_values": WORLD.values[:56],
        "left": left,
        "right": right,
        "outcomes": outcomes,
    } | known


@pytest.mark.parametrize("accuracy", [0.65, 0.9])
def test_recovers_the_lapse_rate(accuracy):
    fit = rr.calibrate(**arguments(flip(accuracy)))
    assert fit.status == rr.Status.OK
    assert expit(fit.model.parameters["skill"]) == pytest.approx(accuracy, abs=0.025)
    assert np.tanh(fit.model.parameters["correlation"]) > 0.97


def test_recovers_the_size_of_a_fixed_opinion():
    found = rr.calibrate(**arguments(opinion(0.7))).model.parameters["correlation"]
    # Fisher's transform of a correlation has a standard error of 1 / sqrt(n - 3).
    assert found == pytest.approx(np.arcsinh(WORLD.std / 0.7), abs=4 / np.sqrt(53))


@pytest.mark.slow
def test_runs_under_jit_vmap_and_grad():
    given = arguments(flip(0.8))
    outcomes = jnp.stack([given["outcomes"], 1 - given["outcomes"]])

    def skill(outcomes):
        return rr.calibrate(**given | {"outcomes": outcomes}).model.parameters["skill"]

    skills, gradients = jax.jit(jax.vmap(jax.value_and_grad(skill)))(outcomes)
    np.testing.assert_allclose(skills, np.array([1, -1]) * skill(given["outcomes"]), atol=0.01)
    assert not gradients.any()


@pytest.mark.parametrize(
    ("name", "value"), [("outcomes", 70), ("left", 999), ("ref_values", np.inf), ("right", -1)]
)
def test_a_value_out_of_range_gives_a_status_and_nan(name, value):
    given = {key: array.copy() for key, array in arguments(flip(0.8)).items()}
    given[name][0] = value
    fit = rr.calibrate(**given)
    assert fit.status == rr.Status.INVALID_INPUT
    result = rr.posterior(fit, 0.0, [0.0], [1.0])
    assert result.status == rr.Status.INVALID_INPUT
    assert np.isnan([result.median, result.mean, result.std]).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"left": [0, 1]}, ValueError, "left must have shape"),
        ({"right": [0.5]}, TypeError, "right must hold integer"),
        ({"ref_values": []}, ValueError, "ref_values is empty"),
        ({"ref_values": [[1.0, 2.0]]}, ValueError, "ref_values must have one axis"),
        ({"std": [1.0, 2.0]}, ValueError, "std must have shape"),
    ],
)
def test_wrong_shapes_name_the_argument(change, error, message):
    with pytest.raises(error, match=message):
        rr.calibrate(
            **{"ref_values": [1.0, 2.0], "left": [0], "right": [1], "outcomes": [0]} | change
        )

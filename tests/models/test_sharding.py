"""The number of devices is fixed when JAX starts, so the check runs this file as a script."""

import re
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import rankrefine_jax as rr
from rankrefine_jax._models.calibrated import solver
from rankrefine_jax._numerics import compiling

DEVICES = 2
POOL = np.linspace(-2, 2, 12, dtype="float32")


@pytest.mark.parametrize("case", ["refine_small", "refine_large", "posterior"])
@pytest.mark.slow
def test_sharded_queries_give_the_same_result_with_no_collective(case):
    result = subprocess.run([sys.executable, __file__, case], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_sharded_pairs_give_the_same_result():
    result = subprocess.run([sys.executable, __file__, "infer"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def check_infer():
    rng = np.random.default_rng(0)
    truth = rng.standard_normal(200, np.float32)
    values, (left, right) = (
        np.where(np.arange(200) < 40, truth, np.nan),
        rng.integers(0, 200, (2, 4000)),
    )
    outcomes = np.float32(truth[left] - truth[right] > rng.normal(0, 0.5, 4000))
    alone = rr.infer(values, left, right, outcomes)
    mesh = jax.make_mesh((DEVICES,), ("pairs",))
    shards = jax.device_put(outcomes, NamedSharding(mesh, PartitionSpec("pairs")))
    quick_jit = compiling.quick_jit
    propagate = mock.Mock(wraps=quick_jit(solver.propagate))
    with mock.patch.object(
        compiling, "quick_jit", lambda x: propagate if x is solver.propagate else quick_jit(x)
    ):
        shared = rr.infer(values, left, right, shards, calibration=alone.calibration)
    answers = propagate(*propagate.call_args.args).sites.answers.shift
    assert answers.sharding.shard_shape(answers.shape) == (len(answers) // DEVICES,)
    distance = np.abs(np.asarray(shared.posterior.median) - np.asarray(alone.posterior.median))
    assert (distance <= 0.01 * np.asarray(alone.posterior.std)).all()


def refine(prediction, outcomes):
    refined = rr.refine(prediction, 1.0, POOL, outcomes, temperature=0.3)
    return refined.value, refined.std


def posterior():
    left, right = np.nonzero(~np.eye(len(POOL), dtype=bool))
    calibration = rr.calibrate(POOL, left, right, left > right)

    def summaries(prediction, outcomes):
        result = rr.posterior(calibration, prediction, POOL, outcomes, std=1.0)
        return result.median, result.std

    return summaries


def check(function, n):
    rng = np.random.default_rng(0)
    prediction = rng.standard_normal(n, jax.dtypes.canonicalize_dtype(float))
    outcomes = np.float32(rng.normal(prediction[:, None], size=(n, len(POOL))) > POOL)
    outcomes[::7, 3] = np.nan
    mesh, by_query = jax.make_mesh((DEVICES,), ("queries",)), PartitionSpec("queries")
    shards = jax.device_put((prediction, outcomes), NamedSharding(mesh, by_query))
    sharded = jax.shard_map(function, mesh=mesh, in_specs=by_query, out_specs=by_query)
    compiled = jax.jit(sharded).lower(*shards).compile()

    collectives = "all-reduce|all-gather|all-to-all|collective-|reduce-scatter"
    assert not re.search(collectives, compiled.as_text())
    expected = function(prediction, outcomes)
    np.testing.assert_allclose(compiled(*shards), expected, atol=1e-4, equal_nan=False)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", DEVICES)
    case = sys.argv[1]
    if case == "infer":
        sys.exit(check_infer())
    check(posterior() if case == "posterior" else refine, 8200 if case == "refine_large" else 1200)

"""The number of devices is fixed when JAX starts, so the check runs this file as a script."""

import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import rankrefine_jax as rr

DEVICES = 2
POOL = np.linspace(-2, 2, 12, dtype="float32")


@pytest.mark.parametrize("case", ["refine_small", "refine_large", "posterior"])
def test_sharded_queries_give_the_same_result_with_no_collective(case):
    result = subprocess.run([sys.executable, __file__, case], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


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
    check(posterior() if case == "posterior" else refine, 8200 if case == "refine_large" else 1200)

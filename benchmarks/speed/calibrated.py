"""The speed of `calibrate` and `posterior`, with 50 references and a simulated judge who errs."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import rankrefine_jax as rr
from benchmarks.speed import dense, problems, rivals, timing

_POOL, _CHECKED = 50, 200


class Costs(NamedTuple):
    calibrate: float  # seconds
    first_call: float
    summaries: float  # in floors
    whole: float
    microseconds: float  # for each query, of the summaries
    scratch: float  # bytes
    worst_error: float  # in posterior standard deviations


@jax.jit
def summaries(*arguments: Any) -> tuple[jax.Array, ...]:
    result = rr.posterior(*arguments)
    return result.median, result.mean, result.std, result.status


def measure(n: int, k: int, accuracy: float) -> Costs:
    rng = np.random.default_rng(0)
    pool, truth = (rng.standard_normal(size, np.float32) for size in (_POOL, n))
    left, right = rng.permuted(np.triu_indices(_POOL, 1), axis=0)
    answers = (pool[left] > pool[right]) == (rng.random(len(left)) < accuracy)
    calibrate = partial(
        rr.calibrate, pool, left, right, answers, ref_prediction=np.float32(rng.normal(pool, 0.6))
    )
    refs = rng.permuted(np.tile(pool, (n, 1)), axis=1)[:, :k]
    outcomes = (truth[:, None] > refs) == (rng.random(refs.shape) < accuracy)
    rows = np.float32(rng.normal(truth, 0.6)), refs, np.float32(outcomes)
    arguments = calibrate(), *jax.device_put(rows)

    calls = {
        "calibrate": calibrate,
        "summaries": partial(summaries, *arguments),
        "whole": partial(rr.posterior, *arguments),
        "floor": partial(rivals.floor, jax.device_put(problems.make(n, k))),
    }
    jax.clear_caches()
    first_call = timing.once(calls["summaries"])
    seconds = timing.best(calls, rounds=4)
    return Costs(
        seconds["calibrate"],
        first_call,
        seconds["summaries"] / seconds["floor"],
        seconds["whole"] / seconds["floor"],
        seconds["summaries"] / n * 1e6,
        summaries.lower(*arguments).compile().memory_analysis().temp_size_in_bytes,
        _worst_error(calls["whole"](), arguments[0], rows),
    )


def _worst_error(result: rr.Posterior, calibration: rr.Calibration, rows: tuple) -> float:
    """Among the first queries, against dense quadrature."""
    head = jax.device_get(jax.tree.map(lambda x: x[:_CHECKED], result))
    return max(
        dense.error(
            dense.posterior(calibration, *(x[i] for x in rows)), rr.Posterior(*(x[i] for x in head))
        )
        for i in range(_CHECKED)
    )

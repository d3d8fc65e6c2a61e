"""The speed of `posterior`, with 50 references and a simulated judge who errs at random."""

from functools import partial

import jax
import numpy as np

import rankrefine_jax as rr
from benchmarks.speed import dense, problems, rivals, timing

ACCURACIES = [0.65, 0.8, 0.95]
COLUMNS = ["judge's accuracy", "microseconds a query", "time over one sweep's", "worst error"]
_QUERIES, _K, _POOL, _CHECKED = 10**5, 30, 50, 40
_TOLERANCE = 0.05  # posterior standard deviations


def measure(accuracy: float) -> list[str]:
    """The table's row."""
    rng = np.random.default_rng(0)
    pool, truth = (rng.standard_normal(size, np.float32) for size in (_POOL, _QUERIES))
    left, right = rng.permuted(np.triu_indices(_POOL, 1), axis=0)
    answers = (pool[left] > pool[right]) == (rng.random(len(left)) < accuracy)
    calibration = rr.calibrate(
        pool, left, right, answers, ref_prediction=np.float32(rng.normal(pool, 0.6))
    )
    refs = rng.permuted(np.tile(pool, (_QUERIES, 1)), axis=1)[:, :_K]
    outcomes = (truth[:, None] > refs) == (rng.random(refs.shape) < accuracy)
    rows = np.float32(rng.normal(truth, 0.6)), refs, np.float32(outcomes)
    calls = {
        "posterior": partial(rr.posterior, *jax.device_put((calibration, *rows))),
        "sweep": partial(rivals.one_sweep, jax.device_put(problems.make(_QUERIES, _K))),
    }

    error = _worst_error(jax.device_get(calls["posterior"]()), calibration, rows)
    if not error <= _TOLERANCE:
        raise SystemExit(f"posterior is outside the tolerance at an accuracy of {accuracy}.")
    seconds = timing.best(calls)
    return [
        f"{accuracy}",
        f"{seconds['posterior'] / _QUERIES * 1e6:.1f}",
        f"{seconds['posterior'] / seconds['sweep']:,.0f}",
        f"{error:.3f}",
    ]


def _worst_error(result: rr.Posterior, calibration: rr.Calibration, rows: tuple) -> float:
    """Among the first queries, against dense quadrature."""
    errors = [
        dense.error(
            dense.posterior(calibration, *(x[i] for x in rows)),
            rr.Posterior(*(x[i] for x in result)),
        )
        for i in range(_CHECKED)
    ]
    return float(np.max(errors))

"""Times `fit_table(...).table()` on large simulated studies, beside the ridge stack.

python -m benchmarks.scale [--items N ...] [--features D]
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import rankrefine_jax as rr
from benchmarks.calibrated import stack
from benchmarks.calibrated.scoring import markdown

REFERENCES, PAIRS_AN_ITEM = 100, 10


def simulated(n: int) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray]:
    """Random pairs of any two items, and a judge who errs on close ones."""
    rng = np.random.default_rng(0)
    prediction = rng.normal(size=n)
    truth, left = rng.normal(prediction), rng.integers(0, n, PAIRS_AN_ITEM * n, np.int32)
    right = (left + rng.integers(1, n, len(left), np.int32)) % n
    outcome = truth[left] - truth[right] > rng.normal(0, 0.5, len(left))
    items = pl.DataFrame({"id": np.arange(n, dtype=np.int32), "prediction": prediction})
    items = items.with_columns(value=pl.when(pl.col("id") < REFERENCES).then(truth))
    return items, pl.DataFrame({"left": left, "right": right, "outcome": outcome * 1.0}), truth


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure(n: int) -> dict[str, object]:
    """The peak memory is the first run's, and the time the second's, which compiles nothing."""
    items, pairs, truth = simulated(n)
    rr.fit_table(items, pairs).table()
    peak = _peak_gigabytes()
    result, seconds = timed(lambda: rr.fit_table(items, pairs).table())
    ours, lower, upper = result["refined", "lower", "upper"].to_numpy().T
    theirs, of_stack = timed(stack.predict, items, pairs, [])
    errors = [np.abs(x - truth)[REFERENCES:].mean() for x in (ours, theirs[0])]
    return {
        "items": f"{n:,}",
        "seconds": seconds,
        "peak GB": peak,
        "time over the stack's": seconds / of_stack,
        "error over the stack's": errors[0] / errors[1],
        "coverage": np.mean(((lower <= truth) & (truth <= upper))[REFERENCES:]),
    }


def with_features(n: int, width: int) -> dict[str, object]:
    """Features of noise, beside none."""
    items, pairs, _ = simulated(n)
    items = items.with_columns(x=np.random.default_rng(1).standard_normal((n, width), np.float32))
    rr.fit_table(items, pairs, features="x").table()
    peak = _peak_gigabytes()
    rr.fit_table(items, pairs).table()
    _, seconds = timed(lambda: rr.fit_table(items, pairs, features="x").table())
    _, without = timed(lambda: rr.fit_table(items, pairs).table())
    return {"items": f"{n:,}", "seconds": seconds, "peak GB": peak, "over none": seconds / without}


def _peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[10**4, 10**5])
    parser.add_argument("--features", type=int, help="time so many features, beside none")
    arguments = parser.parse_args()
    run = partial(with_features, width=arguments.features) if arguments.features else measure
    # A process for each size, so that each has a peak of its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(run, arguments.items, chunksize=1)
    print(markdown(pl.DataFrame(rows)))


if __name__ == "__main__":
    main()

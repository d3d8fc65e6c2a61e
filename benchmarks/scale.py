"""Times `fit_table(...).table()` on large simulated studies, beside a rival or a plainer job.

python -m benchmarks.scale [--items N ...] [--features D [--kernel-stack] | --page SCORES]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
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


def beside_kernel_stack(n: int, width: int) -> dict[str, object]:
    """The features hold the regressor's error among noise. Both methods start from them."""
    from benchmarks.calibrated import kernel_stack

    items, pairs, truth = simulated(n)
    rng, error = np.random.default_rng(1), truth - items["prediction"].to_numpy()
    x = np.float32(np.outer(error, rng.normal(0, 0.1, width)) + rng.normal(size=(n, width)))
    fit = partial(rr.fit_table, items.with_columns(x=x), pairs, features="x")
    fit().table()
    result, seconds = timed(lambda: fit().table())
    theirs, of_stack = timed(
        lambda: kernel_stack.predict(items, kernel_stack.normalised(np.float64(x) @ x.T), pairs, [])
    )
    errors = [
        np.abs(y - truth)[REFERENCES:].mean() for y in (result["refined"].to_numpy(), theirs[0])
    ]
    return {
        "items": f"{n:,}",
        "seconds": seconds,
        "time over the kernel stack's": seconds / of_stack,
        "error over the kernel stack's": errors[0] / errors[1],
    }


def with_page(n: int, scores: int) -> dict[str, object]:
    """The first report and page of a process, compiling included, beside a fit that is compiled."""
    items, pairs, truth = simulated(n)
    noise = np.random.default_rng(1).normal(0, 3, (scores, n))
    columns = {f"score {i}": truth + own for i, own in enumerate(noise)}
    fit = partial(rr.fit_table, items.with_columns(**columns), pairs, scores=list(columns))
    fit().table()
    fitted, of_fit = timed(fit)
    result, of_table = timed(fitted.table)
    with tempfile.TemporaryDirectory() as folder:
        _, seconds = timed(fitted.write_report, Path(folder) / "page.html")
    error = np.abs(result["refined"].to_numpy() - truth)[REFERENCES:].mean()
    return {
        "items": f"{n:,}",
        "seconds": seconds,
        "time over the fit's": seconds / (of_fit + of_table),
        "error said, over true": fitted.report.held_out["both"].error / error,
    }


def _peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[10**4, 10**5])
    parser.add_argument("--features", type=int, help="time so many features, beside none")
    parser.add_argument("--kernel-stack", action="store_true", help="or beside that rival")
    parser.add_argument(
        "--page", type=int, help="time the report and the page, with so many scores"
    )
    arguments = parser.parse_args()
    run: Callable[[int], dict[str, object]] = measure
    if arguments.features:
        job = beside_kernel_stack if arguments.kernel_stack else with_features
        run = partial(job, width=arguments.features)
    elif arguments.page:
        run = partial(with_page, scores=arguments.page)
    # A process for each size, so that each has a peak of its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(run, arguments.items, chunksize=1)
    print(markdown(pl.DataFrame(rows)))


if __name__ == "__main__":
    main()

"""Times `fit_table(...).table()` on large simulated studies, beside its rivals.

python -m benchmarks.scale [--items N ...]
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import choix
import jax
import numpy as np
import polars as pl
from numpyro.infer import MCMC, NUTS

import rankrefine_jax as rr
from benchmarks.calibrated import stack
from benchmarks.calibrated.scoring import markdown

REFERENCES, PAIRS_AN_ITEM = 100, 10
_MOST_FOR_SLOW_RIVALS, _MOST_RUN_TWICE = 1_000, 100_000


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
    """The largest study runs once, so its time includes compiling."""
    items, pairs, truth = simulated(n)
    for _ in range(2 if n <= _MOST_RUN_TWICE else 1):
        result, seconds = timed(lambda: rr.fit_table(items, pairs).table())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    ours, lower, upper = result["refined", "lower", "upper"].to_numpy().T
    theirs, of_stack = timed(stack.predict, items, pairs, [])
    errors = [np.abs(x - truth)[REFERENCES:].mean() for x in (ours, theirs[0])]
    row = {
        "items": f"{n:,}",
        "seconds": seconds,
        "peak GB": peak / 1e9,
        "time over the stack's": seconds / of_stack,
        "error over the stack's": errors[0] / errors[1],
        "coverage": np.mean(((lower <= truth) & (truth <= upper))[REFERENCES:]),
    }
    if n <= _MOST_FOR_SLOW_RIVALS:
        row["speed over choix"] = _choix_seconds(n, pairs) / seconds
        row["speed over NUTS"] = _nuts_seconds(items, pairs) / seconds
    return row


def _choix_seconds(n: int, pairs: pl.DataFrame) -> float:
    wins = [(a, b) if won else (b, a) for a, b, won in pairs.iter_rows()]
    return timed(lambda: choix.ep_pairwise(n, wins, alpha=1.0, model="probit"))[1]


def _nuts_seconds(items: pl.DataFrame, pairs: pl.DataFrame) -> float:
    """One short chain with the parameters given, compiling included."""
    study = items["value"].to_numpy(), *(column.to_numpy() for column in pairs)
    given: dict[str, Any] = {"prediction": items["prediction"].to_numpy()}
    given["calibration"] = rr.infer(*study, **given).calibration
    sampler = MCMC(NUTS(rr.mcmc.study_model), num_warmup=300, num_samples=500, progress_bar=False)

    def run() -> None:
        sampler.run(jax.random.key(0), *study, **given)
        jax.block_until_ready(sampler.get_samples())

    return timed(run)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6])
    # A process for each size, so that each has a peak of its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(measure, parser.parse_args().items, chunksize=1)
    print(markdown(pl.DataFrame(rows)))


if __name__ == "__main__":
    main()

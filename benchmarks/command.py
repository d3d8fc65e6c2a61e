"""Times `rankrefine refine` on a first and a later run, on generated files with text ids.

python -m benchmarks.command [--method M] [--items N ...]
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

REFERENCES, PER_QUERY, ACCURACY = 50, 30, 0.8
ROUNDS = 3
ROLES = ("predictions", "references", "comparisons")


def write_files(folder: Path, queries: int) -> None:
    rng = np.random.default_rng(queries)
    ids = pl.Series([f"compound-{i:016}" for i in rng.permutation(queries + REFERENCES)])
    values = rng.normal(size=len(ids))
    items = pl.DataFrame({"id": ids, "prediction": rng.normal(values, 0.6), "value": values})
    items[:queries].drop("value").write_parquet(folder / "predictions.parquet")
    items[queries:].write_parquet(folder / "references.parquet")
    items[:queries].write_parquet(folder / "truth.parquet")

    met = rng.permuted(np.tile(np.arange(REFERENCES), (queries, 1)), axis=1)[:, :PER_QUERY]
    query_pairs = np.column_stack([np.arange(queries).repeat(PER_QUERY), queries + met.ravel()])
    pairs = np.concatenate([query_pairs, queries + np.column_stack(np.triu_indices(REFERENCES, 1))])
    left, right = rng.permuted(pairs[rng.permutation(len(pairs))], axis=1).T
    outcome = (values[left] > values[right]) == (rng.random(len(left)) < ACCURACY)
    comparisons = pl.DataFrame({"left": ids[left], "right": ids[right], "outcome": outcome * 1.0})
    comparisons.write_parquet(folder / "comparisons.parquet")


def score(folder: Path) -> tuple[float, float]:
    """The result's error over the regressor's, and its intervals' coverage."""
    truth = pl.read_parquet(folder / "truth.parquet")
    result = pl.read_parquet(folder / "result.parquet", columns=["id", "refined", "lower", "upper"])
    errors = [(pl.col(name) - pl.col("value")).abs().mean() for name in ("refined", "prediction")]
    covered = pl.col("value").is_between("lower", "upper").mean()
    return truth.join(result, "id").select(errors[0] / errors[1], covered).row(0)


def measure(script: str, *arguments: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a new Python process."""
    start = time.perf_counter()
    process = os.posix_spawn(sys.executable, [sys.executable, "-c", script, *arguments], os.environ)
    _, status, usage = os.wait4(process, 0)
    if status:
        raise SystemExit(f"This failed: {script}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak_bytes / 1e9


def one_round(method: str, items: int) -> list[tuple[float, ...]]:
    """The imports alone, a first run with an empty cache, and a later run on other data."""
    runs: list[tuple[float, ...]] = [measure("import jax, polars")]
    # A child's peak memory includes its parent's, so this process has to stay small.
    with (
        tempfile.TemporaryDirectory() as name,
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        folder = Path(name)
        command = (
            "from _rankrefine_command import main; main()",
            "refine",
            f"--method={method}",
            f"--output={folder / 'result.parquet'}",
            *(f"--{role}={folder / role}.parquet" for role in ROLES),
        )
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")
        for size in (items, items * 97 // 100):
            pool.apply(write_files, (folder, size - REFERENCES))
            runs.append((*measure(*command), size, *pool.apply(score, (folder,))))
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="calibrated")
    parser.add_argument("--items", type=int, nargs="+", default=[2_000])
    arguments = parser.parse_args()

    rows = []
    for items in arguments.items:
        rounds = [one_round(arguments.method, items) for _ in range(ROUNDS)]
        (imports, _), *fastest = map(min, zip(*rounds, strict=True))
        for run, (seconds, gigabytes, size, beta, coverage) in zip(
            ("first", "later"), fastest, strict=True
        ):
            rows.append(
                f"| {run} | {size:,} | {seconds:.1f} | {seconds / imports:.1f} "
                f"| {gigabytes:.1f} | {beta:.2f} | {coverage:.2f} |"
            )
    header = "| run | items | seconds | time over the imports' | peak GB | beta | coverage |"
    print(header, "|---" + "|--:" * 6 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()

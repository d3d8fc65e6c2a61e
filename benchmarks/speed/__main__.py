"""Times `refine` against its rivals in float32, and writes the tables as Markdown."""

import argparse
import os
import platform
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import rankrefine_jax as rr
from benchmarks.speed import problems, rivals, timing
from benchmarks.speed.problems import Problem


class Case(NamedTuple):
    n: int
    k: int
    shared: bool = False
    temperature: float = 0.5


MAIN, SHARED = Case(10**5, 30), Case(10**5, 30, shared=True)
MORE_QUERIES, MORE_COMPARISONS = Case(10**6, 30), Case(10**5, 300)
TARGET_CASES = [MAIN, SHARED, MORE_QUERIES, MORE_COMPARISONS]
OTHER_CASES = [Case(1, 30), Case(1000, 30), Case(10**7, 30), Case(10**5, 3), Case(10**4, 1000)]
SHARP = Case(10**5, 30, temperature=0.05)
SOLVERS = ["refine", "Numba", "NumPy", "Optimistix", "SciPy", "floor"]


@jax.jit
def refine(problem: Problem) -> rr.Refined:
    return rr.refine(*problem[:4], temperature=problem.temperature)


def measure(case: Case) -> tuple[dict[str, float], str]:
    """Each solver's nanoseconds a query, with the first call's seconds, and the table's row."""
    problem = problems.make(case.n, case.k, shared=case.shared, temperature=case.temperature)
    on_device = jax.block_until_ready(jax.device_put(problem))
    # The slow rivals' cost for each query does not fall with the batch, so they get a part of it.
    few, some = problem.head(300), problem.head(600_000 // case.k)
    arrays = problem._replace(ref_values=np.atleast_2d(problem.ref_values))
    calls = {
        "refine": partial(refine, on_device),
        "Numba": partial(rivals.numba_loop, *arrays),
        "NumPy": partial(rivals.numpy_newton, some),
        "Optimistix": partial(rivals.optimistix_vmap, jax.device_put(some)),
        "SciPy": partial(rivals.scipy_loop, few),
    }
    first_call = timing.once(calls["refine"])
    scratch = refine.lower(on_device).compile().memory_analysis().temp_size_in_bytes

    value, std = rivals.scipy_loop(few, tolerance=1e-9)
    sizes = {"floor": case.n}
    for name, call in calls.items():
        found, found_std = map(np.asarray, call()[:2])
        sizes[name] = len(found)
        off = np.abs(found[: len(value)] - value) / std
        if not (off.max() <= rivals.TOLERANCE and np.allclose(found_std[:300], std, rtol=0.01)):
            raise SystemExit(f"{name} misses the tolerance on {case}.")

    seconds = timing.best(calls | {"floor": partial(rivals.floor, on_device)})
    cost = {name: seconds[name] / sizes[name] * 1e9 for name in SOLVERS}
    label = f"{case.n:,} | {case.k:,} | {'shared' if case.shared else 'own'} | {case.temperature}"
    cells = " | ".join(f"{cost[name]:,.0f}" for name in SOLVERS)
    cost["first call"] = first_call
    return cost, f"| {label} | {cells} | {first_call:.1f} | {scratch / 1e6:.1f} |"


def gradient_cost() -> float:
    """A batch loss with its gradient in prediction, std and temperature, over the loss alone."""
    problem = jax.device_put(problems.make(MAIN.n, MAIN.k))

    def loss(parameters: dict[str, jax.Array], problem: Problem) -> jax.Array:
        return (refine(problem._replace(**parameters)).value ** 2).mean()

    parameters = {name: getattr(problem, name) for name in ("prediction", "std", "temperature")}
    functions = {"loss": loss, "both": jax.value_and_grad(loss)}
    seconds = timing.best(
        {name: partial(jax.jit(f), parameters, problem) for name, f in functions.items()}
    )
    return seconds["both"] / seconds["loss"]


def calibrated_costs() -> dict[str, float]:
    """Seconds for `calibrate` on all pairs of 50 references, and for `posterior` on `MAIN`."""
    rng = np.random.default_rng(0)
    pool, truth = (rng.standard_normal(size, np.float32) for size in (50, MAIN.n))
    left, right = rng.permuted(np.triu_indices(len(pool), 1), axis=0)
    answers = (pool[left] > pool[right]) == (rng.random(len(left)) < 0.8)
    calibrate = partial(
        rr.calibrate, pool, left, right, answers, ref_prediction=np.float32(rng.normal(pool, 0.6))
    )
    refs = rng.permuted(np.tile(pool, (MAIN.n, 1)), axis=1)[:, : MAIN.k]
    outcomes = (truth[:, None] > refs) == (rng.random(refs.shape) < 0.8)
    arrays = jax.device_put((np.float32(rng.normal(truth, 0.6)), refs, np.float32(outcomes)))
    median = jax.jit(lambda *arguments: rr.posterior(*arguments).median)
    calls = {"calibrate": calibrate, "posterior": partial(median, calibrate(), *arrays)}
    return timing.best(calls, rounds=2)


def targets(costs: dict[Case, dict[str, float]]) -> list[str]:
    main, shared = costs[MAIN], costs[SHARED]
    ours, calibrated = main["refine"], calibrated_costs()
    posterior = calibrated["posterior"] / MAIN.n * 1e9
    rows = [
        ("speed over the SciPy loop", ">=", 200, main["SciPy"] / ours),
        ("speed over the Numba loop", ">=", 2, main["Numba"] / ours),
        ("the same, shared references", ">=", 6, shared["Numba"] / shared["refine"]),
        ("time in floors", "<=", 5, ours / main["floor"]),
        ("time for ten times the queries", "<=", 12, 10 * costs[MORE_QUERIES]["refine"] / ours),
        ("time for ten times `k`", "<=", 12, costs[MORE_COMPARISONS]["refine"] / ours),
        ("value and gradient over value", "<=", 2, gradient_cost()),
        ("first call, seconds", "<=", 2, main["first call"]),
        ("`posterior`, time in floors", "<=", 250, posterior / main["floor"]),
        ("`calibrate` once compiled, seconds", "<=", 2, calibrated["calibrate"]),
    ]
    lines = ["| 100,000 queries, `k = 30` | target | measured | |", "|---|---|--:|---|"]
    for name, sense, target, figure in rows:
        met = figure >= target if sense == ">=" else figure <= target
        lines.append(
            f"| {name} | {sense} {target} | {figure:,.2f} | {'met' if met else 'missed'} |"
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(".cache/speed.md"))
    parser.add_argument("--quick", action="store_true", help="only the sizes that have a target")
    arguments = parser.parse_args()

    lines = [
        f"{os.cpu_count()} cores, {platform.machine()}, JAX {jax.__version__}; "
        "times are in nanoseconds a query.\n",
        f"| queries | `k` | references | temperature | {' | '.join(SOLVERS)} "
        "| first call, s | scratch, MB |",
        "|--:" * (len(SOLVERS) + 6) + "|",
    ]
    costs = {}
    for case in TARGET_CASES + ([] if arguments.quick else [SHARP, *OTHER_CASES]):
        costs[case], row = measure(case)
        print(row, file=sys.stderr)
        lines.append(row)
    report = "\n".join([*lines, "", *targets(costs), ""])
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()

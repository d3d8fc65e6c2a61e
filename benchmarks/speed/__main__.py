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
from benchmarks.speed import calibrated, problems, rivals, timing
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
SHARP_CASES = [Case(10**5, 30, shared, sharp) for sharp in (0.2, 0.05) for shared in (False, True)]
ACCURACY = 0.8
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
    jax.clear_caches()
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

    slow = {name: calls.pop(name) for name in ("NumPy", "Optimistix", "SciPy")}
    calls["floor"] = partial(rivals.floor, on_device)
    seconds = timing.best(slow) | timing.best(
        calls, rounds=max(3, min(40, 10**9 // (case.n * case.k)))
    )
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
        {name: partial(jax.jit(f), parameters, problem) for name, f in functions.items()}, rounds=40
    )
    return seconds["both"] / seconds["loss"]


def calibrated_table(fits: dict[float, calibrated.Costs]) -> list[str]:
    return [
        "| judge's accuracy | microseconds a query | floors | with `nodes` and `cdf` "
        "| worst error, in standard deviations | first call, s | scratch, MB |",
        "|--:" * 7 + "|",
        *(
            f"| {accuracy} | {c.microseconds:.1f} | {c.summaries:,.0f} | {c.whole:,.0f} "
            f"| {c.worst_error:.2f} | {c.first_call:.1f} | {c.scratch / 1e6:.0f} |"
            for accuracy, c in fits.items()
        ),
    ]


def targets(costs: dict[Case, dict[str, float]], fit: calibrated.Costs) -> list[str]:
    main, shared = costs[MAIN], costs[SHARED]
    ours = main["refine"]
    rows = [
        ("speed over the SciPy loop", ">=", 200, main["SciPy"] / ours),
        ("speed over the Numba loop", ">=", 2, main["Numba"] / ours),
        ("the same, shared references", ">=", 6, shared["Numba"] / shared["refine"]),
        ("time in floors", "<=", 5, ours / main["floor"]),
        ("time for ten times the queries", "<=", 12, 10 * costs[MORE_QUERIES]["refine"] / ours),
        ("time for ten times `k`", "<=", 12, costs[MORE_COMPARISONS]["refine"] / ours),
        ("value and gradient over value", "<=", 2, gradient_cost()),
        ("first call, seconds", "<=", 2, main["first call"]),
        ("`posterior`, time in floors", "<=", 250, fit.whole),
        ("its worst error, in standard deviations", "<=", 0.05, fit.worst_error),
        ("`calibrate` once compiled, seconds", "<=", 2, fit.calibrate),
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
    for case in TARGET_CASES + ([] if arguments.quick else SHARP_CASES + OTHER_CASES):
        costs[case], row = measure(case)
        print(row, file=sys.stderr)
        lines.append(row)
    accuracies = [ACCURACY] if arguments.quick else [0.65, ACCURACY, 0.95]
    fits = {accuracy: calibrated.measure(MAIN.n, MAIN.k, accuracy) for accuracy in accuracies}
    report = "\n".join(
        [*lines, "", *calibrated_table(fits), "", *targets(costs, fits[ACCURACY]), ""]
    )
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()

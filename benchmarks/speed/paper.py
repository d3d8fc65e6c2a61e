"""The speed of `refine` against a Numba loop and a SciPy loop."""

from functools import partial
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


CASES = [
    Case(10**5, 30),
    Case(10**5, 30, shared=True),
    Case(10**6, 30),
    Case(1000, 30),
    Case(10**5, 300),
    Case(10**4, 1000),
    Case(10**5, 30, temperature=0.05),
    Case(10**5, 30, shared=True, temperature=0.05),
]
COLUMNS = [
    *("queries", "`k`", "references", "temperature", "refine", "Numba", "SciPy", "one sweep"),
    *("speed over Numba", "scratch, MB"),
]
_CHECKED = 300


@jax.jit
def refine(problem: Problem) -> rr.Refined:
    return rr.refine(*problem[:4], temperature=problem.temperature)


def measure(case: Case) -> list[str]:
    """The table's row. Times are in nanoseconds a query."""
    problem = problems.make(case.n, case.k, shared=case.shared, temperature=case.temperature)
    on_device, few = jax.device_put(problem), problem.head(_CHECKED)
    compiled = refine.lower(on_device).compile()
    arrays = problem._replace(ref_values=np.atleast_2d(problem.ref_values))
    solvers = {
        "refine": partial(compiled, on_device),
        "Numba": partial(rivals.numba_loop, *arrays),
        "SciPy": partial(rivals.scipy_loop, few),
    }

    value, std = rivals.scipy_loop(few, tolerance=1e-9)
    for name, solve in solvers.items():
        found, found_std = (np.asarray(x)[:_CHECKED] for x in solve()[:2])
        is_close = np.abs(found - value) <= rivals.TOLERANCE * std
        if not (is_close.all() and np.allclose(found_std, std, rtol=0.01)):
            raise SystemExit(f"{name} is outside the tolerance on {case}.")

    seconds = timing.best(solvers | {"sweep": partial(rivals.one_sweep, on_device)}, rounds=10)
    seconds["SciPy"] *= case.n / _CHECKED
    return [
        f"{case.n:,}",
        f"{case.k:,}",
        "shared" if case.shared else "own",
        f"{case.temperature}",
        *(f"{x / case.n * 1e9:,.0f}" for x in seconds.values()),
        f"{seconds['Numba'] / seconds['refine']:.1f}",
        f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:.1f}",
    ]

"""Measure the calibrated model, and print one Markdown table for each section."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.calibrated import (
    awkward,
    choosing,
    cycles,
    decisions,
    features,
    figure,
    leaderboards,
    means,
    parts,
    real,
    repeats,
    report,
    simulated,
)
from benchmarks.calibrated.scoring import markdown

# Each section, and its number of seeds.
SECTIONS: dict[str, tuple[Callable[[Path, int], pl.DataFrame], int]] = {
    "real": (partial(real.run, real.SETS), 8),
    "further": (partial(real.run, real.NEW_SETS), 8),
    "features": (features.run, 8),
    "comparisons": (features.by_comparisons, 4),
    "repeats": (repeats.run, 10),
    "judges": (partial(simulated.run, simulated.JUDGES), 3),
    "scarce": (partial(simulated.run, simulated.SCARCE), 2),
    "hard": (partial(simulated.run, simulated.HARD), 3),
    "awkward": (awkward.run, 16),
    "parts": (parts.run, 2),
    "decisions": (decisions.run, 10),
    "cycles": (cycles.run, 10),
    "smiles": (cycles.from_smiles, 10),
    "means": (means.run, 20),
    "leaderboards": (leaderboards.run, 10),
    "forecasts": (means.forecasts, 10),
    "report": (report.run, 10),
    "choosing": (choosing.by_query, 12),
    "top": (choosing.for_top, 10),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibrated", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds tdc/, tabular/ and judged/")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="sections")
    parser.add_argument("--seeds", type=int, help="in place of each section's own number")
    parser.add_argument("--figure", type=Path, help="where to draw the section judges")
    arguments = parser.parse_args()
    for name in arguments.only:
        run, seeds = SECTIONS[name]
        scores = run(arguments.data, arguments.seeds or seeds)
        print(f"## {name}\n\n{markdown(scores)}\n", flush=True)
        if name == "judges" and arguments.figure:
            figure.by_judge(scores).savefig(arguments.figure, dpi=100)


if __name__ == "__main__":
    main()

"""Reproduce the paper's experiments, and write their scores, tables and figures."""

import argparse
from pathlib import Path

from benchmarks.paper import figures, runs, tables
from benchmarks.paper.methods import METHODS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of tdc/ and tabular/")
    parser.add_argument("--output", type=Path, default=Path(".cache/paper"), help="a folder")
    parser.add_argument("--quick", action="store_true", help="two seeds and a coarser grid")
    arguments = parser.parse_args()
    output = arguments.output
    output.mkdir(parents=True, exist_ok=True)

    scores = runs.run(arguments.data, runs.QUICK if arguments.quick else runs.FULL, METHODS)
    scores.write_csv(output / "scores.csv")
    report = tables.all_tables(scores)
    (output / "tables.md").write_text(report + "\n", encoding="utf-8")
    figures.beta_by_accuracy(scores).savefig(output / "paper-accuracy.png", dpi=80)
    figures.ablation(scores).savefig(output / "paper-ablation.png", dpi=80)
    print(f"{report}\n\nThe scores, these tables and the figures are in {output}.")


if __name__ == "__main__":
    main()

"""Times `refine` and `posterior` in float32, checks their accuracy, and prints Markdown tables."""

import os
import platform

import jax

from benchmarks.speed import calibrated, paper


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def begin_table(columns: list[str]) -> None:
    print()
    show(*columns)
    print("|--:" * len(columns) + "|")


def main() -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, JAX {jax.__version__}")
    begin_table(paper.COLUMNS)
    for case in paper.CASES:
        show(*paper.measure(case))
    begin_table(calibrated.COLUMNS)
    for accuracy in calibrated.ACCURACIES:
        show(*calibrated.measure(accuracy))


if __name__ == "__main__":
    main()

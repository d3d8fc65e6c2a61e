"""`rankrefine demo`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._data.messages import noting_warnings
from rankrefine_jax._workflows.options import Options

Folder = Annotated[Path, Option(metavar="DIR", help="Where to leave the input files and a page.")]


def run(*, folder: Folder = Path("rankrefine-demo")) -> None:
    """Run the whole job offline, on real molecules and scores, with a simulated judge."""
    from rankrefine_jax._cli.demo import tables
    from rankrefine_jax._cli.files import read_inputs
    from rankrefine_jax._cli.results import solution_of
    from rankrefine_jax._workflows.calibrated.method import item_columns
    from rankrefine_jax._workflows.calibrated.report import assess
    from rankrefine_jax._workflows.calibrated.shortlist import Criteria
    from rankrefine_jax._workflows.gathering import study_of
    from rankrefine_jax._workflows.page.request import check_page, request_of
    from rankrefine_jax._workflows.page.writing import write_page

    say(
        "The ligands of eight targets, their binding free energies and their docking and MM-GBSA "
        "scores are from Schindler et al. (2020).\nA random forest learns from "
        f"every fourth. A SIMULATED judge, right {tables.ACCURACY:.0%} of the time, "
        "compares ligands of one target.\n"
    )
    options, page = Options(score=tables.SCORES), folder / "demo.html"
    with progress_bar("Running"), noting_warnings() as noted:
        made, truth = tables.make()
        paths = tables.save(made, folder)
        check_page(page, options)
        inputs = read_inputs(paths["predictions"], paths["references"], [paths["comparisons"]])
        solution = solution_of(study := study_of(inputs, options), options)

    columns = item_columns(solution, options) | {"prediction": study.prediction}
    predicted, refined, lower, upper = (
        inputs.in_given_order(columns[name][: study.n_queries])
        for name in ("prediction", "refined", "lower", "upper")
    )
    before, after = (np.abs(x - truth).mean() for x in (predicted, refined))
    print(f"Mean absolute error before: {before:.2f} kcal/mol")
    print(f"Mean absolute error after:  {after:.2f} kcal/mol ({after / before - 1:+.0%})")
    held = np.mean((lower <= truth) & (truth <= upper))
    print(f"The 90% intervals hold the truth for {held:.0%} of the other ligands.", flush=True)
    with progress_bar("Reporting"):
        request = request_of(inputs, study, options, Criteria(lower_is_better=True))
        request = replace(request, quantity="binding free energy (kcal/mol)")
        write_page(page, inputs, solution, assess(solution, options.level), request, noted)
    flags = [f"--{role} {shlex.quote(str(path))}" for role, path in paths.items()]
    flags += [f"--score {name}" for name in tables.SCORES]
    say(
        f"\nThe input files are in {folder}, as templates. To refine them yourself:\n"
        f"  rankrefine refine {' '.join(flags)}"
    )

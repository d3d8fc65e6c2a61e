"""`rankrefine calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._workflows.options import Options

Output = Annotated[
    Path | None,
    Option(metavar="FILE", help="Where to save the JSON. By default, it goes to standard output."),
]


def run(
    *,
    predictions: shared.Predictions,
    references: shared.References,
    comparisons: shared.OptionalComparisons = None,
    output: Output = None,
    level: shared.Level = 0.9,
    score: shared.Score = None,
    std: shared.Std = None,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
) -> None:
    """Fit the calibrated model, and report whether the comparisons help.

    The report comes from held-out references. The saved fit serves later batches, through
    refine --calibration.
    """
    from rankrefine_jax._cli.files import read_inputs
    from rankrefine_jax._data.files.atomic import check_destination
    from rankrefine_jax._workflows.calibrated.method import calibrate_study, with_std
    from rankrefine_jax._workflows.scores import study_of

    options = Options(level=level, score=score, std=std)
    if output:
        check_destination(output, [predictions, references, *(comparisons or ())])
    with progress_bar("Reading"):
        inputs = read_inputs(
            predictions,
            references,
            comparisons,
            column=column,
            encoding=encoding,
            sheet=sheet,
            decimal=decimal,
        )
        study = with_std(study_of(inputs, score), options.std)
    with progress_bar("Calibrating"):
        calibration = calibrate_study(study, options.level)
    say(str(calibration.report))
    if output:
        calibration.save(output)
        say(f"Saved the calibration to {output}.")
    else:
        print(calibration._json(), end="")

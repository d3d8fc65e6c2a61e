"""`rankrefine calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._data.messages import noting_warnings
from rankrefine_jax._workflows.options import Options

Output = Annotated[
    Path | None,
    Option(metavar="FILE", help="Where to save the JSON. By default, it goes to standard output."),
]


def run(
    *,
    items: shared.Items = None,
    predictions: shared.Predictions = None,
    references: shared.References = None,
    comparisons: shared.OptionalComparisons = None,
    rankings: shared.Rankings = None,
    measurements: shared.Measurements = None,
    output: Output = None,
    report: shared.Report = None,
    level: shared.Level = 0.9,
    score: shared.Score = None,
    features: shared.Features = None,
    smiles: shared.Smiles = None,
    text: shared.Text = None,
    text_model: shared.TextModel = None,
    group: shared.Group = None,
    bounds: shared.Bounds = None,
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
    from rankrefine_jax._cli.files import paths_among, read_inputs
    from rankrefine_jax._data.files.atomic import check_destination
    from rankrefine_jax._workflows.calibrated.method import solved
    from rankrefine_jax._workflows.calibrated.report import assess
    from rankrefine_jax._workflows.calibrated.stored import TableCalibration
    from rankrefine_jax._workflows.gathering import study_of
    from rankrefine_jax._workflows.page.request import check_page, request_of
    from rankrefine_jax._workflows.page.writing import write_page

    options = Options(
        level=level,
        score=score or None,
        features=features or None,
        smiles=smiles,
        text=text,
        text_model=text_model,
        groups=group or None,
        bounds=shared.bounds_of(bounds),
        std=std,
    )
    sources = paths_among(items, predictions, references, comparisons, rankings, measurements)
    if output:
        check_destination(output, sources)
    if report:
        check_page(report, options, [*sources, *paths_among(output)])
    with progress_bar("Reading"), noting_warnings() as noted:
        inputs = read_inputs(
            predictions,
            references,
            comparisons,
            items=items,
            rankings=rankings,
            measurements=measurements,
            column=column,
            encoding=encoding,
            sheet=sheet,
            decimal=decimal,
        )
        study = study_of(inputs, options)
    with progress_bar("Calibrating"), noting_warnings(noted):
        solution = solved(study, None)
        assessment = assess(solution, options.level)
    calibration = TableCalibration(assessment.report, solution.fit)
    say(str(calibration.report))
    if output:
        calibration.save(output)
        say(f"Saved the calibration to {output}.")
    else:
        print(calibration._json(), end="")
    if report:
        with progress_bar("Reporting"):
            request = request_of(inputs, study, options)
            write_page(report, inputs, solution, assessment, request, noted)

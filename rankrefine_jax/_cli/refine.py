"""`rankrefine refine`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar
from rankrefine_jax._data.messages import InputError, noting_warnings
from rankrefine_jax._workflows.options import METHOD_OPTIONS, Options

Method = Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(METHOD_OPTIONS)}.")]
Threshold = Annotated[
    float | None, Option(help="Add the probability that each query passes this value.")
]
Top = Annotated[
    int | None, Option(metavar="N", help="Add the probability that each query is among the best N.")
]
MeansBy = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Give each group's mean value, in place of the items' rows."),
]
Plots = Annotated[
    Path | None, Option(metavar="DIR", help="Draw four figures into this folder. Needs Matplotlib.")
]
Description = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column to show with each pick in --report. May be repeated."),
]


def run(
    *,
    items: shared.Items = None,
    predictions: shared.Predictions = None,
    references: shared.References = None,
    comparisons: shared.OptionalComparisons = None,
    rankings: shared.Rankings = None,
    measurements: shared.Measurements = None,
    method: Method = "calibrated",
    output: shared.Output = None,
    means_by: MeansBy = None,
    report: shared.Report = None,
    description: Description = None,
    plots: Plots = None,
    calibration: shared.Calibration = None,
    level: shared.Level = 0.9,
    threshold: Threshold = None,
    top: Top = None,
    lower_is_better: shared.LowerIsBetter = False,
    score: shared.Score = None,
    features: shared.Features = None,
    smiles: shared.Smiles = None,
    text: shared.Text = None,
    text_model: shared.TextModel = None,
    group: shared.Group = None,
    bounds: shared.Bounds = None,
    std: shared.Std = None,
    temperature: shared.Temperature = None,
    temperature_from: shared.TemperatureFrom = None,
    accuracy: shared.Accuracy = None,
    gamma: shared.Gamma = None,
    unit: shared.Unit = None,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
) -> None:
    """Refine predictions with a judge's comparisons.

    The inputs are CSV, TSV, Parquet or xlsx files. With --items, the result is that table with
    more columns. Otherwise it has one row for each query.
    """
    from rankrefine_jax._cli.files import paths_among, read_inputs
    from rankrefine_jax._cli.results import result_table, solution_of, write_result
    from rankrefine_jax._plots.subject import Subject
    from rankrefine_jax._workflows.gathering import study_of
    from rankrefine_jax._workflows.page.request import check_page, request_of

    if description and not report:
        raise InputError("--description applies to a page. Name one with --report, as page.html.")
    is_for_page_alone = report is not None and top is None and threshold is None
    options = Options(
        method=method,
        calibration=calibration,
        level=level,
        threshold=threshold,
        top=top,
        lower_is_better=lower_is_better and not is_for_page_alone,
        score=score or None,
        features=features or None,
        smiles=smiles,
        text=text,
        text_model=text_model,
        groups=group or None,
        bounds=shared.bounds_of(bounds),
        std=std,
        temperature=temperature,
        temperature_from=temperature_from,
        accuracy=accuracy,
        gamma=gamma,
        unit=unit,
    )
    sources = paths_among(items, predictions, references, comparisons, rankings, measurements)
    if report:
        check_page(report, options, [*sources, *paths_among(calibration, output)])
    if plots:
        from rankrefine_jax._plots import folder

        folder.prepare(plots, sources)
    with progress_bar("Reading"), noting_warnings() as noted:
        inputs = read_inputs(
            predictions,
            references,
            comparisons,
            items=items,
            rankings=rankings,
            measurements=measurements,
            output=output,
            column=column,
            encoding=encoding,
            sheet=sheet,
            decimal=decimal,
        )
        if means_by:
            options = options.with_group(means_by, has_default=inputs.references.is_filled("group"))
        subject = Subject(study_of(inputs, options), options)
    if report:
        request = request_of(
            inputs,
            subject.study,
            options,
            lower_is_better=lower_is_better,
            means_by=means_by,
            description=description or None,
        )
    with progress_bar("Refining"), noting_warnings(noted):
        fitted = subject.fitted_options if plots and subject.study.n_queries else options
        solution = solution_of(subject.study, fitted) if report else None
        table, columns = result_table(inputs, subject.study, fitted, means_by, solution)
    write_result(table, None if means_by else inputs.sheet, output, subject.study)
    if report and solution:
        from rankrefine_jax._workflows.calibrated.report import assess
        from rankrefine_jax._workflows.page.writing import write_page

        with progress_bar("Reporting"):
            write_page(report, inputs, solution, assess(solution, level), request, noted)
    if plots:
        with progress_bar("Plotting"):
            folder.write(plots, subject, columns)

"""`rankrefine refine`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar
from rankrefine_jax._workflows.options import METHOD_OPTIONS, Options

Method = Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(METHOD_OPTIONS)}.")]
Threshold = Annotated[
    float | None, Option(help="Add the probability that each query passes this value.")
]
Top = Annotated[
    int | None, Option(metavar="N", help="Add the probability that each query is among the best N.")
]
Plots = Annotated[
    Path | None, Option(metavar="DIR", help="Draw four figures into this folder. Needs Matplotlib.")
]


def run(
    *,
    predictions: shared.Predictions,
    references: shared.References,
    comparisons: shared.OptionalComparisons = None,
    method: Method = "calibrated",
    output: shared.Output = None,
    plots: Plots = None,
    calibration: shared.Calibration = None,
    level: shared.Level = 0.9,
    threshold: Threshold = None,
    top: Top = None,
    lower_is_better: shared.LowerIsBetter = False,
    score: shared.Score = None,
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

    The inputs are CSV, TSV, Parquet or xlsx files. The result has one row for each query.
    """
    from rankrefine_jax._cli.files import query_table, read_inputs, write_output
    from rankrefine_jax._plots.subject import Subject
    from rankrefine_jax._workflows.refining import refine_study
    from rankrefine_jax._workflows.scores import study_of

    options = Options(
        method=method,
        calibration=calibration,
        level=level,
        threshold=threshold,
        top=top,
        lower_is_better=lower_is_better,
        score=score,
        std=std,
        temperature=temperature,
        temperature_from=temperature_from,
        accuracy=accuracy,
        gamma=gamma,
        unit=unit,
    )
    if plots:
        from rankrefine_jax._plots import folder

        folder.prepare(plots, [predictions, references, *(comparisons or ())])
    with progress_bar("Reading"):
        inputs = read_inputs(
            predictions,
            references,
            comparisons,
            output=output,
            column=column,
            encoding=encoding,
            sheet=sheet,
            decimal=decimal,
        )
        study = study_of(inputs, score)
    subject = Subject.of(study, options)
    with progress_bar("Refining"):
        columns = subject.refine() if plots else refine_study(study, options)
    write_output(query_table(inputs, columns), output)
    if plots:
        with progress_bar("Plotting"):
            folder.write(plots, subject, columns)

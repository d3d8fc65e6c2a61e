"""`rankrefine refine`."""

from collections.abc import Mapping
from dataclasses import replace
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
Leaderboard = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Rank the groups by their means, in place of the items' rows."),
]
Pick = Annotated[
    int | None, Option(metavar="N", min=1, help="Give only the N queries to make, the best first.")
]
Acceptable = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Weigh picks by this probability of a second property."),
]
Diverse = Annotated[bool, Option("--diverse", help="Pass over near twins of better picks.")]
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
    pick: Pick = None,
    acceptable: Acceptable = None,
    diverse: Diverse = False,
    means_by: MeansBy = None,
    leaderboard: Leaderboard = None,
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
    from rankrefine_jax._cli.files import paths_among, read_inputs, write_output
    from rankrefine_jax._cli.results import group_table, result_table, solution_of, write_result
    from rankrefine_jax._plots.subject import Subject
    from rankrefine_jax._workflows.calibrated.means import check_grouping
    from rankrefine_jax._workflows.calibrated.shortlist import Criteria, shortlist
    from rankrefine_jax._workflows.gathering import study_of
    from rankrefine_jax._workflows.page.request import check_page, request_of

    if description and not report:
        raise InputError("--description applies to a page. Name one with --report, as page.html.")
    decisions = {"--pick": pick, "--means-by": means_by, "--leaderboard": leaderboard}
    _check_decisions(decisions, method, has_criteria=bool(acceptable or diverse) and not report)
    by, ranks = leaderboard or means_by, report or pick or leaderboard
    is_for_ranks_alone = bool(ranks) and top is None and threshold is None
    options = Options(
        method=method,
        calibration=calibration,
        level=level,
        threshold=threshold,
        top=top,
        lower_is_better=lower_is_better and not is_for_ranks_alone,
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
        if by:
            options = options.with_group(by, has_default=inputs.references.is_filled("group"))
        subject = Subject(study_of(inputs, options), options)
        study = subject.study
        criteria = Criteria.read(inputs, study, lower_is_better, acceptable, diverse)
    if by:
        check_grouping(study, by)
    if report:
        request = request_of(
            inputs, study, options, criteria, means_by=by, description=description or None
        )
        request = replace(request, top=pick or request.top)
    with progress_bar("Refining"), noting_warnings(noted):
        fitted = subject.fitted_options if plots and study.n_queries else options
        solution = solution_of(study, fitted) if ranks or by else None
        table, columns = result_table(inputs, study, fitted, solution)
    if solution and by:
        order = {"ranked": bool(leaderboard), "lower_is_better": lower_is_better}
        write_output(group_table(solution, by, level, **order), output)
    else:
        chosen = shortlist(solution, pick, criteria) if solution and pick else None
        write_result(table, inputs, output, study, chosen)
    if report and solution:
        from rankrefine_jax._workflows.calibrated.report import assess
        from rankrefine_jax._workflows.page.writing import write_page

        with progress_bar("Reporting"):
            write_page(report, inputs, solution, assess(solution, level), request, noted)
    if plots:
        with progress_bar("Plotting"):
            folder.write(plots, subject, columns)


def _check_decisions(decisions: Mapping[str, object], method: str, *, has_criteria: bool) -> None:
    given = [flag for flag, value in decisions.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{given[0]} and {given[1]} give different tables. Choose one.")
    if given and method != "calibrated":
        raise InputError(f"{given[0]} needs the method 'calibrated'. Leave out --method.")
    if has_criteria and given != ["--pick"]:
        raise InputError("--acceptable and --diverse apply to --pick or to --report. Give one.")

"""`rankrefine suggest`."""

from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._data.messages import InputError, counted
from rankrefine_jax._workflows.options import Options

PerQuery = Annotated[int, Option(metavar="N", help="How many comparisons each query gets.")]
Budget = Annotated[
    int | None, Option(metavar="N", help="The most pairs in all, shared out where they help most.")
]
Top = Annotated[
    int | None, Option(metavar="N", help="Spend on the queries that may be among the best N.")
]
Description = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column of the items to show beside the ids. May be repeated."),
]
Property = Annotated[
    str | None,
    Option(metavar="WORDS", help='Heads the --output sheet: "Which item has the greater ...?"'),
]
Within = Annotated[
    str | None, Option(metavar="COLUMN", help="Pair only items that share this column's value.")
]
Measure = Annotated[
    int | None,
    Option(metavar="N", help="List the N queries most worth measuring, in place of pairs."),
]
MeansBy = Annotated[
    str | None,
    Option(metavar="COLUMN", help="With --measure, choose for the means of these groups."),
]
Seed = Annotated[int, Option(metavar="N", help="Picks the reference pairs and the sides.")]


def run(
    *,
    items: shared.Items = None,
    predictions: shared.Predictions = None,
    references: shared.References = None,
    comparisons: shared.OptionalComparisons = None,
    rankings: shared.Rankings = None,
    measurements: shared.Measurements = None,
    output: shared.Output = None,
    per_query: PerQuery = 1,
    budget: Budget = None,
    top: Top = None,
    lower_is_better: shared.LowerIsBetter = False,
    within: Within = None,
    measure: Measure = None,
    means_by: MeansBy = None,
    description: Description = None,
    property: Property = None,
    calibration: shared.Calibration = None,
    score: shared.Score = None,
    features: shared.Features = None,
    smiles: shared.Smiles = None,
    text: shared.Text = None,
    text_model: shared.TextModel = None,
    group: shared.Group = None,
    bounds: shared.Bounds = None,
    std: shared.Std = None,
    seed: Seed = 0,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
) -> None:
    """List the pairs to ask next, the most useful first.

    The result is a sheet for a person: write left, right or tie under outcome, for the greater
    item, and give the file to refine --comparisons, filled in or partly so.
    """
    import polars as pl

    from rankrefine_jax._cli.files import read_inputs, write_output
    from rankrefine_jax._cli.results import plain_table
    from rankrefine_jax._data.files.writing import described_pairs, guard_text, write_sheet
    from rankrefine_jax._workflows.suggesting import suggest, to_measure

    if property and not output:
        raise InputError("--property heads a sheet. Name one with --output, as sheet.xlsx.")
    if measure is not None and (budget or within or property or per_query != 1):
        raise InputError("--measure lists no pairs, so it takes none of the options for them.")
    if means_by and measure is None:
        raise InputError("--means-by applies to --measure. Give that too.")
    options = Options(
        top=top,
        lower_is_better=lower_is_better,
        calibration=calibration,
        std=std,
        score=score or None,
        features=features or None,
        smiles=smiles,
        text=text,
        text_model=text_model,
        groups=group or None,
        bounds=shared.bounds_of(bounds),
    )
    with progress_bar("Reading"):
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
        texts = {name: inputs.texts(name) for name in description or ()}
    if means_by:
        options = options.with_group(means_by, has_default=inputs.references.is_filled("group"))
    if measure is not None:
        with progress_bar("Choosing"):
            chosen = to_measure(inputs, options, measure, means_by)
        named = {"id": inputs.ids.to_numpy()} | texts
        write_output(plain_table({name: x[chosen] for name, x in named.items()}), output)
        return
    with progress_bar("Choosing"):
        left, right = suggest(
            inputs, options, per_query=per_query, budget=budget, seed=seed, within=within
        )

    pairs = described_pairs(inputs.ids, texts, left, right)
    if output:
        write_sheet(pairs, output, property=property)
        say(f"Wrote {counted(pairs.height, 'pair')} to {output}.")
    else:
        write_output(guard_text(pairs).with_columns(outcome=pl.lit(None, pl.String)), None)

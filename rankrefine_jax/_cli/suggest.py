"""`rankrefine suggest`."""

from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._data.messages import counted
from rankrefine_jax._workflows.options import Options

PerQuery = Annotated[int, Option(metavar="N", help="How many comparisons each query gets.")]
Budget = Annotated[
    int | None, Option(metavar="N", help="The most pairs in all, shared out where they help most.")
]
Top = Annotated[
    int | None, Option(metavar="N", help="Spend on the queries that may be among the best N.")
]
Description = Annotated[
    str | None,
    Option(metavar="COLUMN", help="A column of both tables of items, to show beside the ids."),
]
Seed = Annotated[int, Option(metavar="N", help="Picks the reference pairs and the sides.")]


def run(
    *,
    predictions: shared.Predictions,
    references: shared.References,
    comparisons: shared.OptionalComparisons = None,
    output: shared.Output = None,
    per_query: PerQuery = 1,
    budget: Budget = None,
    top: Top = None,
    lower_is_better: shared.LowerIsBetter = False,
    description: Description = None,
    calibration: shared.Calibration = None,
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
    from rankrefine_jax._data.files.writing import guard_text, write_sheet
    from rankrefine_jax._workflows.calibrated.suggesting import suggest

    options = Options(top=top, lower_is_better=lower_is_better, calibration=calibration, std=std)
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
        texts = (
            None if description is None else pl.Series(inputs.texts(description), dtype=pl.String)
        )
    with progress_bar("Choosing"):
        left, right = suggest(inputs, options, per_query=per_query, budget=budget, seed=seed)

    pairs = pl.DataFrame({"left": inputs.ids[left], "right": inputs.ids[right]})
    if texts is not None:
        pairs = pairs.with_columns(left_description=texts[left], right_description=texts[right])
    if output:
        write_sheet(pairs, output)
        say(f"Wrote {counted(pairs.height, 'pair')} to {output}.")
    else:
        write_output(guard_text(pairs).with_columns(outcome=pl.lit(None, pl.String)), None)

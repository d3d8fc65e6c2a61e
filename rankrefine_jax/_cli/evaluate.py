"""`rankrefine evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._workflows.options import Options

Result = Annotated[Path, Option(metavar="FILE", help="What rankrefine refine wrote.")]
Truth = Annotated[Path, Option(metavar="FILE", help="The values measured since: id and value.")]
Top = Annotated[
    int | None, Option(metavar="N", help="Count how many of the best N are truly among the best N.")
]


def run(
    *,
    result: Result,
    truth: Truth,
    output: shared.Output = None,
    top: Top = None,
    lower_is_better: shared.LowerIsBetter = False,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
) -> None:
    """Score an earlier result against values that were measured since.

    Gives the error, the coverage and the rank correlation, each beside the regressor's.
    """
    from rankrefine_jax._cli.files import read_tables, write_output
    from rankrefine_jax._cli.results import plain_table
    from rankrefine_jax._workflows.evaluating import evaluate

    options = Options(top=top, lower_is_better=lower_is_better)
    files = [("result", result), ("truth", truth)]
    tables = read_tables(files, output, column, encoding, sheet, decimal)
    write_output(plain_table(evaluate(tables[0], tables[1], options)), output)

"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Items = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="One table of all the items: id, value (empty for a query), and optionally "
        "prediction, std and group. It stands in for --predictions and --references.",
    ),
]
Predictions = Annotated[
    Path | None, Option(metavar="FILE", help="The queries: id, prediction and optionally std.")
]
References = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="The items of known value: id, value and optionally prediction, std and group.",
    ),
]
_COMPARISONS = Option(
    metavar="FILE",
    help="The judge's answers: left, right, outcome and optionally judge. May be repeated.",
)
Comparisons = Annotated[list[Path], _COMPARISONS]
OptionalComparisons = Annotated[list[Path] | None, _COMPARISONS]
Rankings = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="Ranked lists: list, id, rank (1 is greatest), optionally judge. May be repeated.",
    ),
]
Measurements = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Repeated or noisy values: id, value and optionally std, with any number of rows for "
        "an item. They add to the column value, which may then be absent.",
    ),
]
Output = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="A .csv, .tsv, .parquet or .xlsx file. By default, CSV goes to standard output.",
    ),
]
Report = Annotated[
    Path | None,
    Option(metavar="FILE", help="Also write an .html page: the verdict, the picks and the checks."),
]

Column = Annotated[
    list[str] | None,
    Option(
        metavar="[TABLE.]COLUMN=NAME",
        help="Your name for a column, as in value=logS or references.id=compound. May be repeated.",
    ),
]
Encoding = Annotated[
    list[str] | None,
    Option(
        metavar="[TABLE=]NAME", help="The encoding of text files that are not UTF-8, as cp1252."
    ),
]
Sheet = Annotated[
    list[str] | None,
    Option(metavar="[TABLE=]NAME", help="The sheet to read, in a workbook that has several."),
]
Decimal = Annotated[
    list[str] | None,
    Option(
        metavar="[TABLE=]point|comma", help="The decimal mark, where the numbers leave it open."
    ),
]

Calibration = Annotated[
    Path | None,
    Option(metavar="FILE", help="What rankrefine calibrate saved, in place of a new fit."),
]
Score = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column of scores of the items. May be repeated."),
]
Features = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="A numeric column that describes the items, or a pattern such as 'emb_*'. "
        "May be repeated.",
    ),
]
Smiles = Annotated[
    str | None, Option(metavar="COLUMN", help="A column of SMILES to learn from. Needs RDKit.")
]
Text = Annotated[
    str | None, Option(metavar="COLUMN", help="A column of texts to learn from. Needs fastembed.")
]
TextModel = Annotated[
    str | None,
    Option(
        metavar="NAME|DIR",
        help="The ONNX model that embeds --text: its name on the Hugging Face hub, or a folder.",
    ),
]
Group = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN", help="A column that groups the items; group by default. May be repeated."
    ),
]
Bounds = Annotated[
    str | None,
    Option(metavar="LOW,HIGH", help="What no value passes, as 0,100. Leave a side open, as in 0,"),
]
LowerIsBetter = Annotated[
    bool, Option("--lower-is-better", help="The best queries are the smallest.")
]
Level = Annotated[float, Option(help="The probability of the interval from lower to upper.")]
Std = Annotated[
    float | None,
    Option(help="One standard deviation for all predictions, in place of the column std."),
]
Temperature = Annotated[
    float | None, Option(help="For gated and temp: the temperature, in place of the fitted one.")
]
TemperatureFrom = Annotated[
    str | None,
    Option(
        metavar="judge|labels",
        help="For gated and temp: fit the temperature to the judge's answers on reference pairs "
        "(the default, if there are any) or to the order of the labels.",
    ),
]
Accuracy = Annotated[
    float | None, Option(help="For gated: the judge's accuracy, in place of the measured one.")
]
Gamma = Annotated[float | None, Option(help="For gated: the gate's exponent, 2 by default.")]
Unit = Annotated[
    float | None, Option(help="For gated: the temperature of a closed gate, 1 by default.")
]


def bounds_of(text: str | None) -> list[str | None] | None:
    """`Options` checks the two ends."""
    if text is None:
        return None
    ends = (end.strip() for end in text.replace(":", ",").split(","))
    return [None if end.lower() in ("", "none") else end for end in ends]

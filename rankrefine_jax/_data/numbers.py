"""Numbers from cells. Text is parsed under one decimal mark, and never by a guess."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from rankrefine_jax._data.qualifiers import qualifiers
from rankrefine_jax._data.table import CELL, Table

GAPS = ["", "na", "n/a", "#n/a", "nan", "null"]
_LIMIT = r"^\s*([<>]=?|[≤≥])"
_TRUTHS = dict.fromkeys(["true", "pass", "passed", "yes"], 1.0)
_TRUTHS |= dict.fromkeys(["false", "fail", "failed", "no"], 0.0)
_NO_NUMBER = (
    "is not a finite number",
    "Write a plain number with no unit, and leave the cell empty where nothing was measured. Only "
    "the method 'calibrated' takes a censored value such as <3, and only under 'value'.",
)
_NUMBER_COLUMNS = ("prediction", "value", "std", "outcome")
_OTHER_MARK = {".": ",", ",": "."}
_GROUP_SPACES = r"[ '\x{2019}\x{a0}\x{2009}\x{202f}]"
# 1.234 and 1,234 are each a little over one in some countries, and over a thousand in others.
TWO_READINGS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def finite_numbers(table: Table, column: str) -> np.ndarray:
    """A column as float64, every cell of which must hold a finite number."""
    numbers = numbers_or_gaps(table, column)
    if column == "value":
        remedy = "Only the method 'calibrated' takes a censored value."
        table.check("qualifier", qualifiers(table) != 0, "makes the value a limit", remedy)
    if np.isnan(numbers).any():
        table.check(
            column, is_gap(table, column) & table.text(column).is_not_null().to_numpy(), *_NO_NUMBER
        )
        table.refuse(column, np.isnan(numbers), "is empty", "Fill it in, or remove the row.")
    return numbers


def numbers_or_gaps(table: Table, column: str, text: pl.Series | None = None) -> np.ndarray:
    """A column as float64, with NaN for a gap. `text` stands in for its cells."""
    if table.dtype(column).is_numeric():
        numbers = table.select(column, lambda _: CELL.cast(pl.Float64)).to_numpy()
    else:
        text = table.text(column) if text is None else text
        numbers = parse_numbers(table, column, text)
        # Among numbers, FAIL is more likely a failed assay than a 0.
        if column not in ("std", "rank") and np.isnan(numbers).all():
            words = text.str.strip_chars().str.to_lowercase()
            numbers = words.replace_strict(
                _TRUTHS, default=None, return_dtype=pl.Float64
            ).to_numpy()
    if not np.isfinite(numbers).all():
        table.check(column, ~np.isfinite(numbers) & ~is_gap(table, column), *_NO_NUMBER)
    return numbers


def numbers_or_limits(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and -1 for each that is `<3`, 1 for `>100`, or else 0, in one cell or two."""
    stated, own, bare = qualifiers(table), np.zeros(table.height), None
    if not table.dtype(column).is_numeric():
        signs, bare = split_limits(table.text(column))
        own = (1 - 2 * signs.str.contains("[<≤]").cast(pl.Float64)).fill_null(0).to_numpy()
    numbers = numbers_or_gaps(table, column, bare)
    table.check(column, own * stated < 0, "contradicts its qualifier", "Correct one of them.")
    return numbers, np.where(np.isnan(numbers), 0, np.sign(own + stated))


def split_limits(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's leading sign, such as `<`, or null, and the rest of it."""
    return text.str.extract(_LIMIT), text.str.replace(_LIMIT, "").str.strip_chars()


def values_or_limits(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The column `value`, which is all gaps if the table lacks it."""
    if table.has("value"):
        return numbers_or_limits(table, "value")
    return np.full(table.height, np.nan), np.zeros(table.height)


def stds(table: Table, read: Callable[[Table, str], np.ndarray]) -> np.ndarray:
    numbers = read(table, "std")
    table.check("std", numbers < 0, "is negative", "A standard deviation is 0 or more.")
    return numbers


def is_gap(table: Table, column: str) -> np.ndarray:
    words = table.text(column).str.strip_chars().str.to_lowercase()
    return words.fill_null("").is_in(GAPS).to_numpy()


def parse_numbers(table: Table, column: str, text: pl.Series) -> np.ndarray:
    """The numbers in a column's `text`, with NaN for each cell that holds none."""
    text = text.str.strip_chars().str.replace("\N{MINUS SIGN}", "-", literal=True)
    doubtful = text.str.contains(TWO_READINGS).fill_null(False)
    mark = table.decimal or shown_mark(text) or _mark_of_table(table)
    if mark is None:
        _refuse_doubtful(table, column, doubtful)
        mark = "."
    other = _OTHER_MARK[mark]
    has_other = text.str.contains(other, literal=True).fill_null(False)
    numbers = _parse(text, mark)
    if has_other.any():
        table.check(
            column,
            has_other & numbers.is_null() & _parse(text, other).is_not_null(),
            f"has the decimal mark '{other}', where '{mark}' is "
            + ("stated" if table.decimal else "used in other rows"),
            "Use one decimal mark throughout.",
        )
        groups_thousands = (has_other & ~doubtful & numbers.is_not_null()).any()
        if not (table.decimal or groups_thousands):
            _refuse_doubtful(table, column, doubtful & has_other)
    return numbers.to_numpy()


def _parse(text: pl.Series, mark: str) -> pl.Series:
    plain = text if mark == "." else text.str.replace_many([".", ","], [",", "."])
    numbers = plain.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    plain = plain.str.replace_all(_GROUP_SPACES, ",")
    grouped = plain.str.contains(r"^[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?$")
    ungrouped = plain.str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False)
    return ungrouped.zip_with(grouped.fill_null(False), numbers)


def shown_mark(text: pl.Series) -> str | None:
    """The decimal mark of most of the cells that can be read in only one way."""
    if not text.str.contains(",", literal=True).any():
        marked = text.filter(text.str.contains(".", literal=True))
        text = marked.filter(~marked.str.contains(TWO_READINGS)).head(1000)
    points, commas = (_parse(text, mark).count() for mark in ".,")
    if points == commas:
        mixed = (_parse(text, ".").is_null() != _parse(text, ",").is_null()).any()
        return "." if mixed else None
    return "." if points > commas else ","


def common_mark(columns: Iterable[pl.Series]) -> str | None:
    """The decimal mark, if the columns that show one agree."""
    texts = (x.drop_nulls().head(1000) for x in columns if x.dtype == pl.String)
    marks = {shown_mark(split_limits(text)[1]) for text in texts} - {None}
    return marks.pop() if len(marks) == 1 else None


def _mark_of_table(table: Table) -> str | None:
    texts = (table.text(x) for x in _NUMBER_COLUMNS if table.has(x) and table.dtype(x) == pl.String)
    return common_mark(texts) or table.usual_decimal


def _refuse_doubtful(table: Table, column: str, doubtful: pl.Series) -> None:
    table.check(
        column,
        doubtful,
        "is ambiguous: the mark could set off decimals or thousands",
        "State the decimal mark with --decimal point or --decimal comma, "
        "or store the column as numbers.",
    )

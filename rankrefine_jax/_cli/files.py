"""The commands' way in and out: the input files, and the output."""

import sys
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import polars as pl

from rankrefine_jax._data.files.grid import Reading
from rankrefine_jax._data.files.reading import WORKBOOK_SUFFIXES, read_table
from rankrefine_jax._data.files.writing import (
    PLAIN_CSV,
    Dialect,
    check_output,
    write_csv,
    write_table,
)
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, counted, logger, quote, quote_all
from rankrefine_jax._data.table import COLUMNS, Table, header_key

_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


def read_inputs(
    predictions: Path | None,
    references: Path | None,
    comparisons: Sequence[Path] | None,
    *,
    items: Path | None = None,
    rankings: Sequence[Path] | None = None,
    measurements: Path | None = None,
    output: Path | None = None,
    column: Sequence[str] | None = None,
    encoding: Sequence[str] | None = None,
    sheet: Sequence[str] | None = None,
    decimal: Sequence[str] | None = None,
) -> Inputs:
    """A study's files, with one table of items or with two."""
    if (predictions is None, references is None) != (items is not None,) * 2:
        raise InputError("Give either --items, or both --predictions and --references.")
    named = {"items": items, "predictions": predictions, "references": references}
    named |= {"measurements": measurements}
    files = [(role, path) for role, path in named.items() if path]
    for role, paths in {"comparisons": comparisons, "rankings": rankings}.items():
        files += [(role, path) for path in paths or ()]
        for first, second in combinations(paths or (), 2):
            if first.resolve() == second.resolve():
                raise InputError(f"{second} is given twice, so its answers would count twice.")
    tables = read_tables(files, output, column, encoding, sheet, decimal)
    compared, ranked, measured = (
        [x for x in tables if x.role == role]
        for role in ("comparisons", "rankings", "measurements")
    )
    listed, labels = tables[0 if items else 1], next((x for x in measured if x.height), None)
    if labels and labels.name == listed.name:
        raise InputError(
            f"{labels.name} is read as both the {listed.role} and the measurements, so its values "
            "would count twice. Give each a file, or a --sheet, of its own."
        )
    if items:
        return Inputs.of_sheet(listed, compared, ranked, labels)
    return Inputs(tables[0], listed, compared, ranked, labels)


def paths_among(*given: Path | Sequence[Path] | None) -> list[Path]:
    """The files that these options name, which no output may replace."""
    return [path for x in given for path in ([x] if isinstance(x, Path) else x or ())]


def read_tables(
    files: Sequence[tuple[str, Path]],
    output: Path | None,
    column: Sequence[str] | None,
    encoding: Sequence[str] | None,
    sheet: Sequence[str] | None,
    decimal: Sequence[str] | None,
) -> list[Table]:
    """Open the files as the shared options say, once sure that a table can go to `output`."""
    if output:
        check_output(output, [path for _, path in files])
    if sheet and not any(path.suffix.lower() in WORKBOOK_SUFFIXES for _, path in files):
        raise InputError("--sheet applies to workbooks, and no input is one. Leave it out.")

    renames = [_parse_rename(entry) for entry in column or ()]
    encodings, sheets, marks = map(_by_table, (encoding, sheet, decimal))
    if unknown := set(marks.values()) - set(_MARKS):
        raise InputError(f"--decimal takes point or comma, not {quote_all(unknown)}.")
    tables = [
        read_table(
            path,
            Reading(
                role=role,
                renames={ours: theirs for roles, ours, theirs in renames if role in roles},
                encoding=encodings.get(role, "utf-8"),
                sheet=sheets.get(role),
                decimal=_MARKS.get(marks.get(role, "")),
            ),
        )
        for role, path in files
    ]
    for roles, ours, theirs in renames:
        _check_rename([table for table in tables if table.role in roles], ours, theirs)
    return tables


def write_output(frame: pl.DataFrame, output: Path | None, dialect: Dialect = PLAIN_CSV) -> None:
    """Write to the file, or else as UTF-8 CSV to standard output."""
    if output:
        write_table(frame, output, dialect)
        logger.info("Wrote %s to %s.", counted(frame.height, "row"), output)
        return
    write_csv(frame, sys.stdout.buffer, dialect)
    sys.stdout.buffer.flush()


def _by_table(entries: Sequence[str] | None) -> dict[str, str]:
    """Entries `VALUE`, for all the tables, and `TABLE=VALUE`, which take precedence."""
    general: dict[str, str] = {}
    specific: dict[str, str] = {}
    for entry in entries or ():
        role, equals, value = entry.partition("=")
        if equals and role in COLUMNS:
            specific[role] = value
        else:
            general = dict.fromkeys(COLUMNS, entry)
    return general | specific


def _parse_rename(entry: str) -> tuple[list[str], str, str]:
    """The tables that `[TABLE.]COLUMN=NAME` applies to, our name and the user's."""
    target, _, theirs = entry.partition("=")
    table, _, ours = header_key(target).rpartition(".")
    roles = [role for role, names in COLUMNS.items() if ours in names and table in ("", role)]
    if not roles or not theirs.strip():
        known = dict.fromkeys(name for names in COLUMNS.values() for name in names)
        raise InputError(
            f"--column {quote(entry)} is not understood. Write COLUMN=NAME or TABLE.COLUMN=NAME, "
            "where NAME is the header in your file and COLUMN is one of "
            f"{quote_all(known, len(known))}."
        )
    return roles, ours, theirs


def _check_rename(tables: Sequence[Table], ours: str, theirs: str) -> None:
    headers = dict.fromkeys(header for table in tables for header in table.headers)
    if tables and header_key(theirs) not in map(header_key, headers):
        raise InputError(
            f"--column {ours}={theirs}: there is no column {quote(theirs)} in "
            f"{' or '.join(table.name for table in tables)}. Choose from {quote_all(headers)}."
        )

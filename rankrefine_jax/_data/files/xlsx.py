"""Laying a table out in a workbook: plain for results, and for a person, as a form to fill in."""

import io
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import ceil
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from rankrefine_jax._data.extras import MissingExtraError
from rankrefine_jax._data.files.structures import draw_structure, holds_smiles
from rankrefine_jax._data.messages import logger

_ROWS_WITH_PICTURES = 1000
_PICTURE_WIDTH, _PICTURE_HEIGHT, _MARGIN = 260, 150, 4  # pixels
_CHARACTER_WIDTH, _LINE_HEIGHT, _TALLEST_ROW = 7, 20, 545
_SHARPNESS = 2
# The text format also keeps a typed "=" from starting a formula.
_TEXT = {"num_format": "@", "valign": "top"}
_MOMENTS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def results_workbook(frame: pl.DataFrame) -> bytes:
    def fill(book: Any) -> None:
        sheet, text = book.add_worksheet("results"), book.add_format(_TEXT)
        formats = [text if column.dtype == pl.String else None for column in frame]
        _write_header(
            sheet, 0, frame, list(map(_width, frame)), formats, book.add_format({"bold": 1})
        )
        moments = {kind: book.add_format({"num_format": x}) for kind, x in _MOMENTS.items()}
        for row, cells in enumerate(frame.iter_rows(), start=1):
            styles = [moments.get(type(x), style) for x, style in zip(cells, formats, strict=True)]
            _write_row(sheet, row, cells, styles)

    return _workbook(fill)


def form_workbook(frame: pl.DataFrame, heading: Sequence[str]) -> bytes:
    """`frame` holds two ids, descriptions and the outcome. The heading's lines stand above it."""
    drawn, pictures = _pictures(frame)
    widths = [
        (_PICTURE_WIDTH + 2 * _MARGIN) / _CHARACTER_WIDTH if i in drawn else _width(column)
        for i, column in enumerate(frame)
    ]

    def fill(book: Any) -> None:
        sheet, top, last = book.add_worksheet("comparisons"), len(heading), frame.width - 1
        cell = _TEXT | {"text_wrap": True, "border": 1, "border_color": "#D0D0D0"}
        caption = {"valign": "bottom", "font_size": 8, "font_color": "#606060"}
        styles = [cell | caption if i in drawn else cell for i in range(last)]
        formats = [book.add_format(style) for style in (*styles, cell | {"bg_color": "#FFF8DC"})]
        for row, line in enumerate(heading):
            size = 14 if row == 0 else 11
            style = book.add_format(
                _TEXT | {"text_wrap": True, "font_size": size, "bold": row == 0}
            )
            sheet.set_row_pixels(row, _height(line, sum(widths) * 11 / size) * size / 11 + _MARGIN)
            sheet.merge_range(row, 0, row, last, "", style)
            sheet.write_string(row, 0, line, style)
        header = book.add_format({"bold": True, "bottom": 1})
        _write_header(sheet, top, frame, widths, [book.add_format(_TEXT)] * frame.width, header)
        for row, cells in enumerate(frame.iter_rows(), start=top + 1):
            if row <= top + _ROWS_WITH_PICTURES:
                _add_pictures(sheet, row, cells, widths, {i: pictures.get(cells[i]) for i in drawn})
            _write_row(sheet, row, cells, formats)
        if frame.height:
            choices = {"validate": "list", "source": ["left", "right", "tie"], "show_error": False}
            sheet.data_validation(top + 1, last, top + frame.height, last, choices)
        sheet.set_selection(top + 1, last, top + 1, last)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.repeat_rows(0, top)

    return _workbook(fill)


def _workbook(fill: Callable[[Any], None]) -> bytes:
    content = io.BytesIO()
    try:
        with xlsxwriter.Workbook(
            content, {"constant_memory": True, "nan_inf_to_errors": True}
        ) as book:
            fill(book)
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError of one of its temporary files
    return content.getvalue()


def _width(column: pl.Series) -> float:
    is_wide = column.dtype in (pl.String, pl.Datetime)
    texts = map(str, column.drop_nulls().head(1000)) if is_wide else ()
    return min(max(max([len(column.name), *map(len, texts)]) + 2, 12), 60)


def _height(text: object, width: float) -> int:
    """About the pixels that a text takes when wrapped to so many characters."""
    return _LINE_HEIGHT * sum(ceil(len(line) / width) or 1 for line in str(text).split("\n"))


def _write_header(
    sheet: Any, row: int, frame: pl.DataFrame, widths: list[float], formats: list[Any], style: Any
) -> None:
    for position, name in enumerate(frame.columns):
        sheet.set_column(position, position, widths[position], formats[position])
        sheet.write_string(row, position, name, style)
    sheet.freeze_panes(row + 1, 0)


def _write_row(sheet: Any, row: int, cells: Sequence[Any], formats: list[Any]) -> None:
    for position, (cell, style) in enumerate(zip(cells, formats, strict=True)):
        if _is_text(cell):
            sheet.write_string(row, position, str(cell), style)
        else:
            sheet.write(row, position, cell if cell == cell else None, style)


def _is_text(cell: object) -> bool:
    """A spreadsheet has 15 digits, no time zones, and no dates before 1900."""
    if isinstance(cell, date):
        return cell.year < 1900 or getattr(cell, "tzinfo", None) is not None
    if isinstance(cell, int | Decimal):
        return len(Decimal(cell).as_tuple().digits) > 15
    return isinstance(cell, str)


def _pictures(frame: pl.DataFrame) -> tuple[list[int], dict[str, bytes]]:
    """The columns of SMILES, and a picture for each molecule in their first rows."""
    shown = frame.head(_ROWS_WITH_PICTURES)
    drawn: list[int] = []
    for left in range(2, frame.width - 2, 2):
        sides = [shown.to_series(i).cast(pl.String) for i in (left, left + 1)]
        if holds_smiles(pl.concat(sides)):
            drawn += [left, left + 1]
    texts = {text for i in drawn for text in shown.to_series(i).drop_nulls()}
    size = _SHARPNESS * _PICTURE_WIDTH, _SHARPNESS * _PICTURE_HEIGHT
    try:
        pictures = {text: png for text in texts if (png := draw_structure(text, *size))}
    except MissingExtraError as error:
        logger.info("The sheet shows SMILES as text. %s", error)
        return [], {}
    if pictures and frame.height > shown.height:
        logger.info("Structures are drawn in the first %s rows.", f"{shown.height:,}")
    return drawn if pictures else [], pictures


def _add_pictures(
    sheet: Any,
    row: int,
    cells: Sequence[Any],
    widths: list[float],
    pictures: dict[int, bytes | None],
) -> None:
    """Each stands in its cell, above its text, so that the cells are the same without them."""
    if not any(pictures.values()):
        return
    heights = (
        _height(cell, width) + (_PICTURE_HEIGHT + _MARGIN if pictures.get(i) else 0)
        for i, (cell, width) in enumerate(zip(cells, widths, strict=True))
    )
    sheet.set_row_pixels(row, min(max(heights), _TALLEST_ROW))
    for position, picture in pictures.items():
        if picture:
            options = {"image_data": io.BytesIO(picture), "description": cells[position]}
            options |= {"x_scale": 1 / _SHARPNESS, "y_scale": 1 / _SHARPNESS, "object_position": 1}
            options |= {"x_offset": _MARGIN, "y_offset": _MARGIN}
            sheet.insert_image(row, position, "structure.png", options)

"""A copy of the user's workbook, with a result's columns added to its sheet of items.

Only that sheet's XML is edited. A library that loads and saves the whole workbook drops what it
does not know, and the values of all formulas, which the next cycle would then read as gaps.
"""

import io
import posixpath
import re
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, tostring
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

from rankrefine_jax._data.messages import quote, warn
from rankrefine_jax._data.table import Cells

_BOOK = "xl/workbook.xml"
_MOST_COLUMNS = 16_384
_FILTER_NAME = "_xlnm._FilterDatabase"


class _Archive:
    """The parts of a workbook. Those that have been opened as XML are written anew."""

    def __init__(self, content: bytes) -> None:
        self.zip = ZipFile(io.BytesIO(content))
        self.opened: dict[str, Element] = {}

    def xml(self, part: str) -> Element:
        if part not in self.opened:
            # Without namespaces, since Excel needs every prefix to stay as it is.
            parser, builder = expat.ParserCreate(), TreeBuilder()
            parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
            parser.CharacterDataHandler = builder.data
            parser.Parse(self.zip.read(part), True)
            self.opened[part] = builder.close()
        return self.opened[part]

    def linked(self, part: str, link: Element) -> str:
        """The part that an element of another one points to."""
        folder, name = posixpath.split(part)
        key = next(value for name, value in link.items() if name.endswith(":id"))
        target = next(x for x in self.xml(f"{folder}/_rels/{name}.rels") if x.get("Id") == key)
        return posixpath.normpath(posixpath.join(folder, target.attrib["Target"])).lstrip("/")

    def recalculate(self) -> None:
        """Formulas may use the cells that were written, or have stood in them."""
        for settings in _all(self.xml(_BOOK), "calcPr"):
            settings.set("fullCalcOnLoad", "1")
        for index in map(self.xml, ("[Content_Types].xml", "xl/_rels/workbook.xml.rels")):
            index[:] = [x for x in index if "calcChain" not in str(x.attrib)]

    def saved(self) -> bytes:
        content = io.BytesIO()
        with ZipFile(content, "w", ZIP_DEFLATED) as archive:
            for part in self.zip.namelist():
                if part in self.opened:
                    xml = tostring(self.opened[part], "utf-8", xml_declaration=True)
                    archive.writestr(part, xml.replace(b"\r", b"&#13;"))
                elif "calcChain" not in part:
                    archive.writestr(part, self.zip.read(part))
        return content.getvalue()


def with_result(cells: Cells, result: pl.DataFrame, earlier: Mapping[str, int]) -> bytes:
    """`earlier` has the positions of an earlier result's columns, which are used or emptied."""
    archive = _Archive(cells.content)
    links = list(_all(book := archive.xml(_BOOK), "sheet"))
    number = [link.get("name") for link in links].index(cells.sheet)
    sheet = archive.xml(part := archive.linked(_BOOK, links[number]))
    rows = _numbered(sheet)
    last = max(_column(cell) for row in rows.values() for cell in _all(row, "c") if len(cell))
    for merged in _all(sheet, "mergeCell"):
        _, _, right, bottom = range_boundaries(merged.attrib["ref"])
        if cells.header < bottom <= cells.rows.max(initial=0) + 1:
            last = max(last, right)
    added = dict(enumerate((x for x in result.columns if x not in earlier), start=last + 1))
    if last + len(added) > _MOST_COLUMNS:
        raise ValueError("no column is free")

    header = rows[cells.header + 1]
    style = [cell for cell in _all(header, "c") if len(cell)][-1].get("s", "0")
    _write(header, added, dict.fromkeys(added, style))
    columns = {position + 1: name for name, position in earlier.items()} | added
    for index, values in zip(cells.rows, result.iter_rows(named=True), strict=True):
        written = {column: values.get(name) for column, name in columns.items()}
        _write(rows[index + 1], written, dict.fromkeys(added, "0"))
    if added:
        tables = [archive.xml(archive.linked(part, x)) for x in _all(sheet, "tablePart")]
        _widen_tables(tables, cells.header + 1, added)
        _widen_filter(book, number, sheet, cells.header + 1, max(added))
        _set_widths(sheet, added)
    sheet[:] = [x for x in sheet if not x.tag.endswith("dimension")]  # It may be left out.
    archive.recalculate()
    return archive.saved()


def _all(parent: Element, name: str) -> Iterator[Element]:
    return parent.iter(_tag(parent, name))


def _tag(like: Element, name: str) -> str:
    return like.tag[: like.tag.find(":") + 1] + name


def _column(cell: Element) -> int:
    return column_index_from_string(cell.attrib["r"].rstrip("0123456789"))


def _numbered(sheet: Element) -> dict[int, Element]:
    """The rows by their numbers. A row or a cell that follows on need not state its place."""
    rows, number = {}, 0
    for row in _all(sheet, "row"):
        number, column = int(row.attrib.setdefault("r", str(number + 1))), 0
        row.attrib.pop("spans", None)
        rows[number] = row
        for cell in _all(row, "c"):
            if "r" not in cell.attrib:
                cell.set("r", f"{get_column_letter(column + 1)}{number}")
            column = _column(cell)
    return rows


def _write(row: Element, values: Mapping[int, Any], styles: Mapping[int, str]) -> None:
    """A cell that is given no style keeps its own."""
    cells = {_column(cell): cell for cell in _all(row, "c")}
    for column, value in values.items():
        style = styles.get(column, cells[column].get("s", "0") if column in cells else "0")
        place = f"{get_column_letter(column)}{row.get('r')}"
        cells[column] = cell = Element(_tag(row, "c"), r=place, s=style)
        if isinstance(value, str):
            cell.set("t", "inlineStr")
            SubElement(SubElement(cell, _tag(row, "is")), _tag(row, "t")).text = value
        elif value is not None and isfinite(value):
            SubElement(cell, _tag(row, "v")).text = repr(value)
    row[:] = [cells[column] for column in sorted(cells)]


def _widen_tables(tables: list[Element], header: int, added: Mapping[int, str]) -> None:
    """Sorting by a header's button would otherwise leave the result beside other items."""
    for table in tables:
        _, top, right, _ = range_boundaries(table.attrib["ref"])
        (columns,) = _all(table, "tableColumns")
        if top != header:
            continue
        names = {column.attrib["name"].lower() for column in columns}
        if right + 1 != min(added) or names & set(added.values()):
            warn(
                f"The result's columns cannot join the table {quote(table.get('displayName', ''))} "
                "of the workbook. Sort whole rows, and not by that table's buttons."
            )
            continue
        first = max(int(column.attrib["id"]) for column in columns) + 1
        for number, name in enumerate(added.values(), start=first):
            SubElement(columns, _tag(table, "tableColumn"), id=str(number), name=name)
        columns.set("count", str(len(columns)))
        for area in (table, *_all(table, "autoFilter")):
            area.set("ref", _ending_at(area.attrib["ref"], max(added)))


def _widen_filter(book: Element, number: int, sheet: Element, header: int, last: int) -> None:
    """The workbook has a name for the filter's range too, and LibreOffice goes by that."""
    for area in _all(sheet, "autoFilter"):
        if "ref" in area.attrib and range_boundaries(area.attrib["ref"])[1] == header:
            area.set("ref", _ending_at(area.attrib["ref"], last))
            for name in _all(book, "definedName"):
                if (name.get("name"), name.get("localSheetId")) == (_FILTER_NAME, str(number)):
                    name.text = _ending_at(name.text or "", last)


def _ending_at(area: str, column: int) -> str:
    def end(match: re.Match[str]) -> str:
        return get_column_letter(max(column, column_index_from_string(match[0])))

    return re.sub(r"(?:(?<=:)|(?<=:\$))[A-Z]+", end, area)


def _set_widths(sheet: Element, added: Mapping[int, str]) -> None:
    """These columns are cut out of any wider range, which may even be hidden."""
    columns = next(_all(sheet, "cols"), None)
    if columns is None:
        columns = Element(_tag(sheet, "cols"))
        sheet.insert(list(sheet).index(next(_all(sheet, "sheetData"))), columns)
    first, last, ranges = min(added), max(added), []
    for column, name in added.items():
        # A number shows as many digits as fit, and a filter's button takes three characters.
        width = 18 if name == "status" else len(name) + 3
        place = {"min": str(column), "max": str(column)}
        ranges.append(Element(_tag(sheet, "col"), place, width=str(width), customWidth="1"))
    for old in columns:
        low, high = int(old.attrib["min"]), int(old.attrib["max"])
        for start, end in (low, min(high, first - 1)), (max(low, last + 1), high):
            if start <= end:
                ranges.append(Element(old.tag, old.attrib, min=str(start), max=str(end)))
    columns[:] = sorted(ranges, key=lambda x: int(x.attrib["min"]))

"""Merged cells, which show one value in several rows but store it only in the first."""

import io
from collections.abc import Iterator
from xml.etree import ElementTree
from zipfile import ZipFile

Range = tuple[tuple[int, int], tuple[int, int]]  # the first and the last row and column, from 0

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def merged_in_ods(content: bytes, name: str) -> Iterator[Range]:
    """Calamine gives these only for Excel's formats."""
    sheet, row = None, 0
    with ZipFile(io.BytesIO(content)) as archive, archive.open("content.xml") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            if (event, element.tag) == ("start", f"{_TABLE}table"):
                sheet, row = element.get(f"{_TABLE}name"), 0
            elif (event, element.tag) == ("end", f"{_TABLE}table-row"):
                column = 0
                for cell in element if sheet == name else ():
                    if (height := _number(cell, "rows-spanned")) > 1:
                        yield (row, column), (row + height - 1, column)
                    column += _number(cell, "columns-repeated")
                row += _number(element, "rows-repeated")
                element.clear()


def _number(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))

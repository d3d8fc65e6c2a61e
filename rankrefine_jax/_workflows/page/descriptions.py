"""The few queries that a page names: their ids, their texts, and their structures."""

import base64
from typing import NamedTuple

import numpy as np

from rankrefine_jax._data.extras import MissingExtraError
from rankrefine_jax._data.files.structures import draw_structure, holds_smiles
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import logger
from rankrefine_jax._data.table import header_key

_PICTURE = 540, 240  # over twice the size at which it is shown, for print


class Text(NamedTuple):
    column: str
    text: str
    is_smiles: bool


class Described(NamedTuple):
    id: str
    texts: list[Text]
    picture: str | None  # a PNG, in base 64


def describe(
    inputs: Inputs, queries: np.ndarray, columns: tuple[str, ...], *, pictures: bool
) -> list[Described]:
    table = inputs.predictions.part(inputs.query_rows[queries])
    cells = {column: table.text(column) for column in columns}
    is_smiles = {
        column: "smiles" in header_key(column) or holds_smiles(texts.drop_nulls())
        for column, texts in cells.items()
    }
    described = []
    for row, name in enumerate(inputs.ids[queries]):
        texts = [Text(x, cells[x][row], is_smiles[x]) for x in columns if cells[x][row]]
        smiles = next((x.text for x in texts if x.is_smiles), None)
        try:
            png = draw_structure(smiles, *_PICTURE) if pictures and smiles else None
        except MissingExtraError as error:
            logger.info("The page shows SMILES as text. %s", error)
            png, pictures = None, False
        picture = base64.b64encode(png).decode() if png else None
        described.append(Described(name, [x for x in texts if x.text != name], picture))
    return described

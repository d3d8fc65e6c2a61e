"""Lines of a file that stand under the header, but are no rows of the table."""

import numpy as np
import polars as pl

from rankrefine_jax._data.messages import counted, quote, warn
from rankrefine_jax._data.table import COLUMNS, REQUIRED, Table, is_blank

_BLOCK = r"^(```|~~~|</?[a-zA-Z][^<>]*>$)"  # a fence or a tag
_REMARK = r"^(#+\s|//|[-=_*]{3,}$|\*+\s|\(\d+ rows?\b.*\)$|[\p{L} ]+(:$|:\s|\s=\s))"
_CODE = r"^\S*\d\S*$"
_FEWEST_CODES = 8  # ids, before they show what an id looks like


def without_notes(table: Table) -> Table:
    """A note has nothing in the table's own columns but a text, and no full row has one like it."""
    (key,) = REQUIRED[table.role][0]
    others = [name for name in COLUMNS[table.role] if name != key and table.has(name)]
    is_bare = np.ones(table.height, bool)
    for name in others:
        is_bare &= table.select(name, is_blank).to_numpy()
    if is_bare.any():
        texts = table.text(key)
        if texts.has_nulls():  # A note starts at the left edge, wherever the ids stand.
            texts = texts.fill_null(table.text(next(filter(str.strip, table.headers))))
        is_note = _find_notes(texts.fill_null(""), is_bare)
        if is_note.any():
            is_note &= ~_is_as_full_as_the_rest(table, is_note)
        if is_note.any():
            first = int(is_note.argmax())
            warn(
                f"Left out {counted(int(is_note.sum()), 'line')} of notes or settings. The first: "
                f"{table.name}, {table.place(first)} ({quote(texts[first])})."
            )
            table = table.part(np.flatnonzero(~is_note))
    if table.role in ("items", "predictions", "references"):
        _warn_of_odd_ending(table)
    return table


def _find_notes(texts: pl.Series, is_bare: np.ndarray) -> np.ndarray:
    is_full = ~is_bare if not is_bare.all() else np.arange(len(texts)) < len(texts) / 2
    is_closing = np.arange(len(texts)) > np.flatnonzero(is_full)[-1]
    is_block, is_remark = (texts.str.contains(x).to_numpy() for x in (_BLOCK, _REMARK))
    is_block, is_remark = (x & ~x[is_full].any() for x in (is_block, is_remark))
    words = texts.str.count_matches(r"\S+").to_numpy()
    follows_block = np.cumsum(is_block & is_closing) > 0
    is_enclosed = (
        follows_block & (np.cumsum(texts.str.starts_with("</").to_numpy()[::-1]) > 0)[::-1]
    )
    is_sentence = is_closing & (words >= 4) & (follows_block | (words[is_full].max() == 1))
    return is_block | is_remark | is_enclosed | is_sentence


def _is_as_full_as_the_rest(table: Table, is_note: np.ndarray) -> np.ndarray:
    """A query may have nothing but its SMILES or its features beside an id of any look."""
    loaded = (table.load(i) for i in range(len(table.headers)) if i != table.position("value"))
    is_filled = (x.select(~is_blank(x.collect_schema()["cell"])).collect() for x in loaded)
    usual = [x for cells in is_filled if (x := cells.to_series().to_numpy())[~is_note].all()]
    return np.all(usual, axis=0) & (len(usual) > 1)


def _warn_of_odd_ending(table: Table) -> None:
    """`Temperature,25` is a well-formed row, so only its id can give it away."""
    is_code = table.text("id").str.contains(_CODE).fill_null(True).to_numpy()
    first = int(is_code.argmin()) if table.height else 0
    if first >= max(_FEWEST_CODES, table.height / 2):
        warn(
            f"The ids from {table.locate(first)} on are not all like those above. The rows are "
            "read as items: remove any that are notes or settings."
        )

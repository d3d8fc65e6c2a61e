"""Work further on only those rows of a block that need it, in buffers of one size."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._numerics import fusion

Draft = TypeVar("Draft")

_BITS = 32
_CLIP: dict[str, Any] = {"mode": "clip", **fusion.NO_WRAPPING}


def redo_once(redo: Callable[[Array], Draft], draft: Draft, is_waiting: Array, size: int) -> Draft:
    """Replace each waiting row of `draft` by what `redo` makes of its number, `size` at a time.

    Each turn searches the whole block, which suits small blocks and costly rows.
    """

    def redo_some(carry: tuple[Draft, Array]) -> tuple[Draft, Array]:
        draft, waiting = carry
        is_chosen, rows = lax.top_k(waiting, min(size, len(waiting)))
        draft = _store(draft, jnp.where(is_chosen > 0, rows, -1), redo(rows))
        return draft, waiting.at[rows].set(0)

    first = draft, is_waiting.astype(jnp.float32)
    return lax.while_loop(lambda carry: fusion.any_of(carry[1] > 0), redo_some, first)[0]


def redo_rows(
    redo: Callable[[Array, Draft], Draft],
    draft: Draft,
    waiting: Callable[[Draft], tuple[Array, Array]],
    size: int,
) -> Draft:
    """Go over the waiting rows of `draft`, up to `size` at a time, until none is left.

    `waiting` marks two kinds of row, and the second waits until none of the first is left. `redo`
    takes the rows' numbers and their drafts, and returns new drafts. Row 0 pads the chosen rows to
    `size`, and its result there is thrown away.
    """

    def redo_some(carry: tuple[Draft, Array]) -> tuple[Draft, Array]:
        # Bit `b` of `masks[m]` is set while row `32 m + b` waits.
        draft, masks = carry
        # Choose rows without a sort: group the masks by their index modulo `size`, take the last
        # nonzero mask of each group, and of that mask the highest bit. An empty group gives -1.
        places = jnp.where(masks > 0, jnp.arange(len(masks), dtype=jnp.int32), -1)
        chosen = _in_rows_of(min(size, len(masks)), places, -1).max(axis=0)
        mask = masks.at[chosen].get(**_CLIP)
        bit = _BITS - 1 - lax.clz(mask | 1)
        rows = _BITS * chosen + bit.astype(jnp.int32)
        new = redo(jnp.maximum(rows, 0), jax.tree.map(lambda x: x.at[rows].get(**_CLIP), draft))
        return _store(draft, rows, new), _store(masks, chosen, mask - (1 << bit))

    def has_more(carry: tuple[Draft, Array]) -> Array:
        return fusion.any_of(carry[1] > 0)

    def one_pass(carry: tuple[Draft, Array]) -> tuple[Draft, Array]:
        # With a bit for each row, choosing the next rows costs far less than a pass over the block.
        bits = 1 << np.arange(_BITS, dtype=np.uint32)[None]
        flags = [_in_rows_of(_BITS, kind, False) for kind in waiting(carry[0])]
        sooner, later = fusion.reduce_jointly([jnp.where(kind, bits, 0) for kind in flags])
        first = carry[0], jnp.where(fusion.any_of(sooner > 0), sooner, later)
        return lax.while_loop(has_more, redo_some, first)[0], has_more(first)

    always = jnp.ones_like(jax.tree.leaves(draft)[0], bool, shape=())
    return lax.while_loop(lambda carry: carry[1], one_pass, (draft, always))[0]


def _store(draft: Draft, rows: Array, new: Draft) -> Draft:
    """Write `new` into these rows of `draft`, skipping any negative row."""
    drop: Any = _CLIP | {"mode": "drop"}
    if not fusion.NO_WRAPPING:
        rows = jnp.where(rows < 0, jnp.iinfo(rows.dtype).max, rows)
    return jax.tree.map(lambda whole, part: whole.at[rows].set(part, **drop), draft, new)


def _in_rows_of(length: int, array: Array, padding: int) -> Array:
    return jnp.pad(array, (0, -len(array) % length), constant_values=padding).reshape(-1, length)

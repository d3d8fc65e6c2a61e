"""Work further on only those rows of a block that need it, in buffers of one size."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._arrays import fusion

Draft = TypeVar("Draft")

_BITS = 32
_CLIP: dict[str, Any] = {"mode": "clip", "wrap_negative_indices": False}
_DROP: dict[str, Any] = _CLIP | {"mode": "drop"}


def redo_rows(
    redo: Callable[[Array, Draft], Draft],
    draft: Draft,
    is_waiting: Callable[[Draft], Array],
    size: int,
) -> Draft:
    """Replace the waiting rows of `draft`, up to `size` at a time, until none is left.

    `redo` takes the rows' numbers and their drafts, and returns new drafts. Any spare room holds
    the first row, and what `redo` makes of that is thrown away.
    """

    def redo_some(carry: tuple[Draft, Array]) -> tuple[Draft, Array]:
        draft, words = carry
        # Deal the words into lanes, and take the highest bit of each lane's last.
        places = jnp.where(words > 0, jnp.arange(len(words), dtype=jnp.int32), -1)
        chosen = _in_rows_of(min(size, len(words)), places, -1).max(axis=0)
        word = words.at[chosen].get(**_CLIP)
        bit = _BITS - 1 - lax.clz(word | 1)
        rows = _BITS * chosen + bit.astype(jnp.int32)
        new = redo(jnp.maximum(rows, 0), jax.tree.map(lambda x: x.at[rows].get(**_CLIP), draft))
        draft = jax.tree.map(lambda x, part: x.at[rows].set(part, **_DROP), draft, new)
        return draft, words.at[chosen].set(word - (1 << bit), **_DROP)

    def has_more(carry: tuple[Draft, Array]) -> Array:
        return fusion.any_of(carry[1] > 0)

    def redo_each(carry: tuple[Draft, Array]) -> tuple[Draft, Array]:
        # With a bit for each row, choosing the next rows costs far less than a pass over the block.
        flags = _in_rows_of(_BITS, is_waiting(carry[0]), False)
        words = jnp.where(flags, 1 << np.arange(_BITS, dtype=np.uint32)[None], 0).sum(1, np.uint32)
        return lax.while_loop(has_more, redo_some, (carry[0], words))[0], has_more(
            (carry[0], words)
        )

    always = jnp.ones_like(jax.tree.leaves(draft)[0], bool, shape=())
    return lax.while_loop(lambda carry: carry[1], redo_each, (draft, always))[0]


def _in_rows_of(length: int, array: Array, padding: int) -> Array:
    return jnp.pad(array, (0, -len(array) % length), constant_values=padding).reshape(-1, length)

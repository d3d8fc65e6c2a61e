"""`Marginals.solved` a block of items at a time, outside a transformation.

It takes two programs that studies of every size share, and holds little besides the result.
"""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated.inference import perception
from rankrefine_jax._models.calibrated.inference.asking import Perception
from rankrefine_jax._models.calibrated.inference.marginals import CELLS
from rankrefine_jax._models.calibrated.inference.perception import ANSWERS_AT_ONCE, DirectedAnswers
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._models.calibrated.solver import ITEMS_AT_ONCE, Item, Marginals, item_posterior
from rankrefine_jax._numerics import compiling

Progress = Callable[[float], None]  # called with the share that is done


def solved(
    marginals: Marginals, count: int | None = None, progress: Progress | None = None
) -> tuple[Posterior, Perception]:
    """As NumPy's arrays. Past the first `count` items, padding may be left at 0."""
    with compiling.Ahead() as ahead:
        shapes, *compiled = compile_ahead(ahead, marginals)
    add_answers, posteriors = (x.result() for x in compiled)
    p, warp, wide_share, items, answers = jax.device_get(marginals)
    p, warp, wide_share = jax.device_put((p, warp, wide_share))
    n = len(items.value)

    def begin(start: int, chunks: list[DirectedAnswers]) -> Any:
        block = _part(items, start, ITEMS_AT_ONCE)
        table, window = jax.device_put(
            (np.zeros((ITEMS_AT_ONCE, CELLS), items.value.dtype), block.window)
        )
        for chunk in chunks:
            table = add_answers(p, window, table, chunk)
        return posteriors(warp, wide_share, block, table)

    starts = range(0, count or n, ITEMS_AT_ONCE)
    blocks = chain(map(begin, starts, _by_block(answers, n)), [None])
    results = jax.tree.map(lambda x: np.zeros((n, *x.shape[1:]), x.dtype), shapes)
    # Each block is begun before the last is stored, so that XLA never waits for Python.
    for start, (found, _) in zip(starts, pairwise(blocks), strict=True):
        jax.tree.map(np.copyto, _part(results, start, ITEMS_AT_ONCE), found)
        if progress:
            progress((start + ITEMS_AT_ONCE) / (starts[-1] + ITEMS_AT_ONCE))
    return results


def compile_ahead(ahead: compiling.Ahead, marginals: Marginals) -> tuple[Any, Future, Future]:
    """The shapes of a block's results, and the two programs of `solved`."""
    p, warp, wide_share, items, answers = compiling.shapes_of(marginals)
    items, chunk = resized(items, ITEMS_AT_ONCE), resized(answers, ANSWERS_AT_ONCE)
    table = jax.ShapeDtypeStruct((ITEMS_AT_ONCE, CELLS), items.value.dtype)
    shapes, posteriors = ahead.compile(_posteriors, warp, wide_share, items, table)
    _, add_answers = ahead.compile(perception.add_answers, p, items.window, table, chunk)
    return shapes, add_answers, posteriors


def resized(tree: Any, length: int) -> Any:
    """The arrays' shapes, with this length of the last axis."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape[:-1], length), x.dtype), tree)


def _by_block(answers: DirectedAnswers, items: int) -> Iterator[list[DirectedAnswers]]:
    """Each block's answers in padded chunks, with the items numbered within the block."""
    blocks = items // ITEMS_AT_ONCE
    block = np.where(answers.weight > 0, answers.item // ITEMS_AT_ONCE, blocks)
    block = block.astype(np.min_scalar_type(blocks))  # Narrow integers sort in linear time.
    ends = np.bincount(block, minlength=blocks)[:blocks].cumsum()
    order = np.argsort(block, kind="stable").astype(np.int32)
    del block
    for own in np.split(order, ends)[:blocks]:
        padded = np.pad(own, (0, -len(own) % ANSWERS_AT_ONCE))
        taken = jax.tree.map(itemgetter(padded), answers)
        taken.weight[len(own) :] = 0
        taken = taken._replace(item=taken.item % ITEMS_AT_ONCE)
        yield [_part(taken, at, ANSWERS_AT_ONCE) for at in range(0, len(own), ANSWERS_AT_ONCE)]


def _part(tree: Any, start: int, length: int) -> Any:
    return jax.tree.map(lambda x: x[start : start + length], tree)


def _posteriors(warp: Warp, wide_share: Array, items: Item, table: Array) -> Any:
    one = functools.partial(item_posterior, warp, wide_share, items.noisy_labels.is_used.any())
    return jax.vmap(one)(items, table)

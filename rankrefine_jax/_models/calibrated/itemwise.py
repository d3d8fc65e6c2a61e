"""Each item's whole posterior, once the messages have settled. The items are then independent.

Outside a transformation they go a block at a time, through two programs that studies of every size
share. Memory then holds little besides the result.
"""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated.inference import marginals, solving
from rankrefine_jax._models.calibrated.inference.asking import Perception
from rankrefine_jax._models.calibrated.inference.marginals import CELLS, Window
from rankrefine_jax._models.calibrated.inference.propagation import Joint
from rankrefine_jax._models.calibrated.inference.solving import BOUTS_AT_ONCE, Bouts
from rankrefine_jax._models.calibrated.model.items import Noise
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.result import Posterior, read, summarised
from rankrefine_jax._numerics import compiling
from rankrefine_jax._numerics.normal import Site

ITEMS_AT_ONCE = 256
Progress = Callable[[int, int], None]


class Rows(NamedTuple):
    """What is known of each item, apart from its bouts."""

    prior: Joint
    noise_var: Array
    offset: Array
    window: Window
    several: Site
    value: Array
    censored: Array
    status: Array
    count: Array  # type: ignore[assignment]


class Task(NamedTuple):
    parameters: Parameters
    warp: Warp
    wide_share: Array
    rows: Rows
    bouts: Bouts


def at_once(task: Task) -> tuple[Posterior, Perception]:
    """Under a transformation."""
    table = solving.of_bouts(task.parameters, task.rows.window, task.bouts)
    one = functools.partial(_posterior, task.warp, task.wide_share)
    return lax.map(lambda x: one(*x), (task.rows, table), batch_size=ITEMS_AT_ONCE)


def in_blocks(
    task: Task, items: int | None = None, progress: Progress | None = None
) -> tuple[Posterior, Perception]:
    """The same as `at_once`, as NumPy's arrays. Past so many `items`, padding may be left at 0."""
    with compiling.Ahead() as ahead:
        shapes, *compiled = compile_blocks(ahead, task)
    add_bouts, posteriors = (x.result() for x in compiled)
    rows, bouts = jax.device_get((task.rows, task.bouts))
    p, warp, wide_share = jax.device_put(jax.device_get(task[:3]))
    n = len(rows.value)

    def begin(start: int, chunks: list[Bouts]) -> Any:
        block = _part(rows, start, ITEMS_AT_ONCE)
        table, window = jax.device_put(
            (np.zeros((ITEMS_AT_ONCE, CELLS), rows.value.dtype), block.window)
        )
        for chunk in chunks:
            table = add_bouts(p, window, table, chunk)
        return posteriors(warp, wide_share, block, table)

    starts = range(0, items or n, ITEMS_AT_ONCE)
    blocks = chain(map(begin, starts, _by_block(bouts, n)), [None])
    results = jax.tree.map(lambda x: np.zeros((n, *x.shape[1:]), x.dtype), shapes)
    # Each block is begun before the last is stored, so that XLA never waits for Python.
    for start, (found, _) in zip(starts, pairwise(blocks), strict=True):
        jax.tree.map(np.copyto, _part(results, start, ITEMS_AT_ONCE), found)
        if progress:
            progress(start + ITEMS_AT_ONCE, starts[-1] + ITEMS_AT_ONCE)
    return results


def compile_blocks(ahead: compiling.Ahead, task: Task) -> tuple[Any, Future, Future]:
    """The shapes of a block's results, and the two programs of `in_blocks`."""
    p, warp, wide_share = compiling.shapes_of(task[:3])
    rows, chunk = resized(task.rows, ITEMS_AT_ONCE), resized(task.bouts, BOUTS_AT_ONCE)
    table = jax.ShapeDtypeStruct((ITEMS_AT_ONCE, CELLS), rows.value.dtype)
    shapes, posteriors = ahead.compile(_posteriors, warp, wide_share, rows, table)
    return shapes, ahead.compile(solving.add_bouts, p, rows.window, table, chunk)[1], posteriors


def resized(tree: Any, length: int) -> Any:
    """The arrays' shapes, with this length of the last axis."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape[:-1], length), x.dtype), tree)


def _by_block(bouts: Bouts, items: int) -> Iterator[list[Bouts]]:
    """Each block's bouts in padded chunks, with the items numbered within the block."""
    blocks = items // ITEMS_AT_ONCE
    block = np.where(bouts.weight > 0, bouts.item // ITEMS_AT_ONCE, blocks)
    block = block.astype(np.min_scalar_type(blocks))  # Narrow integers sort in linear time.
    ends = np.bincount(block, minlength=blocks)[:blocks].cumsum()
    order = np.argsort(block, kind="stable").astype(np.int32)
    del block
    for own in np.split(order, ends)[:blocks]:
        padded = np.pad(own, (0, -len(own) % BOUTS_AT_ONCE))
        taken = jax.tree.map(itemgetter(padded), bouts)
        taken.weight[len(own) :] = 0
        taken = taken._replace(item=taken.item % ITEMS_AT_ONCE)
        yield [_part(taken, at, BOUTS_AT_ONCE) for at in range(0, len(own), BOUTS_AT_ONCE)]


def _part(tree: Any, start: int, length: int) -> Any:
    return jax.tree.map(lambda x: x[start : start + length], tree)


def _posteriors(warp: Warp, wide_share: Array, rows: Rows, table: Array) -> Any:
    return jax.vmap(functools.partial(_posterior, warp, wide_share))(rows, table)


def _posterior(
    warp: Warp, wide_share: Array, row: Rows, of_bouts: Array
) -> tuple[Posterior, Perception]:
    log_likelihood = of_bouts + solving.of_several(row.window, row.several)
    masses = marginals.perception_masses(row.prior.perception, row.window, log_likelihood)
    noise = Noise(row.noise_var, wide_share)
    edges, cdf = marginals.value_cdf(row.prior, noise, row.window, masses)
    nodes, cdf = marginals.in_labels(warp, row.offset + edges, cdf)
    nodes, cdf = _given_label(nodes, cdf, row.value, row.censored)
    return summarised(nodes, cdf, row.status, row.count), Perception.of(row.window, masses)


def _given_label(nodes: Array, cdf: Array, value: Array, censored: Array) -> tuple[Array, Array]:
    """Cut a reference's distribution down to its value, or to one side of its limit."""
    is_known = jnp.isfinite(value)
    value = jnp.where(is_known, value, 0)
    low = jnp.where(is_known & (censored >= 0), value, -jnp.inf)
    high = jnp.where(is_known & (censored <= 0), value, jnp.inf)
    at_limit = read(value, nodes, cdf)
    start = jnp.where(is_known & (censored > 0), at_limit, 0)
    end = jnp.where(is_known & (censored < 0), at_limit, 1)
    inside = (jnp.clip(cdf, start, end) - start) / jnp.where(end > start, end - start, 1)
    nodes = jnp.where(end > start, jnp.clip(nodes, low, high), value)
    return nodes, jnp.where(cdf >= end, 1, jnp.minimum(inside, 1)).at[0].set(0)

"""Ragged comparisons as padded blocks, in a few shapes so that compilations are reused."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from rankrefine_jax._data.progress import report_progress
from rankrefine_jax._data.study import Study

_NARROWEST, _CHECKED_AT_ONCE = 32, 32
_SMALL_CELLS, _LARGE_CELLS = 2**13, 2**18


@dataclass(frozen=True)
class Batch:
    """Some queries, laid out as a `(rows, k)` block. Rows past `len(queries)` are padding."""

    queries: np.ndarray
    positions: np.ndarray  # (rows, k): where each cell stands in the flat comparisons
    mask: np.ndarray  # (rows, k): False for padding

    @property
    def is_small(self) -> bool:
        """Whether this shape is kept for jobs that take less time to run than to compile."""
        return self.mask.size <= _SMALL_CELLS

    def take(self, per_query: np.ndarray) -> np.ndarray:
        """An array over all queries, as `(rows, ...)`. The padding repeats the last query."""
        padding = len(self.mask) - len(self.queries)
        return per_query[np.pad(self.queries, (0, padding), mode="edge")]

    def pad(self, per_comparison: np.ndarray, fill: float) -> np.ndarray:
        """An array over all comparisons, as `(rows, k)`."""
        block = np.full(self.mask.shape, fill, per_comparison.dtype)
        block[self.mask] = per_comparison[self.positions[self.mask]]
        return block


def batches(counts: np.ndarray, *, max_rows: int | None = None) -> Iterator[Batch]:
    """Cover every query once, given the counts of comparisons that are sorted by query.

    `k` is 32, 128, 512 and so on, and each `k` has two numbers of rows, so a query with very many
    comparisons widens no other.

    >>> [(batch.queries, batch.mask.shape) for batch in batches(np.array([3, 100_000, 0]))]
    [(array([0, 2]), (256, 32)), (array([1]), (1, 131072))]
    """
    starts = np.cumsum(counts) - counts
    done, fewest, k = 0, 0, _NARROWEST
    while done < len(counts):
        group = np.flatnonzero((fewest <= counts) & (counts <= k))
        cells = _SMALL_CELLS if len(group) * k <= _LARGE_CELLS else _LARGE_CELLS
        rows = max(1, min(cells // k, max_rows or cells))
        for first in range(0, len(group), rows):
            queries = group[first : first + rows]
            padding = (0, rows - len(queries))
            yield Batch(
                queries,
                positions=np.pad(starts[queries], padding)[:, None] + np.arange(k),
                mask=np.arange(k) < np.pad(counts[queries], padding)[:, None],
            )
            done += len(queries)
            report_progress(done, len(counts))
        fewest, k = k + 1, 4 * k


def map_batches(
    solve: Callable[[Batch], Sequence[ArrayLike]],
    counts: np.ndarray,
    *,
    max_rows: int | None = None,
) -> list[np.ndarray]:
    """Run `solve` on every batch, and gather its `(rows, ...)` arrays as `(queries, ...)`.

    There must be at least one query.
    """
    gathered: list[np.ndarray] = []
    for batch in batches(counts, max_rows=max_rows):
        blocks = [np.asarray(block)[: len(batch.queries)] for block in solve(batch)]
        gathered = gathered or [np.empty((len(counts), *b.shape[1:]), b.dtype) for b in blocks]
        for whole, block in zip(gathered, blocks, strict=True):
            whole[batch.queries] = block
    return gathered


def check_in_batches(
    check: Callable[[jax.Array, Batch], Any], key: jax.Array, study: Study, queries: np.ndarray
) -> Any:
    """The `Check` of these queries against NUTS, for a method that takes each query alone."""
    counts, kinds = study.counts[queries], []
    skipped = np.cumsum(study.counts)[queries] - np.cumsum(counts)

    def run(batch: Batch) -> list[np.ndarray]:
        positions = batch.positions + batch.take(skipped)[:, None]
        in_study = replace(batch, queries=queries[batch.queries], positions=positions)
        found = jax.device_get(check(jax.random.fold_in(key, batch.queries[0]), in_study))
        kinds.append(type(found))
        return list(found._replace(samples=np.moveaxis(found.samples, -1, 0)))

    fields = map_batches(run, counts, max_rows=_CHECKED_AT_ONCE)
    found = kinds[0](*fields)
    return found._replace(samples=np.moveaxis(found.samples, 0, -1))

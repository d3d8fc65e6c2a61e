"""Sums over comparisons, written so that XLA's CPU compiler makes one vectorised loop of them.

XLA gives each reduction, and each output, a loop of its own, with the terms stored in between.
A short sum spelled out column by column is no reduction, and two results held as one complex
number are one output. A whole solver step then becomes a single pass that stores nothing.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Terms = Callable[[Any, Any], tuple[Array, ...]]

# Compilation time grows with the columns that are spelled out.
MOST_COLUMNS = 40


def plain_sums(terms: Terms, per_query: Any, per_comparison: Any) -> tuple[Array, ...]:
    """Sum over `k` each of the elementwise `terms` of pytrees shaped `(n,)` and `(n, k)`."""
    columns = jax.tree.map(lambda x: x[:, None], per_query)
    return tuple(term.sum(axis=-1) for term in terms(columns, per_comparison))


def sums(terms: Terms, per_query: Any, per_comparison: Any) -> tuple[Array, ...]:
    """`plain_sums`, quicker to run and slower to compile."""
    k = jax.tree.leaves(per_comparison)[0].shape[-1]
    if not 0 < k <= MOST_COLUMNS:
        return plain_sums(terms, per_query, per_comparison)

    @jax.jit  # Traced once, not once for each column.
    def add(totals: tuple[Array, ...], column: Any) -> tuple[Array, ...]:
        return tuple(map(jnp.add, totals, terms(per_query, column)))

    def column(index: int) -> Any:
        return jax.tree.map(lambda x: lax.index_in_dim(x, index, 1, keepdims=False), per_comparison)

    totals = terms(per_query, column(0))
    for index in range(1, k):
        totals = add(totals, column(index))
    return totals


def pack(first: Array, second: Array) -> Array:
    """Two arrays as one, for `.real` and `.imag` to part after a loop or a block has stored it."""
    return lax.complex(first, second)

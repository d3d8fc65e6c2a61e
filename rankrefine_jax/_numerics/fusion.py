"""Ways to write array code so that XLA's CPU compiler makes one vectorised loop of it.

Left alone, XLA gives a loop of its own to each reduction, to each output, and to each costly
operation whose result is used twice, and stores what passes between them. Every loop also takes
some 20 ms to compile. Nothing here matters to the mathematics.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = TypeVar("Tree")

# For `.at[]` with indices that need no wrapping, which saves a step. JAX 0.6 lacks the option.
NO_WRAPPING: dict[str, Any] = (
    {"wrap_negative_indices": False} if jax.__version_info__ >= (0, 10) else {}
)

_MOST_FIXED_POINT = 2047
_COLUMNS_PER_DEPENDENCY = 5


def inline(result: Array) -> Array:
    """The identity. XLA sees only one use of the costly operation behind it, and so fuses it."""
    floats = jnp.finfo(result.dtype)
    return lax.reduce_precision(result, floats.nexp, floats.nmant)


def neighbours(table: Array, index: Array, width: int = 2) -> list[Array]:
    """`table[index]`, `table[index + 1]` and so on, by one gather. `index` is clipped to fit."""
    cut = jax.vmap(
        lambda start: lax.dynamic_slice(table, [start], [width], allow_negative_indices=False)
    )
    runs = cut(index.reshape(-1))
    return [runs[:, step].reshape(index.shape) for step in range(width)]


def pack(first: Array, second: Array) -> Array:
    """Two arrays as one complex array, so that one loop computes both: `.real` and `.imag`."""
    return lax.complex(first, second)


def stored(array: Array) -> Array:
    """The identity. The loop that makes `array` ends here, however its result is used."""
    return lax.cond(lax.optimization_barrier(True), lambda x: x, lax.neg, array)


def together(arrays: Tree) -> Tree:
    """The identity, on arrays of one shape. One loop makes them all, as one reduction's outputs."""
    leaves, structure = jax.tree.flatten(arrays)
    chex.assert_equal_shape(leaves)
    twice = [lax.broadcast_in_dim(x, (*x.shape, 2), range(x.ndim)) for x in leaves]
    return jax.tree.unflatten(structure, reduce_jointly(twice, [lambda _, x: x] * len(leaves)))


def reduce_jointly(
    arrays: Sequence[Array], operations: Sequence[Callable[[Any, Any], Any]] | None = None
) -> list[Array]:
    """Reduce each array's last axis from 0, by default with a sum, in one loop. No derivatives."""
    steps = operations or [operator.add] * len(arrays)
    zeros = [x.dtype.type(0) for x in arrays]

    def step(totals: list[Array], terms: list[Array]) -> list[Array]:
        return [f(a, b) for f, a, b in zip(steps, totals, terms, strict=True)]

    return lax.reduce(list(arrays), zeros, step, (arrays[0].ndim - 1,))


def count(flags: Array) -> Array:
    """`flags.sum(axis=-1)`. XLA would split a long lone reduction into several, and store them."""
    raised, total = reduce_jointly([flags.astype(jnp.int32), jnp.ones_like(flags, jnp.int32)])
    return jnp.minimum(raised, total)


def any_of(flags: Array) -> Array:
    """`flags.any(axis=-1)`, by `count`."""
    return count(flags) > 0


def unrolled_sums(terms: Callable[[Any], Sequence[Array]], columns: Iterable[Any]) -> list[Array]:
    """The sums of `terms(column)` as a chain of additions, which fuses as no reduction does."""

    @jax.jit  # Traced once, not once for each column.
    def add(totals: list[Array], column: Any) -> list[Array]:
        return list(map(jnp.add, totals, terms(column)))

    first, *others = columns
    totals = list(terms(first))
    for number, column in enumerate(others, 2):
        totals = add(totals, column)
        if number % _COLUMNS_PER_DEPENDENCY == 0 and len(totals) > 2:
            # Make the sums depend on each other. Otherwise XLA finishes one before it starts the
            # next, and keeps every term in memory meanwhile.
            totals[0] += 0 * functools.reduce(operator.add, totals[1:])
    return totals


def bounded_sums(terms: Sequence[Array]) -> list[Array]:
    """Sum over `k`, the last axis, terms in [-1, 1]. Each is rounded by up to `rounding(k)` eps.

    The compiler may not reorder several sums of floats, so it cannot vectorise them. It may reorder
    sums of integers, and between two powers of two a float32's bits are a fixed-point number.
    """
    k = terms[0].shape[-1]
    if terms[0].dtype != jnp.float32 or k > _MOST_FIXED_POINT:
        return [term.sum(axis=-1) for term in terms]
    origin = np.float32(3 * rounding(k))
    # Adding `origin` puts each term between the same two powers of two. The integer sums may
    # overflow, but are right again, modulo 2^32, once the `k` origins are subtracted.
    origins = np.full(k, origin).view(np.int32).sum(dtype=np.int32)
    totals = reduce_jointly([bits(term + origin) for term in terms])
    return [(total - origins).astype(jnp.float32) * (rounding(k) / 2**22) for total in totals]


def rounding(k: int) -> int:
    """A power of two that lets `k` terms of `bounded_sums` fit in 32 bits."""
    return 2 ** max(0, math.ceil(math.log2((k + 1) / 512))) if k <= _MOST_FIXED_POINT else 1


def bits(floats: Array, kind: str = "int") -> Array:
    """The floats' bits as integers. For floats from 0 up, that keeps their order."""
    return lax.bitcast_convert_type(floats, f"{kind}{8 * floats.dtype.itemsize}")

"""Queries that share their references and temperature can share the sums over them, too.

The sums are then one function of the query's value, and a query's outcomes matter only through
their total. That function is tabulated once, and a sweep becomes a look-up.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.paper.solver import series, start
from rankrefine_jax._models.paper.solver.series import Folded
from rankrefine_jax._models.paper.solver.tally import Totals
from rankrefine_jax._numerics import fusion

_NODES = 1024
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", **fusion.NO_WRAPPING}
# By a float's bytes, the temperatures past the outermost reference at which `tanh` saturates.
_MARGIN = {4: 18, 8: 38}
# One more step is taken for each of these that the references' std, in temperatures, exceeds.
_SPREADS = np.array([3.0, 6.0, 12.0, 18.0, 24.0])


class SumTable(NamedTuple):
    """The sums of the series' terms, at evenly spaced nodes."""

    origin: Array
    spacing: Array
    sums: Array  # (nodes, terms)
    centre: Array
    variance: Array
    steps: Array


def build(ref_values: Array, temperature: Array) -> SumTable:
    """Tabulate references of shape `(k,)`."""
    dtype, low, high = ref_values.dtype, ref_values.min(), ref_values.max()
    # A power of two for the spacing, and a multiple of it for the origin, make every node exact.
    least = (high - low + 2 * _MARGIN[dtype.itemsize] * temperature) / (_NODES - 4)
    spacing = jnp.exp2(jnp.ceil(jnp.log2(least)))
    spacing = lax.reduce_precision(spacing, jnp.finfo(dtype).nexp, 1)
    origin = (jnp.round((low + high) / (2 * spacing)) - _NODES // 2) * spacing
    nodes = origin + spacing * jnp.arange(_NODES, dtype=dtype)
    terms = series.terms((nodes[:, None] - ref_values[None]) * (0.5 / temperature))

    # With nodes too far apart to step between, or closer than floats are, it serves no query.
    is_usable = (spacing <= temperature) & (jnp.abs(origin) * jnp.finfo(dtype).eps < spacing / 4)
    centre, variance = jnp.where(is_usable, ref_values.mean(), jnp.nan), ref_values.var()
    steps = dtype.itemsize // 4 + jnp.sum(variance > (_SPREADS.astype(dtype) * temperature) ** 2)
    return SumTable(
        origin, spacing, jnp.stack(fusion.bounded_sums(terms), 1), centre, variance, steps
    )


def first_steps(folded: Folded, table: SumTable, totals: Totals, k: int) -> Array:
    """Guess each mode and take `series.step`s. The point is NaN if the table does not apply."""

    def step(_turn: Array, state: Array) -> Array:
        nearest = jnp.floor((state.real - table.origin) * (1 / table.spacing) + 0.5)
        row = jnp.clip(nearest.astype(jnp.int32), 0, _NODES - 1)
        columns = range(table.sums.shape[1])
        sums = [fusion.inline(table.sums.at[row, j].get(**_IN_BOUNDS)) for j in columns]
        node = table.origin + table.spacing * nearest
        # Without the barrier, XLA would move parts of the step out of the loop, and store them.
        same_prior, same_totals, _ = lax.optimization_barrier((folded, totals, state))
        return series.step(same_prior, same_totals, node, sums, k * fusion.rounding(k))

    guess = start.guess(folded, totals, table.centre - folded.mean, table.variance)
    return lax.fori_loop(0, table.steps, step, lax.complex(guess, guess))

"""Queries that share their references and temperature can share the sums over them, too.

The expected number of wins is then one function of the query's value, and a query's outcomes
matter only through their total. That function is tabulated once, and each mode is looked up.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._arrays.paper.density import Gaussian
from rankrefine_jax._arrays.paper.solver import fusion, taylor

_LEVELS = 11
NODES = 2**_LEVELS


class Table(NamedTuple):
    """The expansion, for a query that lost every comparison, at evenly spaced nodes."""

    origin: Array
    spacing: Array
    sums: taylor.Expansion
    covers_references: Array


def build(ref_values: Array, temperature: Array) -> Table:
    """Tabulate references of shape `(k,)`, at nodes close enough for one last Taylor step."""
    # A power of two for the spacing, and a multiple of it for the origin, make every node exact.
    widest = 1.8 * taylor.longest_step(temperature) * temperature
    spacing = jnp.ldexp(jnp.ones_like(widest), jnp.frexp(widest)[1] - 1)
    low, high = ref_values.min(), ref_values.max()
    origin = (jnp.round((low + high) / (2 * spacing)) - NODES // 2) * spacing
    nodes = origin + spacing * jnp.arange(NODES, dtype=spacing.dtype)
    half_gaps = (nodes[:, None] - ref_values[None, :]) / (2 * temperature)
    terms = taylor.terms(half_gaps, jnp.zeros_like(half_gaps), jnp.ones_like(half_gaps))
    sums = taylor.Expansion(*(term.sum(axis=-1) for term in terms))
    return Table(origin, spacing, sums, high - low < 0.8 * NODES * spacing)


def attempt(
    table: Table, prior: Gaussian, temperature: Array, outcomes: Array
) -> tuple[Array, Array, Array]:
    """Modes, stds (NaN where the mode is not certain), and which queries the table applies to."""

    def wins_or_nan(_: None, column: Array) -> tuple[Array]:
        outcome = column.astype(temperature.dtype)
        return (jnp.where((outcome >= 0) & (outcome <= 1), outcome, jnp.nan),)

    (wins,) = fusion.sums(wins_or_nan, None, outcomes)
    pull = 2 * temperature / jnp.square(prior.std)

    def look_up(column: Array, node: Array) -> Array:
        return column.at[node].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def position(node: Array) -> Array:
        return table.origin + table.spacing * node.astype(wins.dtype)

    # Bisect on the slope midway between neighbours, to end at the node nearest the mode.
    midway = (table.sums.surplus + jnp.roll(table.sums.surplus, 1)) / 2

    def halve(level: Array, node: Array) -> Array:
        probe = node + (NODES // 2 >> level).astype(node.dtype)
        offset = prior.mean - position(probe) + table.spacing / 2
        return jnp.where(look_up(midway, probe) + 2 * wins + pull * offset > 0, probe, node)

    first = jnp.zeros_like(wins + pull + table.origin, jnp.int32)
    node = lax.fori_loop(0, _LEVELS, halve, first)
    sums = taylor.Expansion(*(look_up(column, node) for column in table.sums))
    sums = sums._replace(surplus=sums.surplus + 2 * wins)
    total = jnp.full_like(wins, outcomes.shape[-1])
    value, std = taylor.step(position(node), sums, total, prior, temperature)
    return value, std, table.covers_references & ~jnp.isnan(wins)

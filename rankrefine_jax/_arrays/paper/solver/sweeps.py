"""A closed-form start and a fixed number of Taylor steps, which settle most ordinary queries."""

import math

import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._arrays.inputs import Comparisons
from rankrefine_jax._arrays.paper.density import Gaussian
from rankrefine_jax._arrays.paper.solver import fusion, taylor

# By the size of a float. Fixed, so that how a query is solved never depends on its neighbours.
SWEEPS = {4: 2, 8: 3}


def attempt(prior: Gaussian, temperature: Array, comparisons: Comparisons) -> tuple[Array, ...]:
    """Modes, stds and counts for a block. The std is NaN where the mode is not certain."""

    def sweep(_: Array, state: Array) -> Array:
        def terms(query: tuple[Array, Array], column: Comparisons) -> tuple[Array, ...]:
            point, half_rate = query
            ref_value, outcome, weight = _asked(column, point)
            return *taylor.terms((point - ref_value) * half_rate, outcome, weight), weight

        # Or XLA would move the masking out of the loop, and store every masked column.
        state, columns = lax.optimization_barrier((state, comparisons))
        *sums, total = fusion.sums(terms, (state.real, 0.5 / temperature), columns)
        expansion = taylor.Expansion(*sums)
        return fusion.pack(*taylor.step(state.real, expansion, total, prior, temperature))

    first = _start(prior, temperature, comparisons)
    last = lax.fori_loop(0, SWEEPS[temperature.dtype.itemsize], sweep, first)
    # Taking `first.imag` directly would let XLA undo the packing, and count in a pass of its own.
    count = jnp.where(jnp.isnan(last.imag), 0, first).imag
    return last.real, last.imag, count.astype(jnp.int32)


def _start(prior: Gaussian, temperature: Array, comparisons: Comparisons) -> Array:
    """A first guess, NaN if a comparison is invalid, packed with the count of comparisons.

    Together the references act much like one wide sigmoid, which can be inverted. Its estimate is
    then averaged with the prediction, each by its precision.
    """

    def terms(mean: Array, column: Comparisons) -> tuple[Array, ...]:
        ref_value, outcome, weight = _asked(column, mean)
        wins = jnp.where((outcome >= 0) & (outcome <= 1) & (weight >= 0), weight * outcome, jnp.nan)
        offset = ref_value - mean
        used = (weight > 0).astype(mean.dtype)
        return used, weight, wins, weight * offset, weight * offset * offset

    count, total, wins, first, second = fusion.sums(terms, prior.mean, comparisons)
    wins, losses = wins + 0.25, total - wins + 0.25  # Finite even for a query that won them all.
    # The square of the sigmoid's width times `total`. Every root and quotient below is used once.
    spread = jnp.square(temperature * total) + math.pi / 8 * jnp.abs(second * total - first * first)
    estimate = first + jnp.sqrt(spread) * jnp.log(wins / losses)
    doubt = jnp.sqrt(spread * jnp.square(temperature)) / (jnp.square(prior.std) * wins * losses)
    guess = prior.mean + estimate / (total * (1 + doubt))
    return fusion.pack(guess, count)


def _asked(column: Comparisons, like: Array) -> tuple[Array, Array, Array]:
    """Mask only what was not asked: any other oddity spoils the sums, and so goes to `newton`."""
    outcome = column.outcomes.astype(like.dtype)
    weight = 1 if column.weights is None else column.weights.astype(like.dtype)
    asked = ~jnp.isnan(outcome)
    return (
        jnp.where(asked, column.ref_values.astype(like.dtype), 0),
        jnp.where(asked, outcome, 0),
        jnp.where(asked, weight, jnp.zeros_like(outcome)),
    )

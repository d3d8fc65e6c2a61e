"""A distribution held as the masses of even cells."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def blurred(masses: Array, variances: Array, shares: Array) -> Array:
    """Add a mixture of normal noises, whose variances are in squared cells. The ends reflect.

    Diffusion on the grid stays positive and has the right variance even when that is far below a
    cell, which a sampled normal density does not.
    """
    frequencies = np.pi * np.arange(len(masses)) / len(masses)
    basis = np.cos(np.outer(np.arange(len(masses)) + 0.5, frequencies))
    cosines = jnp.asarray(basis / np.linalg.norm(basis, axis=0), masses.dtype)
    decay = jnp.asarray(1 - np.cos(frequencies), masses.dtype)
    kept = sum(share * jnp.exp(-var * decay) for share, var in zip(shares, variances, strict=True))
    waves = jnp.matmul(masses, cosines, precision="highest") * kept
    return jnp.maximum(jnp.matmul(waves, cosines.T, precision="highest"), 0)


def cdf(masses: Array) -> Array:
    """At the cells' edges: from exactly 0 to exactly 1, and never falling, however sums round."""
    below = running(jnp.add, masses)
    return jnp.pad(jnp.where(below >= below[-1], 1, below / below[-1]), (1, 0))


def running(operation: Callable[[Array, Array], Array], terms: Array) -> Array:
    """A cumulative sum or maximum, strictly in order.

    Under `vmap` each step is one vector operation, several times faster on a CPU than `cumsum`.
    """
    _, rest = lax.scan(lambda total, term: (operation(total, term),) * 2, terms[0], terms[1:])
    return jnp.concatenate([terms[:1], rest])

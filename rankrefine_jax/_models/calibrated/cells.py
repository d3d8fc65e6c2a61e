"""A distribution that is even within each of its cells: its summaries, and how coarse it is."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

CELLS = 448
TOLERANCE = 0.01  # in posterior standard deviations,
PROBABILITY_TOLERANCE = 1e-3  # or in probability, where the density is too low to fix a quantile
_RUN = 16


class Integral(NamedTuple):
    """The distribution function at the cells' edges, and the moments of the label."""

    scores: Array
    labels: Array
    below: Array
    mean: Array
    std: Array
    error: Array  # an estimate, as a multiple of the tolerance


def summed(
    scores: Array, labels: Array, masses: Array, doubtful: Array, caution: Array | None = None
) -> Integral:
    """From the cells' masses, in any unit, and the part of each that may be wrong.

    Cells that were not drawn for this query need `caution`, a factor on each pair's error.
    """
    below = _non_decreasing(running_total(masses))
    per_total = 1 / below[-1]
    masses, widths = masses * per_total, jnp.diff(labels)
    # About a label of the bulk, and in its unit, so that no digit is lost and no square overflows.
    centres = labels[:-1] + widths / 2
    anchor = lax.stop_gradient(jnp.sum(masses * centres))
    unit = lax.stop_gradient(jnp.maximum(labels[-1] - labels[0], 1e-30))
    centres = (centres - anchor) * (1 / unit)
    offset = jnp.sum(masses * centres)
    squares = jnp.square(centres - offset)
    variance = jnp.sum(masses * squares)
    mean = anchor + unit * offset
    std = jnp.where(variance > 0, unit * jnp.sqrt(variance + 1e-36), 0)

    # Standing for a cell by its centre is out by its own variance or less. Far cells can decide it.
    resolved = variance + jnp.square(100 * jnp.finfo(mean.dtype).eps * mean / unit) + 1e-36
    of_widths = masses * jnp.square(widths * (1 / unit)) / 6
    of_doubt = doubtful * per_total * (resolved + squares)
    error = jnp.sum(of_widths + of_doubt) / (2 * TOLERANCE * resolved)
    error = jnp.maximum(error, _quantile_error(labels, masses, std, caution))
    below = jnp.where(below >= below[-1], 1, below * per_total)
    return Integral(scores, labels, below, mean, std, lax.stop_gradient(error))


def running_total(masses: Array) -> Array:
    """0 and the cumulative sums. As products with triangles they take a fifth of the time."""
    runs = masses.reshape(-1, _RUN)
    within, across = (
        np.triu(np.ones((n, n), masses.dtype), k) for n, k in ((_RUN, 0), (len(runs), 1))
    )
    runs = jnp.matmul(runs, within, precision="highest")
    before = jnp.matmul(runs[:, -1], across, precision="highest")
    return jnp.pad((runs + before[:, None]).reshape(-1), (1, 0))


def _non_decreasing(totals: Array) -> Array:
    """The running maximum, with the derivatives of `totals`.

    A matrix product sums each entry in an order of its own, so rounding can make a total fall.
    """
    fixed = lax.stop_gradient(totals)
    return lax.cummax(fixed) + (totals - fixed)


def _quantile_error(labels: Array, masses: Array, std: Array, caution: Array | None) -> Array:
    """How far the middle edge of each two cells is from a straight line, over four.

    Merging the two would make that error, and the rule's error goes with the square of the width.
    """
    (m0, m1), (w0, w1) = ((x[::2], x[1::2]) for x in (masses, jnp.diff(labels)))
    bend = jnp.abs(m0 * w1 - m1 * w0) / 4
    if caution is not None:
        # Where one of the two holds nearly all the mass, it may be far from even within.
        bend *= caution * (1 + 2 * jnp.square(4 * bend / jnp.maximum(m0 * w1 + m1 * w0, 1e-30)))
    in_labels = jnp.maximum(TOLERANCE * std, jnp.finfo(std.dtype).eps * jnp.abs(labels[1::2]))
    allowed = jnp.maximum((m0 + m1) * in_labels, (w0 + w1) * PROBABILITY_TOLERANCE)
    return jnp.max(bend / jnp.where(allowed > 0, allowed, 1))

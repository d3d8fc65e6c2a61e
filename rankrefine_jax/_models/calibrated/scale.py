"""The map between labels and scores, the scale on which the references are standard normal."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._numerics import fusion

KNOTS = np.linspace(-4.0, 4.0, 129)
SPACING = float(KNOTS[1] - KNOTS[0])


class Scale(NamedTuple):
    """Three functions of the score, tabulated at `KNOTS` and continued in straight lines."""

    label: Array  # flat wherever references are tied, which makes the tie a point mass
    latent: Array  # the label before grading or an assay's limit flattened it
    position: Array  # where the judge sees the label: the score, or the middle of its tie

    def locate(self, values: Array) -> Array:
        """The positions of these labels."""
        passed = fusion.count(self.label.reshape((1,) * values.ndim + (-1,)) <= values[..., None])
        below = jnp.clip(passed - 1, 0, len(KNOTS) - 2)
        (start, end), (first, last) = (
            fusion.neighbours(table, below) for table in (self.label, self.position)
        )
        share = jnp.where(end > start, (values - start) / jnp.where(end > start, end - start, 1), 0)
        return first + share * (last - first)


def interpolate(table: Array, index: Array) -> Array:
    """`table` at a fractional index. It is exact on a flat, and linear past either end."""
    below = jnp.clip(jnp.floor(index), 0, max(len(table) - 2, 0))
    start, end = fusion.neighbours(table, below.astype(jnp.int32))
    return start + (index - below) * (end - start)


def at_score(table: Array, score: Array) -> Array:
    """One of a scale's tables, at any score."""
    return interpolate(table, (score - float(KNOTS[0])) * (1 / SPACING))

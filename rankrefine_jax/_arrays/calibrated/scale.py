"""The map between labels and scores, the scale on which the references are standard normal."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

KNOTS = np.linspace(-4.0, 4.0, 129)
SPACING = float(KNOTS[1] - KNOTS[0])


class Scale(NamedTuple):
    """Three functions of the score, tabulated at `KNOTS` and continued in straight lines."""

    label: Array  # flat wherever references are tied, which makes the tie a point mass
    latent: Array  # the label before grading or an assay's limit flattened it
    position: Array  # where the judge sees the label: the score, or the middle of its tie

    def locate(self, values: Array) -> Array:
        """The positions of these labels."""
        below = jnp.searchsorted(self.label, values, side="right", method="compare_all") - 1
        below = jnp.clip(below, 0, len(KNOTS) - 2)
        start, rise = self.label[below], jnp.diff(self.label)[below]
        share = jnp.where(rise > 0, (values - start) / jnp.where(rise > 0, rise, 1), 0)
        return self.position[below] + share * jnp.diff(self.position)[below]


def interpolate(table: Array, index: Array) -> Array:
    """`table` at a fractional index. It is exact on a flat, and linear past either end."""
    below = jnp.clip(jnp.floor(index), 0, max(len(table) - 2, 0))
    whole = below.astype(jnp.int32)
    start = table.at[whole].get(mode="clip")
    return start + (index - below) * (table.at[whole + 1].get(mode="clip") - start)


def at_score(table: Array, score: Array) -> Array:
    """One of a scale's tables, at any score."""
    return interpolate(table, (score - float(KNOTS[0])) / SPACING)

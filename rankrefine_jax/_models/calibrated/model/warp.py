"""The increasing map `T` from labels to the scale on which an item's error has unit variance."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated.model.priors import BENDS, Parameters

KNOTS = 17
_COSINES = np.cos(np.pi * np.outer(np.arange(0.5, KNOTS - 1) / (KNOTS - 1), range(1, BENDS + 1)))
_OUTWARDS = np.tri(KNOTS, KNOTS - 1, -1) - (np.arange(KNOTS - 1) < KNOTS // 2)


class Scale(NamedTuple):
    """What the references show of the labels, before any fit."""

    knots: Array  # quantiles of their distinct values
    unit: Array  # a first guess at the regressor's error
    resolution: Array  # a label stands for an interval this wide; 0 if it is exact
    is_graded: Array  # whether all labels are multiples of the resolution from the first knot
    low: Array  # a label at a bound stands for everything beyond it
    high: Array
    floor: Array  # labels approach this from above and never reach it; infinite if there is none

    def observed(self, labels: Array) -> Array:
        """Continuous labels as a measurement would report them."""
        step = jnp.where(self.is_graded, self.resolution, 1)
        graded = self.knots[0] + step * jnp.round((labels - self.knots[0]) / step)
        return jnp.clip(jnp.where(self.is_graded, graded, labels), self.low, self.high)


class Warp(NamedTuple):
    """Straight between the knots and beyond them, and 0 at the middle one."""

    scale: Scale
    slopes: Array  # below the first knot, between each two, and above the last
    heights: Array  # at the knots

    @classmethod
    def of(cls, scale: Scale, parameters: Parameters) -> "Warp":
        bends = parameters["bends"]
        inner = jnp.sum(jnp.asarray(_COSINES, bends.dtype) * bends[None], axis=1)
        # Positive labels may follow a power, down to the logarithm at 1, as in Box and Cox.
        has_floor = jnp.isfinite(scale.floor)
        logs = jnp.log(jnp.where(has_floor, scale.knots - scale.floor, 1))
        inner -= parameters["power"] * ((logs[1:] + logs[:-1]) / 2 - logs[KNOTS // 2])
        # References that crowd at one end say nothing of how close the labels beyond them lie.
        tails = jnp.stack(
            [jnp.where(has_floor, inner[0], jnp.minimum(inner[0], 0)), jnp.minimum(inner[-1], 0)]
        )
        shape = jnp.concatenate([tails[:1], inner, tails[1:]])
        slopes = jnp.exp(shape - parameters["log_error"]) / scale.unit
        return cls(scale, slopes, _heights(scale.knots, slopes))

    def __call__(self, labels: Array) -> Array:
        first, room = self._above_floor()
        share = jnp.maximum(1 + (labels - first) / room, 1e-6)
        labels = jnp.where(self._is_near_floor(labels), first + room * jnp.log(share), labels)
        return _broken_line(labels, self.scale.knots, self.heights, self.slopes)

    def inverse(self, latent: Array) -> Array:
        labels = _broken_line(latent, self.heights, self.scale.knots, 1 / self.slopes)
        first, room = self._above_floor()
        near = first - room + room * jnp.exp(jnp.minimum(labels - first, 0) / room)
        return jnp.where(self._is_near_floor(labels), near, labels)

    def log_slope(self, references: Array) -> Array:
        """At labels that lie between the outer knots."""
        passed = jnp.searchsorted(self.scale.knots[1:-1], references, method="compare_all")
        return jnp.log(self.slopes)[passed + 1]

    def _above_floor(self) -> tuple[Array, Array]:
        first, floor = self.scale.knots[0], self.scale.floor
        return first, jnp.where(jnp.isfinite(floor), first - floor, 1)

    def _is_near_floor(self, labels: Array) -> Array:
        """Between the floor and the first knot, the warp is a logarithm."""
        return jnp.isfinite(self.scale.floor) & (labels < self.scale.knots[0])


def _heights(knots: Array, slopes: Array) -> Array:
    """Summed from the middle knot outwards, so that one wild knot costs no digits elsewhere."""
    rises = jnp.diff(knots) * slopes[1:-1]
    return jnp.sum(jnp.asarray(_OUTWARDS, rises.dtype) * rises[None], axis=1)


def _broken_line(at: Array, across: Array, up: Array, slopes: Array) -> Array:
    piece = jnp.searchsorted(across, at, side="right", method="compare_all")
    # From the piece's end that is nearer the middle.
    inner = np.arange(KNOTS + 1) - (np.arange(KNOTS + 1) > KNOTS // 2)
    x, y, slope = jnp.moveaxis(jnp.stack([across[inner], up[inner], slopes], 1)[piece], -1, 0)
    return y + slope * (at - x)

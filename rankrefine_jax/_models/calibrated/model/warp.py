"""The increasing map `T` from labels to the scale on which an item's error has unit variance."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated.model.priors import COSINES, Parameters

KNOTS = 17
_BASIS = np.cos(np.pi * np.outer(np.arange(0.5, KNOTS - 1) / (KNOTS - 1), range(1, COSINES + 1)))
_OUTWARDS = np.tri(KNOTS, KNOTS - 1, -1) - (np.arange(KNOTS - 1) < KNOTS // 2)


class Scale(NamedTuple):
    """What the references show of the labels, before any fit."""

    knots: Array  # quantiles of their distinct values
    unit: Array  # a first guess at the regressor's error
    resolution: Array  # a label stands for an interval this wide; 0 if it is exact
    grade: Array  # a label from which all others are whole resolutions apart, or else infinite
    low: Array  # a label at a bound stands for everything beyond it
    high: Array
    floor: Array  # labels approach this from above and never reach it; infinite if there is none

    @property
    def middle(self) -> Array:
        return self.knots[KNOTS // 2]

    @property
    def outer(self) -> tuple[Array, Array]:
        """The labels beyond which a reference is among the outermost."""
        return self.knots[1], self.knots[-2]

    @property
    def is_graded(self) -> Array:
        return jnp.isfinite(self.grade)

    def in_units(self, origin: float, unit: float) -> "Scale":
        """For `origin + unit * y` in place of each label."""
        moved = Scale(*(origin + unit * x for x in self))
        return moved._replace(unit=unit * self.unit, resolution=unit * self.resolution)

    def logarithm(self, labels: Array) -> Array:
        """Of the height above the floor, over the middle label's. It is 0 if there is no floor."""
        has_floor = jnp.isfinite(self.floor)
        floor = jnp.where(has_floor, self.floor, self.middle - 1)
        ratio = jnp.maximum((labels - floor) / (self.middle - floor), 1e-30)
        return jnp.log(jnp.where(has_floor, ratio, 1))

    def observed(self, labels: Array) -> Array:
        """Continuous labels as a measurement would report them."""
        grade, step = (jnp.where(self.is_graded, x, 1) for x in (self.grade, self.resolution))
        graded = grade + step * jnp.round((labels - grade) / step)
        return jnp.clip(jnp.where(self.is_graded, graded, labels), self.low, self.high)


class Warp(NamedTuple):
    """Straight between the knots and beyond them, and 0 at the middle one."""

    scale: Scale
    slopes: Array  # below the first knot, between each two, and above the last
    heights: Array  # at the knots

    @classmethod
    def of(cls, scale: Scale, p: Parameters) -> "Warp":
        logs = scale.logarithm(scale.knots)
        inner = jnp.sum(jnp.asarray(_BASIS, logs.dtype) * p["warp_cosines"][None], axis=1)
        # Positive labels may follow a power, down to the logarithm at 1, as in Box and Cox.
        inner -= p["warp_power"] * (logs[1:] + logs[:-1]) / 2
        # References that crowd at one end say nothing of how close the labels beyond them lie.
        below = jnp.where(jnp.isfinite(scale.floor), inner[:1], jnp.minimum(inner[:1], 0))
        shape = jnp.concatenate([below, inner, jnp.minimum(inner[-1:], 0)])
        slopes = jnp.exp(shape - p["log_error"]) / scale.unit
        # Summed from the middle knot outwards, so that one wild knot costs no digits elsewhere.
        rises = jnp.diff(scale.knots) * slopes[1:-1]
        return cls(
            scale, slopes, jnp.sum(jnp.asarray(_OUTWARDS, rises.dtype) * rises[None], axis=1)
        )

    def __call__(self, labels: Array) -> Array:
        first, room = self._above_floor()
        near = first + room * jnp.log(self._share_of_room(labels))
        labels = jnp.where(self._is_near_floor(labels), near, labels)
        return _broken_line(labels, self.scale.knots, self.heights, self.slopes)

    def inverse(self, latent: Array) -> Array:
        labels = _broken_line(latent, self.heights, self.scale.knots, 1 / self.slopes)
        first, room = self._above_floor()
        near = first - room + room * jnp.exp(jnp.minimum(labels - first, 0) / room)
        return jnp.where(self._is_near_floor(labels), near, labels)

    def log_slope(self, labels: Array) -> Array:
        piece = jnp.searchsorted(self.scale.knots, labels, side="right", method="compare_all")
        share = jnp.where(self._is_near_floor(labels), self._share_of_room(labels), 1)
        return jnp.log(self.slopes)[piece] - jnp.log(share)

    def _above_floor(self) -> tuple[Array, Array]:
        first, floor = self.scale.knots[0], self.scale.floor
        return first, jnp.where(jnp.isfinite(floor), first - floor, 1)

    def _share_of_room(self, labels: Array) -> Array:
        first, room = self._above_floor()
        return jnp.maximum(1 + (labels - first) / room, 1e-6)

    def _is_near_floor(self, labels: Array) -> Array:
        """Between the floor and the first knot, the warp is a logarithm."""
        return jnp.isfinite(self.scale.floor) & (labels < self.scale.knots[0])


def _broken_line(at: Array, across: Array, up: Array, slopes: Array) -> Array:
    piece = jnp.searchsorted(across, at, side="right", method="compare_all")
    # From the piece's end that is nearer the middle.
    inner = np.arange(KNOTS + 1) - (np.arange(KNOTS + 1) > KNOTS // 2)
    x, y, slope = jnp.moveaxis(jnp.stack([across[inner], up[inner], slopes], 1)[piece], -1, 0)
    return y + slope * (at - x)

"""An item's whole posterior: the paper's one-dimensional problem, against soft references.

The answers' likelihood is taken on a grid of the item's perception. The mass then moves to a grid
of its value, where the noise is added by a cosine transform.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated.inference.propagation import Joint
from rankrefine_jax._models.calibrated.model.items import Noise
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics import cells
from rankrefine_jax._numerics.normal import Normal

CELLS = 192
_EDGES = np.linspace(-1, 1, CELLS + 1)
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2


class Window(NamedTuple):
    """Even cells of an item's perception."""

    centre: Array
    half: Array

    @classmethod
    def around(cls, belief: Normal, prior: Normal) -> "Window":
        """Wide enough for the long tails that lapses leave, which a normal belief misses."""
        return cls(belief.mean, jnp.minimum(18 * jnp.sqrt(belief.var), 5.5 * jnp.sqrt(prior.var)))

    @property
    def nodes(self) -> Array:
        unit = jnp.asarray(_MIDDLES, self.half.dtype).reshape((1,) * self.half.ndim + (-1,))
        return self.centre[..., None] + self.half[..., None] * unit


def perception_masses(prior: Normal, window: Window, log_likelihood: Array) -> Array:
    """One item's posterior in each cell."""
    return jax.nn.softmax(log_likelihood - (window.nodes - prior.mean) ** 2 / (2 * prior.var))


def given_perception(prior: Joint, noise: Noise) -> tuple[Array, Array]:
    """The slope of the value on the perception, and the variances of what is left."""
    slope = prior.covariance / prior.perception.var
    return slope, jnp.maximum(prior.signal.var - slope * prior.covariance, 0) + noise.variances


def value_cdf(prior: Joint, noise: Noise, window: Window, masses: Array) -> tuple[Array, Array]:
    """Even edges of one item's signal plus noise, and the probability below each."""
    slope, variances = given_perception(prior, noise)
    edges, middles = (jnp.asarray(x, masses.dtype) for x in (_EDGES, _MIDDLES))
    at = jnp.sum(masses * middles)
    centre = prior.signal.mean + slope * (window.centre + window.half * at - prior.perception.mean)
    reach = slope * window.half
    half = jnp.sqrt(reach**2 + 4.5**2 * variances[1])

    # Each cell's mass is shared between the two nearest new cells, which keeps its mean.
    place = jnp.clip((reach * (middles - at) / half + 1) * (CELLS / 2) - 0.5, 0, CELLS - 1.001)
    below = place.astype(jnp.int32)
    share = place - below.astype(place.dtype)
    moved = (
        jnp.zeros_like(masses).at[below].add(masses * (1 - share)).at[below + 1].add(masses * share)
    )
    # That sharing and the cells' own width have added a variance of a quarter of a cell's square.
    left = jnp.maximum(variances / (2 * half / CELLS) ** 2 - 0.25, 0)
    return centre + half * edges, cells.cdf(cells.blurred(moved, left, noise.shares))


def in_labels(warp: Warp, latent: Array, cdf: Array) -> tuple[Array, Array]:
    """The edges as labels. A grade or a bound becomes a step of the distribution function."""
    scale = warp.scale
    smooth = warp.inverse(latent)
    labels = lax.cummax(scale.observed(smooth))
    # Where the label changes between two edges of a step, both take the probability at the change.
    change = jnp.where(scale.is_graded, (labels[1:] + labels[:-1]) / 2, labels[:-1])
    change = jnp.where(~scale.is_graded & (labels[1:] >= scale.high), labels[1:], change)
    share = (change - smooth[:-1]) / jnp.maximum(jnp.diff(smooth), 1e-30)
    at_change = cdf[:-1] + jnp.clip(share, 0, 1) * jnp.diff(cdf)
    is_step, changes = labels != smooth, labels[1:] > labels[:-1]
    stepped = jnp.where(is_step[1:] & changes, at_change, cdf[1:])
    stepped = jnp.where(is_step[1:-1] & changes[1:], at_change[1:], stepped[:-1])
    return labels, lax.cummax(jnp.concatenate([cdf[:1], stepped, cdf[-1:]]))

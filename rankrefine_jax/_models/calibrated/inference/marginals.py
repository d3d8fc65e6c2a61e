"""An item's whole posterior: the paper's one-dimensional problem, against soft references.

The answers' likelihood is taken on a grid of the item's perception. The mass then moves to a grid
of its value, where the noise is added by a cosine transform.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated.model.items import Joint, Noise
from rankrefine_jax._models.calibrated.model.labels import References
from rankrefine_jax._models.calibrated.model.warp import Scale, Warp
from rankrefine_jax._models.calibrated.result import read
from rankrefine_jax._numerics import cells, fusion
from rankrefine_jax._numerics.normal import Normal

CELLS = 192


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
        return self.middles(CELLS)

    def middles(self, count: int) -> Array:
        """Of so many cells."""
        unit = _middles(count, self.half).reshape((1,) * self.half.ndim + (-1,))
        return self.centre[..., None] + self.half[..., None] * unit


def perception_masses(prior: Normal, window: Window, log_likelihood: Array) -> Array:
    """One item's posterior in each cell."""
    nodes = window.middles(len(log_likelihood))
    log_density = log_likelihood - (nodes - prior.mean) ** 2 / (2 * prior.var)
    return jax.nn.softmax(fusion.inline(log_density))


def value_cdf(prior: Joint, noise: Noise, window: Window, masses: Array) -> tuple[Array, Array]:
    """Even edges of one item's warped value, and the probability below each."""
    count = len(masses)
    middles = _middles(count, masses)
    at = jnp.sum(masses * middles)
    centre, unseen = prior.signal_at(window.centre + window.half * at)
    reach, variances = prior.slope * window.half, unseen + noise.variances
    half = jnp.sqrt(reach**2 + 4.5**2 * variances[1])

    # Each cell's mass is shared between the two nearest new cells, which keeps its mean.
    place = jnp.clip((reach * (middles - at) / half + 1) * (count / 2) - 0.5, 0, count - 1.001)
    below = fusion.stored(place.astype(jnp.int32))
    passed = fusion.stored(masses * (place - below.astype(place.dtype)))
    parts = jax.ops.segment_sum(fusion.pack(masses - passed, passed), below, count)
    moved = parts.real + jnp.pad(parts.imag[:-1], (1, 0))
    # That sharing and the cells' own width have added a variance of a quarter of a cell's square.
    left = jnp.maximum(variances / (2 * half / count) ** 2 - 0.25, 0)
    edges = np.linspace(-1, 1, count + 1, dtype=masses.dtype)
    return centre + half * edges, cells.cdf(cells.blurred(moved, left, noise.shares))


def given_noisy_labels(edges: Array, cdf: Array, labels: References) -> tuple[Array, Array]:
    """Multiply one warped value's distribution by the likelihood of labels that have an error."""
    count, masses = len(edges) - 1, jnp.diff(cdf)
    middles = (edges[1:] + edges[:-1]) / 2
    mean = jnp.sum(masses * middles)
    var = jnp.sum(masses * (middles - mean) ** 2)
    # Labels that are sharper than the cells get new ones, across which the prior hardly varies.
    is_sharp = labels.has_point & (labels.point.var < (2 * (edges[1] - edges[0])) ** 2)
    near = labels.point.mean + jnp.sqrt(labels.point.var) * np.linspace(
        -6, 6, count + 1, dtype=cdf.dtype
    )
    edges = jnp.where(is_sharp, near, edges)
    middles = (edges[1:] + edges[:-1]) / 2
    prior = jnp.where(is_sharp, -((middles - mean) ** 2) / (2 * var), jnp.log(masses + 1e-12))
    likelihood = labels.log_sound(Normal(middles, jnp.zeros_like(middles)))
    return edges, cells.cdf(jax.nn.softmax(prior + likelihood))


def given_exact_label(
    nodes: Array, cdf: Array, value: Array, censored: Array
) -> tuple[Array, Array]:
    """Cut a distribution down to this value, or to one side of this limit. NaN leaves it whole."""
    is_known = jnp.isfinite(value)
    value = jnp.where(is_known, value, 0)
    low = jnp.where(is_known & (censored >= 0), value, -jnp.inf)
    high = jnp.where(is_known & (censored <= 0), value, jnp.inf)
    at_limit = read(value, nodes, cdf)
    start = jnp.where(is_known & (censored > 0), at_limit, 0)
    end = jnp.where(is_known & (censored < 0), at_limit, 1)
    inside = (jnp.clip(cdf, start, end) - start) / jnp.where(end > start, end - start, 1)
    nodes = jnp.where(end > start, jnp.clip(nodes, low, high), value)
    return nodes, jnp.where(cdf >= end, 1, jnp.minimum(inside, 1)).at[0].set(0)


def in_labels(warp: Warp, latent: Array, cdf: Array) -> tuple[Array, Array]:
    """The edges as labels. A grade or a bound becomes a step of the distribution function."""
    scale = warp.scale
    smooth = cells.running(jnp.maximum, warp.inverse(latent))  # Rounding may step back at a knot.
    has_steps = scale.is_graded | jnp.isfinite(scale.low) | jnp.isfinite(scale.high)
    return lax.cond(has_steps, partial(_with_steps, scale), lambda *same: same, smooth, cdf)


def _with_steps(scale: Scale, smooth: Array, cdf: Array) -> tuple[Array, Array]:
    labels = scale.observed(smooth)
    # Where the label changes between two edges of a step, both take the probability at the change.
    change = jnp.where(scale.is_graded, (labels[1:] + labels[:-1]) / 2, labels[:-1])
    change = jnp.where(~scale.is_graded & (labels[1:] >= scale.high), labels[1:], change)
    share = (change - smooth[:-1]) / jnp.maximum(jnp.diff(smooth), 1e-30)
    at_change = jnp.minimum(cdf[:-1] + jnp.clip(share, 0, 1) * jnp.diff(cdf), cdf[1:])
    is_step, changes = labels != smooth, labels[1:] > labels[:-1]
    stepped = jnp.where(is_step[1:] & changes, at_change, cdf[1:])
    stepped = jnp.where(is_step[1:-1] & changes[1:], at_change[1:], stepped[:-1])
    return labels, jnp.concatenate([cdf[:1], stepped, cdf[-1:]])


def _middles(count: int, like: Array) -> Array:
    """Of even cells from -1 to 1."""
    return jnp.asarray(np.arange(1 - count, count, 2) / count, like.dtype)

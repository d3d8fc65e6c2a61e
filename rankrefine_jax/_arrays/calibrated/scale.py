"""The map between labels and scores, the scale on which the references are standard normal."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

KNOTS = np.linspace(-4.0, 4.0, 129)
SPACING = float(KNOTS[1] - KNOTS[0])

_NEAR_TAIL = 0.5  # in scores: how far past the last reference its own spacing is kept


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


class Ranks(NamedTuple):
    """Values in order. NaN stands for padding, which sorts last and repeats the largest value."""

    ordered: Array
    count: Array

    @classmethod
    def of(cls, values: Array) -> "Ranks":
        ordered = jnp.sort(values)
        count = jnp.sum(~jnp.isnan(values), dtype=values.dtype)
        return cls(jnp.where(jnp.isnan(ordered), jnp.nanmax(values), ordered), count)

    def span(self, values: Array) -> tuple[Array, Array]:
        """The first and the last rank, from 0, that each of these values holds."""
        first, after = (
            jnp.searchsorted(self.ordered, values, side=side).astype(values.dtype)
            for side in ("left", "right")
        )
        return first, jnp.minimum(after, self.count) - 1

    def value(self, rank: Array) -> Array:
        return interpolate(self.ordered, jnp.clip(rank, 0, self.count - 1))

    def score(self, rank: Array) -> Array:
        """Each gap between two values, and each tail, gets the same probability."""
        return ndtri((rank + 1) / (self.count + 1))

    def quantile(self, score: Array) -> Array:
        return self.value(ndtr(score) * (self.count + 1) - 1)


def interpolate(table: Array, index: Array) -> Array:
    """`table` at a fractional index. It is exact on a flat, and linear past either end."""
    below = jnp.clip(jnp.floor(index), 0, max(len(table) - 2, 0))
    whole = below.astype(jnp.int32)
    start = table.at[whole].get(mode="clip")
    return start + (index - below) * (table.at[whole + 1].get(mode="clip") - start)


def at_score(table: Array, score: Array) -> Array:
    """One of a scale's tables, at any score."""
    return interpolate(table, (score - float(KNOTS[0])) / SPACING)


def fit_scale(ranks: Ranks, spread: Array) -> Scale:
    """Follow the references' quantiles, and continue them past both ends.

    A tail starts at the spacing of the outermost references, since labels often have a bound just
    beyond them, and then widens to `spread`, which queries from another pool need.
    """
    knots = jnp.asarray(KNOTS, spread.dtype)
    sign = jnp.array([[-1], [1]], spread.dtype)
    last = ranks.score(ranks.count - 1)
    near = jnp.abs(ranks.quantile(sign * last) - ranks.quantile(sign * (last - 1)))
    near = jnp.where(ranks.count < 8, jnp.maximum(near, spread), near)
    beyond = jnp.maximum(sign * knots[None] - last, 0)
    tails = near * beyond + jnp.maximum(spread - near, 0) * jnp.maximum(beyond - _NEAR_TAIL, 0)
    is_limit = _piles_at_ends(ranks)[:, None]
    label = ranks.quantile(knots) + jnp.sum(jnp.where(is_limit, 0, sign * tails), axis=0)

    tied = label[:, None] == label[None, :]
    first = jnp.min(jnp.where(tied, knots[None], jnp.inf), axis=1)
    final = jnp.max(jnp.where(tied, knots[None], -jnp.inf), axis=1)
    position = jnp.where(first == final, knots, ndtri((ndtr(first) + ndtr(final)) / 2))

    past_pile = knots - jnp.clip(knots, position[0], position[-1])
    return Scale(label, jnp.interp(knots, position, label) + 3 * spread * past_pile, position)


def _piles_at_ends(ranks: Ranks) -> Array:
    """Whether the least and the greatest label are limits: ties that dwarf all the others."""
    first, last = ranks.span(ranks.ordered)
    ties = last - first + 1
    inner = jnp.max(jnp.where((first > 0) & (last < ranks.count - 1), ties, 1))
    ends = jnp.stack([ties[0], ties[-1]])
    enough = jnp.maximum(jnp.maximum(4, 2 * inner), 0.05 * ranks.count)
    return (ends >= enough) & (ends < ranks.count)

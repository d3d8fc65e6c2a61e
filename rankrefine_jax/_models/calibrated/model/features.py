"""The items' features: what their predictions, scores and groups say before any comparison."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr
from jaxtyping import Float, Int

QUANTILES = 33
_WAVES = 6
_UNIQUENESS = 0.3  # the part of a column's variance that it shares with no other
MINOR_GROUPS = 32  # of each grouping after the first, the most that get an effect of their own


class ItemArrays(NamedTuple):
    """NaN marks whatever is unknown, and a negative number an item in no group."""

    values: Float[Array, " items"]
    censored: Float[Array, " items"]  # -1 if the value is at most that, 1 if at least, or else 0
    prediction: Float[Array, " items"]
    std: Float[Array, " items"]
    scores: Float[Array, "items scores"]
    groups: Int[Array, "items groupings"]


class Standards(NamedTuple):
    """How to standardise the prediction, which is column 0, and each score."""

    quantiles: Float[Array, "columns quantiles"]
    normal_scores: Float[Array, "columns quantiles"]
    centre: Float[Array, " columns"]
    per_spread: Float[Array, " columns"]  # 0 for a column that is constant or empty
    loadings: Float[Array, " columns"]  # on the one factor that the columns share most
    typical_std: Array
    measured: Float[Array, "2"]  # the least and the greatest prediction of a reference
    drift: Array  # how far the queries' columns lie from the references', beyond chance
    groups: Int[Array, " slots"]  # of the first grouping, those with references, ascending
    minor_groups: Int[Array, "minor most"]


class Features(NamedTuple):
    prediction: Float[Array, " items"]
    blocks: dict[str, Float[Array, "items _"]]  # each shares one spread of `PRIORS`
    echo: Float[Array, "items _"]  # what the judges may see apart from the value
    minor: Float[Array, "items minor most"]  # membership of the minor groups
    unlisted: Float[Array, "items groupings"]  # 1 in a group with no fitted effect, or in none
    slot: Int[Array, " items"]  # in `Standards.groups`; one past its end if it is unlisted
    doubt: Float[Array, " items"]  # the log of the regressor's std over its typical one
    gaps: dict[str, Float[Array, " items"]]  # the variance that missing scores leave in a block


def features_of(items: ItemArrays, standards: Standards, members: Array) -> Features:
    """`members` numbers the groups from 0 to below the number of items, for their means."""
    dtype = items.values.dtype
    given = jnp.column_stack([items.prediction, items.scores])
    is_given = jnp.isfinite(given)
    given = jnp.where(is_given, given, standards.centre[None])
    # A correction of the regressor is not extrapolated past the predictions that were tested.
    given = given.at[:, 0].set(jnp.clip(given[:, 0], *standards.measured))
    ranked = jax.vmap(jnp.interp, (1, 0, 0), 1)(given, standards.quantiles, standards.normal_scores)
    plain = jnp.clip((given - standards.centre[None]) * standards.per_spread[None], -4, 4)
    straight, skew = (jnp.where(is_given, x, 0) for x in ((plain + ranked) / 2, plain - ranked))

    # One factor stands behind the columns. It is their consensus, and it fills their gaps.
    loadings = jnp.where(is_given, standards.loadings[None], 0)
    unsure = _UNIQUENESS / (jnp.sum(loadings**2, 1, keepdims=True) + _UNIQUENESS)
    consensus = jnp.sum(loadings * straight, 1, keepdims=True) * unsure / _UNIQUENESS
    straight = jnp.where(is_given, straight, consensus * standards.loadings[None])
    consensus = consensus[:, : int(items.scores.shape[1] > 1)]
    echo = jnp.hstack([straight, consensus])
    leading = consensus if consensus.size else straight[:, 1:]

    # A judge may follow the regressor along any curve. Left out, that curve would bend the warp.
    level = jnp.pi * ndtr(ranked[:, :1]) * jnp.arange(1, _WAVES + 1, dtype=dtype)[None]
    waves = jnp.where(is_given[:, :1] & (standards.per_spread[0] > 0), jnp.cos(level), 0) / 2

    counted = is_given.any(axis=1).astype(dtype)
    blocks = {
        "intercept": jnp.column_stack([is_given[:, 0], ~is_given[:, 0]]).astype(dtype),
        "shift": jnp.isnan(items.values)[:, None].astype(dtype),
        "drift": jnp.isnan(items.values)[:, None] * standards.drift,
        "prediction": straight[:, :1],
        "scores": straight[:, 1:],
        "consensus": consensus,
        "curves": jnp.hstack([skew[:, 1:], _bowl(leading)]),
        "group_means": jnp.hstack(
            [echo[:, :0], *(_group_means(echo, counted, column) for column in members.T[:1])]
        ),
    }
    is_missing = (~is_given & (standards.per_spread[None] > 0))[:, 1:]
    lost = jnp.maximum(1 - standards.loadings[None, 1:] ** 2 * (1 - unsure), 0.1)
    at_best = _UNIQUENESS / (jnp.sum(standards.loadings**2) + _UNIQUENESS)
    gaps = {
        "scores": jnp.sum(jnp.where(is_missing, lost, 0), axis=1),
        "consensus": jnp.where(is_missing.any(axis=1), unsure[:, 0] - at_best, 0),
    }

    first = items.groups[:, 0] if items.groups.shape[1] else jnp.full(len(given), -1, jnp.int32)
    slot = jnp.searchsorted(standards.groups, first).astype(jnp.int32)
    is_listed = standards.groups.at[slot].get(mode="clip") == first
    minor = items.groups[:, 1:, None] == standards.minor_groups[None]
    unlisted = ~jnp.column_stack([is_listed, minor.any(axis=2)])[:, : items.groups.shape[1]]

    # A std of 0 is only a hint too, so the ratio is kept off 0.
    has_std = jnp.isfinite(items.std)
    ratio = jnp.where(has_std, items.std, 0) / standards.typical_std
    return Features(
        items.prediction,
        blocks,
        jnp.hstack([echo, waves]),
        minor.astype(dtype),
        unlisted.astype(dtype),
        jnp.where(is_listed, slot, len(standards.groups)),
        jnp.where(has_std, jnp.log((ratio**2 + 0.04) / 1.04) / 2, 0),
        gaps,
    )


def _bowl(columns: Array) -> Array:
    """A square that straightens out, with a mean of 0 on a standard normal. 0 stays 0."""
    return jnp.where(columns != 0, 3 * (jnp.sqrt(columns**2 + 1) - 1.3545), 0)


def _group_means(columns: Array, counted: Array, group: Array) -> Array:
    """A score may mean one thing within a group and another between groups."""
    counted = jnp.where(group >= 0, counted, 0)
    sums, sizes = (
        jax.ops.segment_sum(x, group, len(group))[group]
        for x in (columns * counted[:, None], counted)
    )
    return jnp.where(group[:, None] >= 0, sums / jnp.maximum(sizes, 1)[:, None], 0)

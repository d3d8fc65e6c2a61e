"""The items' predictions, scores, groups and features, standardised. No parameter enters here."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from rankrefine_jax._models.calibrated.model.kernel import Basis
from rankrefine_jax._models.calibrated.model.tables import Items

QUANTILES = 33
LEVELS = np.sin(np.linspace(0, np.pi / 2, QUANTILES)) ** 2  # of those quantiles
_UNIQUENESS = 0.3  # the part of a column's variance that it shares with no other
_REACH = 3.0  # in standard deviations: the most by which a score counts as untested


class Standards(NamedTuple):
    """What the fit's items show of the prediction, which is column 0, and of each score."""

    quantiles: Float[Array, "columns quantiles"]
    normal_scores: Float[Array, "columns quantiles"]
    centre: Float[Array, " columns"]
    per_spread: Float[Array, " columns"]  # 0 for a column that is constant or empty
    loadings: Float[Array, " columns"]  # on the one factor that the columns share most
    tested: Float[Array, "2 columns"]  # the least and the greatest among the references
    typical_std: Array
    unexplained: Array  # the share of the labels' variance that the regressor leaves
    pool_distance: Array  # how far the queries' columns lie from the references', beyond chance
    levels: tuple[Int[Array, " levels"], ...]  # each grouping's measured groups, ascending
    basis: Basis | None = None  # if the items have features


class Covariates(NamedTuple):
    """The prediction is column 0, as in `Standards`."""

    is_given: Bool[Array, "items columns"]
    standard: Float[Array, "items columns"]  # halfway between standardised values and normal scores
    skew: Float[Array, "items columns"]  # the first of those, less the second
    normal_scores: Float[Array, "items columns"]
    is_informative: Bool[Array, "items columns"]  # given, in a column that varies
    missing: Float[Array, "items columns"]  # the variance of what filled a gap
    excess: Float[Array, "items columns"]  # the standardised distance beyond the tested range
    weights: Float[Array, "items columns"]  # of each column in the common factor
    factor: Float[Array, "items 1"]
    factor_missing: Float[Array, "items 1"]  # the variance that gaps add to it
    group_means: Float[Array, "items _"]  # of `standard` and `factor`, in the first grouping
    shift: Float[Array, " items"]  # for a query, the share that is unexplained; 0 for a reference
    pool_distance: Array
    basis: Float[Array, "items rank"]  # see `Basis.columns`
    outside_basis: Float[Array, " items"]
    fellows: Any  # what its fellows add to the basis's mean over an item's group, or None


def covariates_of(
    items: Items, standards: Standards, is_query: Array, members: Array
) -> Covariates:
    """`members` numbers the first grouping's groups from 0, for their means."""
    given = jnp.column_stack([items.prediction, items.scores])
    per_spread = standards.per_spread[None]
    is_given = jnp.isfinite(given)
    given = jnp.where(is_given, given, standards.centre[None])
    tested = jnp.clip(given, *standards.tested[:, None])
    excess = jnp.where(is_given, jnp.tanh((given - tested) * per_spread / _REACH) * _REACH, 0)
    ranked = jax.vmap(jnp.interp, (1, 0, 0), 1)(
        tested, standards.quantiles, standards.normal_scores
    )
    plain = jnp.clip((tested - standards.centre[None]) * per_spread, -4, 4)
    # Past the references a score's effect levels off, and the regressor's correction stops.
    beyond = jnp.tanh(excess).at[:, 0].set(0)
    standard = jnp.where(is_given, (plain + ranked) / 2 + beyond, 0)

    loadings = jnp.where(is_given, standards.loadings[None], 0)
    precision = jnp.sum(loadings**2, 1, keepdims=True) + _UNIQUENESS
    factor = jnp.sum(loadings * standard, 1, keepdims=True) / precision
    factor_var = _UNIQUENESS / precision
    standard = jnp.where(is_given, standard, factor * standards.loadings[None])
    unexplained = jnp.maximum(1 - standards.loadings[None] ** 2 * (1 - factor_var), 0.1)
    both = jnp.hstack([standard, factor])
    means = [group_means(both, is_given.any(axis=1), group) for group in members.T]
    basis, outside = given[:, :0], jnp.ones_like(given[:, 0])
    if standards.basis is not None:
        basis, outside = standards.basis.columns(items.features, len(given))
    return Covariates(
        is_given=is_given,
        standard=standard,
        skew=jnp.where(is_given, plain - ranked, 0),
        normal_scores=ranked,
        is_informative=is_given & (per_spread > 0),
        missing=jnp.where(~is_given & (per_spread > 0), unexplained, 0),
        excess=excess,
        weights=loadings / precision,
        factor=factor,
        factor_missing=factor_var - _UNIQUENESS / (jnp.sum(standards.loadings**2) + _UNIQUENESS),
        group_means=jnp.hstack([both[:, :0], *means]),
        shift=jnp.where(is_query, standards.unexplained, 0),
        pool_distance=standards.pool_distance,
        basis=basis,
        outside_basis=outside,
        fellows=_from_fellows(basis, members[:, 0]) if basis.size and members.size else None,
    )


def relative_log_std(std: Array, typical: Array) -> Array:
    """0 where there is none. A std of 0 is only a hint too, so the ratio is kept off 0."""
    ratio = jnp.where(jnp.isfinite(std), std / typical, 1)
    return jnp.log((ratio**2 + 0.04) / 1.04) / 2


def place_in(listed: Array, ids: Array) -> Array:
    """Each id's place in an ascending list, or the list's length if it is not there."""
    if not len(listed):
        return jnp.zeros_like(ids)
    at = jnp.searchsorted(listed, ids).astype(ids.dtype)
    return jnp.where(listed.at[at].get(mode="clip") == ids, at, len(listed))


def _from_fellows(columns: Array, group: Array) -> Array:
    sizes = jax.ops.segment_sum(jnp.ones_like(columns[:, :1]), group, len(group))[group]
    own = jnp.where(group[:, None] >= 0, columns / jnp.maximum(sizes, 1), 0)
    return group_means(columns, group >= 0, group) - own


def group_means(columns: Array, is_counted: Array, group: Array) -> Array:
    counted = (is_counted & (group >= 0)).astype(columns.dtype)
    sums, sizes = (
        jax.ops.segment_sum(x, group, len(group))[group]
        for x in (columns * counted[:, None], counted)
    )
    return jnp.where(group[:, None] >= 0, sums / jnp.maximum(sizes, 1)[:, None], 0)

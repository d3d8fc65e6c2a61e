"""Integrate the coefficients and the random effects out, given the sites on the items.

With normal sites this is a linear mixed model. Every item gives one observation, its perception's
site. A reference gives a second, independent one: its labels' site, less what the first explains.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from rankrefine_jax._models.calibrated.model.items import Joint, Residual
from rankrefine_jax._models.calibrated.model.labels import References
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.terms import Design
from rankrefine_jax._numerics.normal import Normal, Site, matmul


class Effect(NamedTuple):
    """A normal posterior: `mean + root @ n + sqrt(var) * m`, where all effects share `n`."""

    mean: Float[Array, " size"]
    root: Float[Array, "size rank"]
    var: Float[Array, " size"]

    def scaled(self, spread: Array) -> "Effect":
        spread = jnp.broadcast_to(spread, self.mean.shape)
        return Effect(spread * self.mean, spread[:, None] * self.root, spread**2 * self.var)


class Regression(NamedTuple):
    log_evidence: Array  # of the sites, each scaled to a peak of 1
    coefficients: Effect
    random_effects: tuple[Effect, ...]  # of each grouping
    cavity: Joint  # each item given all the others; only a reference's signal is meaningful


class _Rows(NamedTuple):
    """`target = columns @ unknowns + noise`, with noise of this precision."""

    columns: Array
    target: Array
    precision: Array


def regress(
    p: Parameters,
    design: Design,
    level_counts: list[int],
    residual: Residual,
    references: References,
    on_signals: Site,
    on_perceptions: Site,
) -> Regression:
    """The unknowns are standard normals: the smaller groupings' effects, then the coefficients."""
    spreads, group_spreads = design.spreads(p), jnp.exp(p["log_group_spread"])
    growth = 1 + on_perceptions.precision * residual.in_perception**2
    # These map the unknown coefficients to the columns, which are never scaled item by item.
    to_value, apart = design.by_column(jnp.diag(spreads))
    to_perception = residual.rho * to_value + apart
    perceived = _Rows(
        design.columns,
        on_perceptions.location - residual.rho * residual.offset,
        on_perceptions.precision / growth,
    )

    item, width = references.item, len(spreads)
    gain = (residual.in_signal * residual.in_perception * perceived.precision)[item]
    label_growth = 1 + on_signals.precision * (residual.in_signal**2 / growth)[item]
    largest = int(np.argmax(level_counts)) if level_counts else None
    indicators = [
        group_spreads[g] * jax.nn.one_hot(design.levels[item, g], count, dtype=spreads.dtype)
        for g, count in enumerate(level_counts)
        if g != largest
    ]
    in_value, in_perception = (matmul(design.columns[item], x) for x in (to_value, to_perception))
    labelled = _Rows(
        jnp.hstack([*indicators, in_value - gain[:, None] * in_perception]),
        on_signals.location - residual.offset[item] - gain * perceived.target[item],
        on_signals.precision / label_growth,
    )
    if largest is None:
        slot, slots, spread = jnp.zeros_like(item), 0, jnp.zeros_like(residual.rho)
    else:
        slot, slots, spread = (
            design.levels[item, largest],
            level_counts[largest],
            group_spreads[largest],
        )
    loading = jnp.where(slot < slots, spread, 0)
    log_evidence, unknowns, groups = _mixed_model(
        perceived, to_perception, labelled, loading, slot, slots + 1
    )
    log_evidence -= (jnp.log(growth).sum() + jnp.log(label_growth).sum()) / 2

    # The root is upper triangular, so the coefficients load on its last columns alone.
    of_perception = matmul(design.columns, matmul(to_perception, unknowns.root[-width:, -width:]))
    perception = matmul(design.columns, matmul(to_perception, unknowns.mean[-width:]))
    of_label = matmul(labelled.columns, unknowns.root) + loading[:, None] * groups.root[slot]
    by_item = functools.partial(references.by_item, items=len(growth))
    fitted = matmul(labelled.columns, unknowns.mean) + loading * groups.mean[slot]
    across = by_item(jnp.sum(of_perception[item] * of_label[:, -width:], axis=1))
    label_var = by_item(jnp.sum(of_label**2, axis=1) + loading**2 * groups.var[slot])
    mean, cov = _without_own(
        jnp.stack([perception, by_item(fitted)]),
        jnp.array([[jnp.sum(of_perception**2, axis=1), across], [across, label_var]]),
        jnp.stack([perceived.target, by_item(labelled.target)]),
        jnp.stack([perceived.precision, by_item(labelled.precision)]),
    )
    gain = by_item(gain)
    covariance = cov[0, 1] + gain * cov[0, 0]
    signal = Normal(mean[1] + gain * mean[0], cov[1, 1] + gain * (covariance + cov[0, 1]))
    cavity = residual.joint(signal, Normal(mean[0], cov[0, 0]), covariance)

    ends = np.cumsum([0 if g == largest else count for g, count in enumerate(level_counts)])
    random_effects = tuple(
        _part(groups, 0, count) if g == largest else _part(unknowns, ends[g] - count, ends[g])
        for g, count in enumerate(level_counts)
    )
    return Regression(
        log_evidence,
        _part(unknowns, -width, None).scaled(spreads),
        tuple(effect.scaled(group_spreads[g]) for g, effect in enumerate(random_effects)),
        cavity,
    )


def _mixed_model(
    perceived: _Rows, to_perception: Array, labelled: _Rows, loading: Array, slot: Array, slots: int
) -> tuple[Array, Effect, Effect]:
    """The largest grouping is eliminated first, so that nothing is square in its groups."""

    def by_group(terms: Array) -> Array:
        return jax.ops.segment_sum(terms, slot, slots)

    weight = labelled.precision * loading
    group_var = 1 / (1 + by_group(weight * loading))
    slopes = group_var[:, None] * by_group(weight[:, None] * labelled.columns)
    levels = group_var * by_group(weight * labelled.target)
    within = _Rows(
        jnp.vstack([labelled.columns - loading[:, None] * slopes[slot], slopes]),
        jnp.append(labelled.target - loading * levels[slot], levels),
        jnp.append(labelled.precision, jnp.ones_like(levels)),
    )

    (gram, force), (of_all, force_of_all) = _normal_equations(within), _normal_equations(perceived)
    of_all = matmul(to_perception.T, matmul(of_all, to_perception))
    force_of_all = matmul(force_of_all, to_perception)
    before = len(force) - len(force_of_all)
    gram, force = gram + jnp.pad(of_all, (before, 0)), force + jnp.pad(force_of_all, (before, 0))
    identity = jnp.eye(len(force), dtype=force.dtype)
    # The margin on the diagonal outweighs rounding, where columns repeat each other.
    lower = jnp.linalg.cholesky(gram + identity * (1 + 16 * jnp.finfo(gram.dtype).eps * gram))
    root = solve_triangular(lax.stop_gradient(lower), identity, lower=True).T
    # The misfit is least at the mean, so the mean's own derivative adds nothing.
    mean = lax.stop_gradient(matmul(root, matmul(force, root)))
    misfit = _misfit(within, mean) + jnp.sum(mean**2)
    misfit += _misfit(perceived, matmul(to_perception, mean[before:]))
    volume = jnp.log(group_var).sum() / 2 - jnp.log(jnp.diag(lower)).sum()
    groups = Effect(levels - matmul(slopes, mean), -matmul(slopes, root), group_var)
    return volume - misfit / 2, Effect(mean, root, jnp.zeros_like(mean)), groups


def _normal_equations(rows: _Rows) -> tuple[Array, Array]:
    weighted = lax.optimization_barrier(rows.columns.T * rows.precision[None])
    return matmul(weighted, rows.columns), matmul(weighted, rows.target)


def _misfit(rows: _Rows, unknowns: Array) -> Array:
    return jnp.sum(rows.precision * (rows.target - matmul(rows.columns, unknowns)) ** 2)


def _without_own(mean: Array, cov: Array, target: Array, precision: Array) -> tuple[Array, Array]:
    """The moments of each item's two fitted values without its two observations: a 2 x 2 solve."""
    (a, b), (c, d) = jnp.eye(2, dtype=cov.dtype)[..., None] - cov * precision[None]
    inverse = jnp.array([[d, -b], [-c, a]]) / jnp.maximum(a * d - b * c, 1e-6)[None, None]
    cov = jnp.sum(inverse[:, :, None] * cov[None], axis=1)
    return mean - jnp.sum(cov * (precision * (target - mean))[None], axis=1), cov


def _part(effect: Effect, start: int, end: int | None) -> Effect:
    return Effect(*(x[start:end] for x in effect))

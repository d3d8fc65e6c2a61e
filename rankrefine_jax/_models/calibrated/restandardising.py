"""The `Standards` that a new fit would take from a study, with their derivatives.

A fit takes them in NumPy, where they are constants. But rescaling a score or a feature changes no
new fit, and a gradient can know that only if the standards follow their columns.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated import programs
from rankrefine_jax._models.calibrated.arguments import level_counts
from rankrefine_jax._models.calibrated.arrangement import basis, columns
from rankrefine_jax._models.calibrated.arrangement.labels import values_by_item
from rankrefine_jax._models.calibrated.model.covariates import Standards
from rankrefine_jax._models.calibrated.model.kernel import Basis, summed
from rankrefine_jax._models.calibrated.model.tables import Items, Labels, Tables
from rankrefine_jax._models.calibrated.model.warp import Scale
from rankrefine_jax._numerics.host import on_host


def standards_of(tables: Tables, scale: Scale) -> Standards:
    """What depends only on ranks, such as the normal scores, has no derivative."""
    items, labels, counts = tables.items, tables.labels, level_counts(tables)

    def of_columns(items: Items, labels: Labels, scale: Any) -> Standards:
        is_reference = np.isfinite(values_by_item(labels, len(items.prediction)))
        # Only `unexplained` needs the unit, which is 0 while `on_host` looks for the shapes.
        return columns.standards_of(items, is_reference, scale._replace(unit=1.0), counts)

    dtype, plain = items.prediction.dtype, items._replace(features={})
    held = on_host(of_columns, dtype, plain, labels, scale)
    standards = _following_columns(held, plain, scale.unit)
    if (chosen := programs.basis_of(tables)) is None:
        return standards
    rows = on_host(_padded_rows, dtype, items.features, labels)
    return standards._replace(basis=_following_features(chosen, items.features, *rows))


@jax.jit
def _following_columns(held: Standards, items: Items, unit: Array) -> Standards:
    given = jnp.column_stack([items.prediction, items.scores])
    quantiles = jax.vmap(_as_quantiles, (0, 1))(held.quantiles, given)
    # Gaps and codes lie outside the quantiles.
    is_counted = (given >= held.quantiles[None, :, 0]) & (given <= held.quantiles[None, :, -1])
    counted = jnp.where(is_counted, given, jnp.nan)
    ends = jnp.nanquantile(counted, jnp.array([0.01, 0.99], given.dtype), 0, method="nearest")
    ends = jnp.where(ends[:1] < ends[1:], ends, quantiles.T[np.array([0, -1])])
    inner = jnp.clip(jnp.where(is_counted, given, 0), *ends[:, None])
    inner = jnp.where(is_counted, (inner - held.centre[None]) * held.per_spread[None], 0)
    mean, square = (
        x.sum(axis=0) / jnp.maximum(is_counted.sum(axis=0), 1) for x in (inner, inner**2)
    )
    spread = 1 / jnp.where(held.per_spread > 0, held.per_spread, 1)

    has_std = items.std > 0
    cap = jnp.nanquantile(items.std, 0.9, method="lower")
    capped = jnp.minimum(jnp.where(has_std, items.std, 0), jnp.where(cap > 0, 1.5 * cap, jnp.inf))
    squares = jnp.sum((capped / held.typical_std) ** 2)
    return held._replace(
        quantiles=quantiles,
        centre=held.centre + spread * _change(mean),
        per_spread=held.per_spread * (1 - _change(square) / 2),
        tested=jax.vmap(_as_quantiles, 1, 1)(held.tested, given),
        typical_std=held.typical_std * (1 + _change(squares) / jnp.maximum(2 * squares, 1)),
        unexplained=1 / (1 + jnp.var(quantiles[0, 1:-1] / unit)),
    )


@jax.jit
def _following_features(
    held: Basis, features: dict[str, Array], rows: Array, sample: Array
) -> Basis:
    """The columns keep their span among the landmarks, and stay orthonormal in their kernel."""
    blocks = {
        name: tuple(x.at[at].get(mode="fill", fill_value=np.nan) for at in (rows, sample))
        for name, x in features.items()
    }
    is_used = rows < len(next(iter(features.values())))
    with jax.default_matmul_precision("highest"):
        kernels = basis.kernels_of(blocks, is_used | ~is_used.any())
        matrix, _ = summed(kernels, {name: kernel.landmarks for name, kernel in kernels.items()})
        old = held.projection[: len(rows)]
        projection = old - old @ (old.T @ _change(matrix) @ old) / 2
        mean = jnp.where(is_used[:, None], matrix, 0).sum(axis=0) @ projection
    return Basis(kernels, projection, mean / jnp.maximum(is_used.sum(), 1))


def _padded_rows(features: dict[str, np.ndarray], labels: Labels) -> tuple[np.ndarray, ...]:
    """`chosen_rows` in shapes that depend on no data. The padding indexes no item."""
    items = len(next(iter(features.values())))
    sizes = min(basis.LANDMARKS, items), min(basis.STANDARD_ITEMS, items)
    both = zip(basis.chosen_rows(features, labels), sizes, strict=True)
    return tuple(np.pad(x, (0, size - len(x)), constant_values=items) for x, size in both)


def _as_quantiles(held: Array, column: Array) -> Array:
    """Each of these numbers moves with the two entries of the column that it lies between."""
    ordered = jnp.sort(jnp.where(jnp.isnan(column), jnp.finfo(column.dtype).max / 2, column))
    return held + jnp.interp(held, lax.stop_gradient(ordered), _change(ordered))


def _change(x: Array) -> Array:
    """Zero, with the derivative of `x`."""
    return x - lax.stop_gradient(x)

"""Derivatives of the mode and its std, from the condition that the mode satisfies.

With `q = std / temperature`, and `S` and `C` the comparisons' total gradient and curvature,

    value = mean + std q S(value)        refined std = std / sqrt(1 + q^2 C(value)).

The rule below differentiates these, and is itself differentiable, so every order is exact.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from rankrefine_jax._models.paper import density
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._models.paper.solver import batches, sensitivities
from rankrefine_jax._models.paper.solver.newton import Solution
from rankrefine_jax._numerics import shapes
from rankrefine_jax._numerics.derivatives import sparse_jvp
from rankrefine_jax._numerics.fusion import inline
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import ComparisonArrays


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def solve(query: Query, comparisons: ComparisonArrays, link: Link) -> Solution:
    """`batches.solve`, with derivatives."""
    return batches.solve(query, comparisons, link)


@functools.partial(solve.defjvp, symbolic_zeros=True)
def _solve_jvp(link: Link, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    (query, comparisons), (d_query, d_comparisons) = primals, tangents
    solution = solve(query, comparisons, link)
    solved, dtype = solution.status == 0, solution.value.dtype

    def fold(query: Query) -> tuple[Array, ...]:
        query = jax.tree.map(
            lambda x: jnp.where(solved, jnp.broadcast_to(x.astype(dtype), solved.shape), 1), query
        )
        return *density.fold_prior(query), query.temperature

    (mean, std, temperature), (d_mean, d_std, d_temperature) = sparse_jvp(fold, query, d_query)
    value = jnp.where(solved, solution.value, 1)
    gradient, gradient_stretch, curvature_shift, curvature_stretch, curvature = sensitivities.at(
        solution.value, temperature, comparisons, link
    )

    uncertain = solved & (std > 0)
    safe_std = jnp.where(uncertain, std, 1)
    shrink = inline(jnp.where(uncertain, solution.std, 1) / safe_std)
    share = shrink * shrink  # The regressor's share of the posterior's precision.
    ratio = inline(std / temperature)
    narrowed = shrink * ratio
    d_stretch = inline(-1 / temperature) * d_temperature  # The relative change in every gap.

    # `d_gradient` and `d_curvature` are the changes in `S` and `C`, times `narrowed^2`.
    d_gradient, d_curvature = _through_comparisons(
        value, temperature, narrowed, comparisons, d_comparisons, link
    )
    d_gradient += _scaled(gradient_stretch, narrowed) * d_stretch

    # `q S` is also `(value - mean) / std`. Each form is accurate where the other cancels.
    pull = share * ratio * gradient + inline((1 - share) * (value - mean) / safe_std)
    d_value = share * (d_mean + pull * (2 * d_std + std * d_stretch)) + temperature * d_gradient

    d_curvature += _scaled(curvature_shift, narrowed) / temperature * d_value
    d_curvature += _scaled(curvature_stretch + 2 * curvature, narrowed) * d_stretch
    d_refined_std = shrink * (share * d_std - std / 2 * d_curvature)

    fixed = np.zeros(solved.shape, jax.dtypes.float0)
    changes = (jnp.where(solved, change, 0) for change in (d_value, d_refined_std))
    return solution, Solution(*changes, fixed, fixed, fixed)  # type: ignore[call-arg]


def _through_comparisons(
    value: Array,
    temperature: Array,
    narrowed: Array,
    comparisons: ComparisonArrays,
    d_comparisons: ComparisonArrays,
    link: Link,
) -> tuple[Array, Array]:
    """The scaled changes in `S` and `C` as the references, outcomes and weights change."""
    masked, d_masked = sparse_jvp(
        lambda c: shapes.mask(c, value.dtype)[0], comparisons, d_comparisons
    )

    def terms(name: str, field: Array) -> tuple[Array, Array]:
        changed = masked._replace(**{name: field})
        plateau, remainder, curvature = density.comparison_terms(value, changed, temperature, link)
        return plateau + remainder, curvature

    changes = [jnp.zeros_like(value)] * 2
    for name, field, change in zip(masked._fields, masked, d_masked, strict=True):
        if not isinstance(getattr(d_comparisons, name), SymbolicZero | None):
            _, rates = jax.jvp(functools.partial(terms, name), (field,), (jnp.ones_like(field),))
            for i, rate in enumerate(rates):
                changes[i] += jnp.sum(_scaled(rate, narrowed[..., None]) * change, axis=-1)
    return changes[0], changes[1]


def _scaled(rate: Array, narrowed: Array) -> Array:
    """`rate * narrowed^2`, formed before it meets a tangent.

    Where the comparisons bound a query on one side only, `narrowed` is vast and the rates are
    tiny. Reverse mode would take the square first and overflow, and even a cotangent of 0 then
    gives NaN to whatever the queries share.
    """
    largest = jnp.finfo(rate.dtype).max
    return jnp.clip(narrowed * (narrowed * rate), -largest, largest)

"""Derivatives of the mode and its std, from the condition that the mode satisfies.

With `q = std / temperature`, and `S` and `C` the comparisons' total score and curvature,

    value = mean + std q S(value)        refined std = std / sqrt(1 + q^2 C(value)).

The rule below differentiates these, and is itself differentiable, so every order is exact.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.paper import density
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._models.paper.solver import batches, sensitivities
from rankrefine_jax._models.paper.solver.newton import Solution
from rankrefine_jax._numerics import shapes
from rankrefine_jax._numerics.derivatives import sparse_jvp
from rankrefine_jax._numerics.fusion import inline
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import Comparisons


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def solve(query: Query, comparisons: Comparisons, link: Link) -> Solution:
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

    def totals(comparisons: Comparisons) -> tuple[Array, Array]:
        return density.rank_terms(value, shapes.mask(comparisons, dtype)[0], temperature, link)

    (mean, std, temperature), (d_mean, d_std, d_temperature) = sparse_jvp(fold, query, d_query)
    value = jnp.where(solved, solution.value, 1)
    _, (d_score, d_curvature) = sparse_jvp(totals, comparisons, d_comparisons)
    score, score_stretch, curvature_shift, curvature_stretch, curvature = sensitivities.at(
        solution.value, temperature, comparisons, link
    )

    uncertain = solved & (std > 0)
    safe_std = jnp.where(uncertain, std, 1)
    shrink = inline(jnp.where(uncertain, solution.std, 1) / safe_std)
    share = shrink * shrink  # The regressor's share of the posterior's precision.
    ratio = inline(std / temperature)
    narrowed = shrink * ratio
    d_stretch = inline(-1 / temperature) * d_temperature  # The relative change in every gap.

    # `q S` is also `(value - mean) / std`. Each form is accurate where the other cancels.
    pull = share * ratio * score + inline((1 - share) * (value - mean) / safe_std)
    d_value = share * (d_mean + pull * (2 * d_std + std * d_stretch))
    d_value += narrowed * narrowed * temperature * (d_score + score_stretch * d_stretch)

    d_curvature += curvature_shift / temperature * d_value
    d_curvature += (curvature_stretch + 2 * curvature) * d_stretch
    d_refined_std = shrink * (share * d_std - std * narrowed * narrowed / 2 * d_curvature)

    fixed = np.zeros(solved.shape, jax.dtypes.float0)
    changes = (jnp.where(solved, change, 0) for change in (d_value, d_refined_std))
    return solution, Solution(*changes, fixed, fixed, fixed)  # type: ignore[call-arg]

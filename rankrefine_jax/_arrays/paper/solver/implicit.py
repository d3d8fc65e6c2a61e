"""Derivatives of the mode and its std, from the condition that the mode satisfies.

With `q = std / temperature`, and `S` and `C` the comparisons' total score and curvature,

    value = mean + std q S(value)        refined std = std / sqrt(1 + q^2 C(value)).

The rule below differentiates these, and is itself differentiable, so every order is exact.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from rankrefine_jax._arrays import blocks, inputs, likelihood
from rankrefine_jax._arrays.inputs import Comparisons
from rankrefine_jax._arrays.likelihood import Link
from rankrefine_jax._arrays.paper import density
from rankrefine_jax._arrays.paper.density import Query
from rankrefine_jax._arrays.paper.solver import batches, fusion
from rankrefine_jax._arrays.paper.solver.newton import Solution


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
        return density.rank_terms(value, inputs.mask(comparisons, dtype)[0], temperature, link)

    (mean, std, temperature), (d_mean, d_std, d_temperature) = _jvp(fold, query, d_query)
    value = jnp.where(solved, solution.value, 1)
    _, (d_score, d_curvature) = _jvp(totals, comparisons, d_comparisons)
    score, score_stretch, curvature_shift, curvature_stretch, curvature = _sensitivities(
        value, temperature, comparisons, link
    )

    uncertain = solved & (std > 0)
    safe_std = jnp.where(uncertain, std, 1)
    shrink = jnp.where(uncertain, solution.std, 1) / safe_std
    share = shrink * shrink  # The regressor's share of the posterior's precision.
    ratio = std / temperature
    narrowed = shrink * ratio
    d_stretch = -d_temperature / temperature  # The relative change in every gap.

    # `q S` is also `(value - mean) / std`. Each form is accurate where the other cancels.
    pull = share * ratio * score + (1 - share) * (value - mean) / safe_std
    d_value = share * (d_mean + pull * (2 * d_std + std * d_stretch))
    d_value += narrowed * narrowed * temperature * (d_score + score_stretch * d_stretch)

    d_curvature += curvature_shift / temperature * d_value
    d_curvature += (curvature_stretch + 2 * curvature) * d_stretch
    d_refined_std = shrink * (share * d_std - std * narrowed * narrowed / 2 * d_curvature)

    fixed = np.zeros(solved.shape, jax.dtypes.float0)
    changes = (jnp.where(solved, change, 0) for change in (d_value, d_refined_std))
    return solution, Solution(*changes, fixed, fixed, fixed)  # type: ignore[call-arg]


def _sensitivities(
    value: Array, temperature: Array, comparisons: Comparisons, link: Link
) -> tuple[Array, ...]:
    """`S`, its rate as all gaps stretch, the rates of `C` as they shift and stretch, and `C`.

    They come from three separate passes, so that the compiler drops those that a loss has no use
    for: one that ignores the refined std needs the first at most.
    """

    def gaps(query: tuple[Array, Array], column: Comparisons) -> tuple[Array, Array, Array]:
        ref_value, outcome, weight = inputs.mask(column, value.dtype)[0]
        gap = (query[0] - ref_value) / query[1]
        return (
            jnp.where(jnp.isfinite(gap), gap, 0),
            outcome,
            jnp.where(jnp.isfinite(gap), weight, 0),
        )

    def of_score(query: tuple[Array, Array], column: Comparisons) -> tuple[Array, ...]:
        gap, outcome, weight = gaps(query, column)
        slope = -likelihood.curvature(gap, outcome, link)
        return weight * likelihood.score(gap, outcome, link), weight * slope * gap

    def of_curvature_rate(query: tuple[Array, Array], column: Comparisons) -> tuple[Array, ...]:
        gap, outcome, weight = gaps(query, column)
        _, rate = jax.jvp(lambda x: likelihood.curvature(x, outcome, link), (gap,), (weight,))
        return rate, rate * gap

    def of_curvature(query: tuple[Array, Array], column: Comparisons) -> tuple[Array, ...]:
        gap, outcome, weight = gaps(query, column)
        return (weight * likelihood.curvature(gap, outcome, link),)

    fused = link == "logistic" and math.prod(comparisons.batch) >= batches.LEAST_FOR_SWEEPS
    sums = fusion.sums if fused else fusion.plain_sums

    def total(terms: Any) -> Array:
        def run(block: blocks.Block) -> Array:
            rows = block.of_queries((value, temperature)), block.of_comparisons(comparisons)
            totals = sums(terms, *rows)
            return fusion.pack(*totals) if len(totals) == 2 else totals[0]

        size = batches.SWEEP_ELEMENTS // max(comparisons.outcomes.shape[-1], 16)
        return blocks.map_blocks(run, comparisons.batch, size)

    scores, rates = total(of_score), total(of_curvature_rate)
    return scores.real, scores.imag, rates.real, rates.imag, total(of_curvature)


def _jvp(function: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` in only those leaves of a pytree that are perturbed."""
    leaves, structure = jax.tree.flatten(primals)
    changes = dict(enumerate(jax.tree.leaves(tangents)))
    changes = {i: change for i, change in changes.items() if not isinstance(change, SymbolicZero)}

    def of_perturbed(perturbed: dict[int, Array]) -> Any:
        merged = [perturbed.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged))

    return jax.jvp(of_perturbed, ({i: leaves[i] for i in changes},), (changes,))

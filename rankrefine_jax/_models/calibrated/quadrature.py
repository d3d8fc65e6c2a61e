"""One query's posterior, integrated over cells of the score that are placed for that query.

The prior's mass in each cell is exact, so no peak of it can fall between nodes. The cells start
around the references, and are redrawn until halving them would change little.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated import cells
from rankrefine_jax._models.calibrated.cells import CELLS, Integral
from rankrefine_jax._models.calibrated.perception import Window, blur, find_window
from rankrefine_jax._models.calibrated.problem import Problem
from rankrefine_jax._models.calibrated.scale import at_score
from rankrefine_jax._numerics.fusion import neighbours

_MAX_ROUNDS = 8
_MARGIN = 1e-6  # of the need, left without cells at either end
_SHARES = (0.2, 0.25, 0.35, 0.2)  # of the cells, among the needs in `_redraw`

_TAIL = 0.05 * 2.5 ** np.arange(1, 25)
_CORE = np.linspace(0, 1, CELLS + 1 - 2 * len(_TAIL))


@jax.custom_jvp
def integrate(problem: Problem) -> Integral:
    """The posterior. Its derivatives are those of the sum over the final cells, held fixed."""
    return _search(problem)[1]


@integrate.defjvp
def _integrate_jvp(primals: tuple[Problem], tangents: tuple[Problem]) -> tuple[Integral, Integral]:
    window, found = _search(lax.stop_gradient(primals[0]))

    def on_fixed_nodes(problem: Problem) -> Integral:
        perceived = problem.opinion.within_horizon(window.nodes)
        table = blur(problem.met.log_likelihood(perceived), window, problem.opinion)
        return _evaluate(problem, window, table, found.scores)[0]._replace(error=found.error)

    return jax.jvp(on_fixed_nodes, primals, tangents)


def _search(problem: Problem) -> tuple[Window, Integral]:
    window, log_likelihood = find_window(problem.met, problem.opinion)
    table = blur(log_likelihood, window, problem.opinion)

    def refine(carry: tuple[Array, Integral, Array]) -> tuple[Array, Integral, Array]:
        scores, _, rounds = carry
        integral, masses, steps = _evaluate(problem, window, table, scores)
        return _redraw(integral, masses, steps), integral, rounds + 1

    def is_coarse(carry: tuple[Array, Integral, Array]) -> Array:
        _, integral, rounds = carry
        return (rounds < 2) | ((integral.error > 1) & (rounds < _MAX_ROUNDS))

    scores = _first_edges(window)
    start = (
        scores,
        Integral(*[scores] * 3, *[scores[0]] * 3),
        jnp.zeros_like(scores[0], jnp.int32),
    )
    return window, lax.while_loop(is_coarse, refine, start)[1]


def _first_edges(window: Window) -> Array:
    """Even cells where the likelihood varies, and ever wider ones to either side."""
    low = jnp.where(window.high > -4, jnp.maximum(window.low, -5), window.low)
    high = jnp.where(window.low < 4, jnp.minimum(window.high, 5), window.high)
    core, tail = (jnp.asarray(steps, low.dtype) for steps in (_CORE, _TAIL))
    return jnp.concatenate([low - tail[::-1], low + (high - low) * core, high + tail])


def _evaluate(
    problem: Problem, window: Window, table: Array, scores: Array
) -> tuple[Integral, Array, Array]:
    """The integral, the cells' masses, and how much the likelihood changes each across it."""
    labels, latent, position = (at_score(column, scores) for column in problem.scale)
    centres = problem.opinion.centre(position, problem.standing)
    middles = (centres[1:] + centres[:-1]) / 2
    likelihood = jnp.exp(window.read(table, jnp.concatenate([centres, middles])))
    at_edges, at_middles = jnp.split(likelihood, [len(centres)])
    prior = problem.prior.masses(scores, latent)
    masses = prior * (at_edges[1:] + 4 * at_middles + at_edges[:-1]) / 6
    steps = prior * jnp.abs(jnp.diff(at_edges))
    # Where the likelihood triples across a cell, the cell's mass is itself in doubt.
    integral = cells.summed(scores, labels, masses, jnp.where(steps > masses, masses, 0))
    total = masses.sum()
    return integral, masses / total, steps / total


def _redraw(integral: Integral, masses: Array, steps: Array) -> Array:
    """Share the cells out by mass, by the density's cube root and by the likelihood's steps."""

    def cube_root(edges: Array) -> Array:
        return jnp.exp((jnp.log(masses) + 2 * jnp.log(jnp.abs(jnp.diff(edges)))) / 3)

    # The cube root in labels is for the std, which a long tail of labels can decide.
    needs = masses, cube_root(integral.scores), cube_root(integral.labels), jnp.sqrt(steps)
    kept = [jnp.where(masses > 1e-11, need, 0) for need in needs]
    parts = zip(_SHARES, kept, (0, 1e-30, 1e-30, 0.1), strict=True)
    need = functools.reduce(jnp.add, (share * x / (x.sum() + floor) for share, x, floor in parts))
    # Invert the running total at even levels. Counting the edges under each level spares a search.
    reached = cells.running_total(need)
    reached = (reached * (1 / reached[-1]) - _MARGIN) * (CELLS / (1 - 2 * _MARGIN))
    passed = (
        jnp.zeros_like(reached).at[jnp.ceil(reached).astype(jnp.int32).clip(0)].add(1, mode="drop")
    )
    cell = (cells.running_total(passed[1:]) + passed[0]).astype(jnp.int32) - 1
    (x0, x1), (y0, y1) = (neighbours(x, cell) for x in (reached, integral.scores))
    share = (jnp.arange(CELLS + 1, dtype=x0.dtype) - x0) / jnp.maximum(x1 - x0, 1e-30)
    return y0 + jnp.clip(share, 0, 1) * (y1 - y0)

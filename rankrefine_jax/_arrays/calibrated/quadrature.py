"""One query's posterior, integrated over cells of the score that are placed for that query.

The prior's mass in each cell is exact, so no peak of it can fall between nodes. The cells start
around the references, and are redrawn until halving them would change little.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._arrays.calibrated.judge import Opinion
from rankrefine_jax._arrays.calibrated.perception import Met, Window, blur, find_window
from rankrefine_jax._arrays.calibrated.regressor import Prior
from rankrefine_jax._arrays.calibrated.scale import Scale, at_score

CELLS = 256
TOLERANCE = 0.01  # in posterior standard deviations,
PROBABILITY_TOLERANCE = 1e-3  # or in probability, where the density is too low to fix a quantile
_MAX_ROUNDS = 8
_SHARES = (0.2, 0.25, 0.35, 0.2)  # of the cells, among the needs in `_redraw`

_TAIL = 0.05 * 2.5 ** np.arange(1, 25)
_CORE = np.linspace(0, 1, CELLS + 1 - 2 * len(_TAIL))


class Problem(NamedTuple):
    """All that one query's posterior depends on."""

    prior: Prior
    standing: Array
    met: Met
    opinion: Opinion
    scale: Scale


class Integral(NamedTuple):
    """The distribution function at the cells' edges."""

    scores: Array
    labels: Array
    below: Array
    error: Array  # an estimate, as a multiple of the tolerance


class _Cells(NamedTuple):
    integral: Integral
    masses: Array
    steps: Array  # the prior's mass times the likelihood's change across the cell


@jax.custom_jvp
def integrate(problem: Problem) -> Integral:
    """The posterior. Its derivatives are those of the sum over the final cells, held fixed."""
    return _search(problem)[1]


@integrate.defjvp
def _integrate_jvp(primals: tuple[Problem], tangents: tuple[Problem]) -> tuple[Integral, Integral]:
    window, found = _search(lax.stop_gradient(primals[0]))

    def on_fixed_nodes(problem: Problem) -> Integral:
        table = blur(
            problem.met.log_likelihood(problem.opinion.within_horizon(window.nodes)),
            window,
            problem.opinion,
        )
        return _evaluate(problem, window, table, found.scores).integral._replace(error=found.error)

    return jax.jvp(on_fixed_nodes, primals, tangents)


def moments(labels: Array, below: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of a distribution that is even within each cell."""
    masses, widths = jnp.diff(below), jnp.diff(labels)
    # About a label of the bulk, and in its unit, so that no digit is lost and no square overflows.
    anchor = lax.stop_gradient(labels[jnp.argmax(masses)])
    centres = labels[:-1] - anchor + widths / 2
    mean = masses @ centres
    unit = lax.stop_gradient(jnp.maximum(masses @ (jnp.abs(centres - mean) + widths), 1e-30))
    squares = jnp.minimum(jnp.abs(centres - mean) / unit, 1e15) ** 2
    variance = masses @ (squares + jnp.minimum(widths / unit, 1e15) ** 2 / 12)
    return anchor + mean, jnp.where(variance > 0, unit * jnp.sqrt(variance + 1e-30), 0)


def _search(problem: Problem) -> tuple[Window, Integral]:
    window, log_likelihood = find_window(problem.met, problem.opinion)
    table = blur(log_likelihood, window, problem.opinion)

    def refine(carry: tuple[Array, Integral, Array]) -> tuple[Array, Integral, Array]:
        scores, _, rounds = carry
        cells = _evaluate(problem, window, table, scores)
        return _redraw(cells), cells.integral, rounds + 1

    def is_coarse(carry: tuple[Array, Integral, Array]) -> Array:
        _, integral, rounds = carry
        return (rounds < 2) | ((integral.error > 1) & (rounds < _MAX_ROUNDS))

    scores = _first_edges(window)
    start = (scores, Integral(scores, scores, scores, scores[0]), (0 * scores[0]).astype(jnp.int32))
    return window, lax.while_loop(is_coarse, refine, start)[1]


def _first_edges(window: Window) -> Array:
    """Even cells where the likelihood varies, and ever wider ones to either side."""
    low = jnp.where(window.high > -4, jnp.maximum(window.low, -5), window.low)
    high = jnp.where(window.low < 4, jnp.minimum(window.high, 5), window.high)
    core, tail = (jnp.asarray(steps, low.dtype) for steps in (_CORE, _TAIL))
    return jnp.concatenate([low - tail[::-1], low + (high - low) * core, high + tail])


def _evaluate(problem: Problem, window: Window, table: Array, scores: Array) -> _Cells:
    labels, latent, position = (at_score(column, scores) for column in problem.scale)
    likelihood = jnp.exp(window.read(table, problem.opinion.centre(position, problem.standing)))
    prior = problem.prior.masses(scores, latent)
    masses = prior * (likelihood[1:] + likelihood[:-1]) / 2
    below = jnp.concatenate([jnp.zeros_like(masses[:1]), jnp.cumsum(masses)])
    total = below[-1]
    below, masses = below / total, masses / total
    steps = prior * jnp.abs(jnp.diff(likelihood)) / total
    error = jnp.maximum(_quantile_error(labels, below), _moment_error(labels, below, steps))
    return _Cells(Integral(scores, labels, below, error), masses, steps)


def _quantile_error(labels: Array, below: Array) -> Array:
    """How far the middle edge of each two cells is from a straight line, over four.

    Merging the two would make that error, and the rule's error goes with the square of the width.
    """
    masses, widths = jnp.diff(below).reshape(-1, 2), jnp.diff(labels).reshape(-1, 2)
    bend = jnp.abs(masses[:, 0] * widths[:, 1] - masses[:, 1] * widths[:, 0]) / 4
    in_labels = masses.sum(axis=1) * TOLERANCE * moments(labels, below)[1]
    in_probability = widths.sum(axis=1) * PROBABILITY_TOLERANCE
    rounding = masses.sum(axis=1) * jnp.finfo(labels.dtype).eps * jnp.abs(labels[1::2])
    allowed = jnp.maximum(jnp.maximum(in_labels, in_probability), rounding)
    return jnp.max(jnp.where(allowed > 0, bend / jnp.where(allowed > 0, allowed, 1), 0))


def _moment_error(labels: Array, below: Array, steps: Array) -> Array:
    """What the cells may add to the std, which feels far cells of little mass."""
    masses, (mean, std) = jnp.diff(below), moments(labels, below)
    unit = std + 100 * jnp.finfo(labels.dtype).eps * jnp.abs(mean) + 1e-30

    def squared(length: Array) -> Array:
        return jnp.minimum(jnp.abs(length) / unit, 1e15) ** 2

    # Spreading a cell's mass evenly adds about a sixth of its squared width to the variance.
    spread = masses @ squared(jnp.diff(labels)) / 6
    # Where the likelihood triples across a cell, the cell's mass is itself in doubt.
    doubt = jnp.where(steps > masses, masses, 0) @ (1 + squared(labels[1:] - mean))
    return (spread + doubt) / (2 * TOLERANCE)


def _redraw(cells: _Cells) -> Array:
    """Share the cells out by mass, by the density's cube root and by the likelihood's steps."""
    scores = cells.integral.scores
    matters = cells.masses > 1e-11

    def cube_root(edges: Array) -> Array:
        return jnp.exp((jnp.log(cells.masses) + 2 * jnp.log(jnp.abs(jnp.diff(edges)))) / 3)

    # The cube root in labels is for the std, which a long tail of labels can decide.
    needs = (
        cells.masses,
        cube_root(scores),
        cube_root(cells.integral.labels),
        jnp.sqrt(cells.steps),
    )
    kept = [jnp.where(matters, need, 0) for need in needs]
    need = sum(
        share * part / (part.sum() + floor)
        for share, part, floor in zip(_SHARES, kept, (0, 1e-30, 1e-30, 0.1), strict=True)
    )
    cumulative = jnp.concatenate([jnp.zeros_like(scores[:1]), jnp.cumsum(need)])
    levels = jnp.linspace(1e-6, 1 - 1e-6, CELLS + 1, dtype=scores.dtype)
    return jnp.interp(levels * cumulative[-1], cumulative, scores)

"""A first, cheap integral for each query of a large batch, on nodes that all of them share.

On an even grid, a comparison's log-likelihood is one curve, shifted by the reference's position.
So it is a slice of a table, and the error in perception is integrated out by one shared matrix. The
estimate of the error then says which queries need nodes of their own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from rankrefine_jax._models.calibrated import cells
from rankrefine_jax._models.calibrated.judge import Curve, Opinion
from rankrefine_jax._models.calibrated.perception import NODES, Met, Window
from rankrefine_jax._models.calibrated.problem import Problem
from rankrefine_jax._models.calibrated.scale import Scale, at_score

_OUTERMOST = 2.3  # the position of the last of some 100 references
_PHASES = 64  # places for a reference between two nodes
_OVERHANG = NODES // 4  # how far beyond the grid a reference may lie, in nodes
_ROW = 2 * (NODES + _OVERHANG)
_CHUNK = 10  # comparisons that are added in one pass
_ROUGHEST = 0.4  # the likelihood's squared steps over its squares, for a peak one node wide

# The cells' edges. Each pair of cells, as their error is estimated, lies between two knots.
_EVEN = 1 / np.repeat([96, 64, 32, 16, 10], [96, 48, 32, 16, 16])
_WIDTHS = np.r_[_EVEN, 0.11 * 1.32 ** np.arange(16)]
_EDGES = np.r_[-np.cumsum(_WIDTHS)[::-1], 0, np.cumsum(_WIDTHS)]
# What lies beyond the last edge adds about as much to the variance as the last two cells do.
_LOST_TAILS = np.r_[1, 1, np.zeros(cells.CELLS - 4), 1, 1]


class Survey(NamedTuple):
    """What the queries share. The grid is of perceptions, less each query's own shift."""

    grid: Window
    table: Array  # of a win and of a loss, each flattened from (voices, phases, row)
    kernel: Array  # (nodes, cells)
    is_outside: Array  # for each cell, whether it may be perceived beyond the grid
    edges: Scale
    caution: Array  # for each pair of cells
    is_fine: Array  # whether the grid resolves every judge's temperature


def prepare(voices: Curve, opinion: Opinion, scale: Scale) -> Survey:
    """`voices` are the curves that a comparison can have."""
    dtype = scale.label.dtype
    end = jnp.minimum(_OUTERMOST + voices.reach.max(), jnp.maximum(opinion.horizon + 0.1, 2))
    end += jnp.abs(opinion.offset) + 3 * jnp.abs(opinion.echo)
    grid = Window(-end, end)

    steps = np.arange(_ROW) - _ROW // 2 - np.arange(_PHASES)[:, None] / _PHASES
    gaps = grid.spacing * jnp.asarray(steps.reshape(1, -1), dtype)
    curves = jax.tree.map(lambda x: x[:, None], voices)
    table = jnp.stack([curves.log_likelihood(gaps, won).ravel() for won in (1.0, 0.0)])

    edges = Scale(*(at_score(column, jnp.asarray(_EDGES, dtype)) for column in scale))
    quarters = (np.arange(4, dtype=dtype)[:, None] + 0.5) / 4
    centres = edges.position[None, :-1] + quarters * jnp.diff(edges.position)[None]
    centres *= opinion.gain
    # Sharpened this much, a cell's mass puts as much error at its edges as in its middle.
    sharpening = np.minimum(np.diff(_EDGES), 1 / 64).astype(dtype)[None] ** 2 / 8
    kernel = _kernel(grid, centres, opinion.std**2 - sharpening).mean(axis=1)
    is_outside = jnp.abs(centres).max(axis=0) + 3 * opinion.std > end
    # Next to a tie the position leaps, and the likelihood with it.
    leaps = jnp.diff(edges.position[::2]) > 1.5 * np.diff(_EDGES[::2]).astype(dtype)
    caution = jnp.where(leaps, 3, 1.2).astype(dtype)
    is_fine = grid.spacing * voices.sharpness.max() < 1.5
    return Survey(grid, table, kernel, is_outside, edges, caution, is_fine)


def integrate(survey: Survey, problem: Problem, voice: Array) -> cells.Integral:
    """One query's integral. `voice` says which curve each comparison has."""
    met, opinion, grid = problem.met, problem.opinion, survey.grid
    shift = opinion.centre(jnp.zeros_like(problem.standing), problem.standing)
    window, nodes = Window(grid.low + shift, grid.high + shift), grid.nodes + shift
    place = jnp.where(met.weight > 0, (met.position - window.low) / grid.spacing, 0)
    log_likelihood = _looked_up(survey.table, met, voice, place)
    at_horizon = met.at_once(jnp.stack([-opinion.horizon, opinion.horizon]))
    log_likelihood = jnp.where(nodes < -opinion.horizon, at_horizon[0], log_likelihood)
    log_likelihood = jnp.where(nodes > opinion.horizon, at_horizon[1], log_likelihood)

    likelihood = jnp.exp(log_likelihood - log_likelihood.max())
    blurred = jnp.maximum(jnp.matmul(likelihood, survey.kernel, precision="highest"), 0)
    scores = jnp.asarray(_EDGES, nodes.dtype)
    prior = problem.prior.narrow_masses(scores, survey.edges.latent)
    masses = prior * opinion.with_blunders(blurred, nodes, likelihood)
    doubt = jnp.where(survey.is_outside, _change_beyond(window, met, opinion), 0)
    doubtful = masses * (doubt + _LOST_TAILS.astype(masses.dtype))
    integral = cells.summed(scores, survey.edges.label, masses, doubtful, survey.caution)

    applies = survey.is_fine & ~jnp.isnan(integral.error)
    applies &= jnp.all(jnp.abs(place - NODES / 2) < NODES / 2 + _OVERHANG - 1)
    applies &= jnp.sum(jnp.diff(likelihood) ** 2) < _ROUGHEST * jnp.sum(likelihood**2)
    applies &= jnp.abs(prior.sum() - 1) < 0.002  # Or a peak of it falls between the cells' middles.
    return integral._replace(error=jnp.where(applies, integral.error, jnp.inf))


def _looked_up(table: Array, met: Met, voice: Array, place: Array) -> Array:
    """The log-likelihood on the grid, of comparisons with references at these places on it."""
    node, phase = divmod(jnp.round(place * _PHASES).astype(jnp.int32), _PHASES)
    start = (voice * _PHASES + phase) * _ROW + _ROW // 2 - node
    columns = start, met.weight * met.outcome, met.weight * (1 - met.outcome)
    chunks = [jnp.pad(x, (0, -len(x) % _CHUNK)).reshape(-1, _CHUNK) for x in columns]

    def add(total: Array, chunk: list[Array]) -> tuple[Array, None]:
        for start, *weights in zip(*chunk, strict=True):
            for curve, weight in zip(table, weights, strict=True):
                part = lax.dynamic_slice(curve, [start], [NODES], allow_negative_indices=False)
                total += weight * part
        return total, None

    return lax.scan(add, jnp.zeros_like(place, shape=NODES), chunks)[0]


def _change_beyond(window: Window, met: Met, opinion: Opinion) -> Array:
    """The most, as a share of itself, that the likelihood can change beyond the window."""
    low, high = met.position - met.curve.reach, met.position + met.curve.reach
    is_cut = opinion.within_horizon(low) < window.low
    is_cut |= opinion.within_horizon(high) > window.high
    change = jnp.sum(jnp.where(is_cut, met.weight * met.curve.most_evidence, 0))
    return jnp.expm1(jnp.minimum(change, 40))


def _kernel(grid: Window, centres: Array, variance: Array) -> Array:
    """The weights on the grid that average a smooth function over `Normal(centre, variance)`.

    A Gaussian narrower than the grid's spacing cannot be sampled. A wider one is taken, and two
    Hermite terms bring its moments back, so that with no variance the weights interpolate.
    """
    sampled = jnp.maximum(variance, (0.75 * grid.spacing) ** 2)
    excess, step = (1 - variance / sampled)[None], grid.spacing * lax.rsqrt(sampled)[None]
    distance = (grid.nodes[:, None, None] - centres[None]) * lax.rsqrt(sampled)[None]
    square = jnp.minimum(distance**2, 100)
    hermite = 1 - excess * (square - 1) / 2 + excess**2 * (square**2 - 6 * square + 3) / 8
    weights = jnp.exp(-square / 2) * hermite * (step / (2 * jnp.pi) ** 0.5)
    # The function is taken to be constant beyond the grid.
    tails = ndtr(jnp.stack([distance[0], -distance[-1]]) - step / 2)
    weights = weights.at[np.array([0, -1])].add(tails)
    return weights / weights.sum(axis=0, keepdims=True)

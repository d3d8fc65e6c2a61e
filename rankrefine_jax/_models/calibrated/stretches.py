"""`solver.propagate` a few sweeps at a time, so that a large study can say how far it has come."""

import functools

import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated.blocks import Progress
from rankrefine_jax._models.calibrated.inference import propagation
from rankrefine_jax._models.calibrated.inference.propagation import Graph, Propagation, Sites
from rankrefine_jax._models.calibrated.solver import ItemFactors
from rankrefine_jax._numerics.compiling import quick_jit
from rankrefine_jax._numerics.fixed_point import iterate

FEWEST_ANSWERS = 2**21  # With fewer, all the sweeps take a few seconds.
_SWEEPS = 5


def propagate(items: ItemFactors, graph: Graph, outcomes: Array, progress: Progress) -> Propagation:
    """The moves shrink by a steady factor, so their logarithm tells the share that is done."""
    tolerance, share = propagation.tolerance_for(outcomes.dtype), 0.0
    sites = Sites.flat(
        len(items.references.item), len(items.noise.var), graph._replace(outcome=outcomes)
    )
    sweeps, moved = 0, np.inf
    while moved > tolerance and sweeps < propagation.MAX_SWEEPS:
        sites, more, moved = quick_jit(_stretch)(items, graph, outcomes, sites)
        sweeps += int(more)
        share = np.fmax(share, np.log(np.maximum(moved, tolerance)) / np.log(tolerance))
        progress(float(share))
    return Propagation(sites, np.int32(sweeps), moved <= tolerance)  # type: ignore[arg-type]


def _stretch(
    items: ItemFactors, graph: Graph, outcomes: Array, sites: Sites
) -> tuple[Sites, Array, Array]:
    factors = items.with_answers(graph, outcomes)
    sweep = functools.partial(propagation.sweep, factors)
    distance = functools.partial(propagation.distance, factors)
    return iterate(sweep, distance, sites, propagation.tolerance_for(outcomes.dtype), _SWEEPS)

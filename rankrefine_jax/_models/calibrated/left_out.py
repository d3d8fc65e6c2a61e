"""Each item's posterior without its own label, and with no new fit.

The regression forgets an item exactly, by a 2 x 2 solve. Its answers are then heard afresh, against
opponents who are held at their cavities: what is believed of them without that pair.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated import itemwise, whole
from rankrefine_jax._models.calibrated.arguments import Arrays
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference import propagation, solving
from rankrefine_jax._models.calibrated.inference.propagation import Graph, Joint, Messages
from rankrefine_jax._models.calibrated.inference.regression import regress
from rankrefine_jax._models.calibrated.itemwise import Rows, Task
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._numerics import compiling
from rankrefine_jax._numerics.normal import Normal


def left_out(calibration: Calibration, arrays: Arrays, hears: np.ndarray) -> Posterior:
    """Of the references, under a calibration that was fitted on this study.

    `hears`, of shape `(2, answers)`, says whether each counts for its left item, and for its right.
    """
    linked, (messages, _, _) = whole.propagate(arrays, calibration)
    return itemwise.in_blocks(compiling.in_haste(_task)(calibration, linked, messages, hears))[0]


def _task(calibration: Calibration, linked: whole.Linked, messages: Messages, hears: Array) -> Task:
    model, problem, design, labels, _ = whole.pose(calibration, linked)
    p, graph = model.parameters, linked.graph
    slots, n = len(model.standards.groups) + 1, len(design.offset)
    _, (_, prior) = regress(design, problem.features.slot, slots, messages)

    ends = propagation.cavities(p, prior, graph, messages).ends
    # A cavity has the voice's own error in it already, and its stand-in will be given that again.
    opinion = propagation.opinion_variances(p, graph)[:, graph.voice]
    held = Normal(ends.mean.ravel(), jnp.maximum(ends.var - opinion, 0.01 * ends.var).ravel())
    stand_ins = Joint(held, held, jnp.zeros_like(held.var))

    def extended(column: Array) -> Array:
        return jnp.pad(column, (0, len(held.var)), mode="edge")

    priors, outcomes = jax.tree.map(jnp.append, prior, stand_ins), jnp.tile(problem.outcomes, 2)
    unlabelled = jax.tree.map(extended, labels._replace(is_known=jnp.zeros(n, bool)))
    noise = design.noise._replace(var=extended(design.noise.var))
    graph = _against_stand_ins(graph, n, jnp.where(graph.first_is_left[None], hears, hears[::-1]))
    afresh = solving.propagate(p, priors, unlabelled, noise, graph, outcomes).messages
    perceived = solving.perceive(p, priors, graph, outcomes, afresh)
    window, several = jax.tree.map(lambda x: x[:n], perceived[:2])
    unknown, none = jnp.full_like(design.offset, jnp.nan), jnp.zeros(n, jnp.int32)
    rows = Rows(
        prior, design.noise.var, design.offset, window, several, unknown, unknown, none, none
    )
    bouts = perceived.bouts.only_of(jnp.pad(labels.is_known, (0, len(held.var))))
    return Task(p, Warp.of(model.scale, p), design.noise.wide_share, rows, bouts)


def _against_stand_ins(graph: Graph, items: int, hears: Array) -> Graph:
    """Every pair twice: its first item against a stand-in for the second, and the reverse."""
    pairs = len(graph.voice)
    stand_ins = items + jnp.arange(2 * pairs, dtype=graph.ends.dtype).reshape(2, pairs)
    first, second = graph.ends
    twice = Graph(*(jnp.tile(column, 2) for column in graph))
    return twice._replace(
        ends=jnp.stack([jnp.append(first, stand_ins[0]), jnp.append(stand_ins[1], second)]),
        pair=jnp.append(graph.pair, graph.pair + pairs),
        weight=jnp.where(hears.ravel(), twice.weight, 0),
        voices=graph.voices,
    )

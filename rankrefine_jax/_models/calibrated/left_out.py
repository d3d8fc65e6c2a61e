"""Each item's posterior without its own label, and with no new fit.

The regression forgets an item exactly, by a 2 x 2 solve. Its answers are then heard afresh, against
opponents who are held at their cavities: what is believed of them without that pair.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool

from rankrefine_jax._models.calibrated import whole
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference import marginals, propagation, solving
from rankrefine_jax._models.calibrated.inference.propagation import Graph, Joint, Messages
from rankrefine_jax._models.calibrated.inference.regression import regress
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics.normal import Normal


def left_out(
    calibration: Calibration,
    linked: whole.Linked,
    messages: Messages,
    hears: Bool[Array, "2 answers"],
) -> tuple[Array, Array]:
    """Each item's nodes and distribution function, as in a `Posterior`.

    The calibration was fitted on this study, and the messages solve it. `hears` says whether each
    answer counts for its left item, and for its right.
    """
    model = whole.in_dtype(calibration.model, linked.arrays.items.values.dtype)
    p, problem = model.parameters, whole.evidence_of(model, linked)
    graph, (design, labels) = linked.graph, problem.at(p)
    slots, n = len(model.standards.groups) + 1, len(design.offset)
    _, (_, prior) = regress(design, problem.features.slot, slots, messages)

    ends = propagation.cavities(p, prior, graph, messages).ends
    # A cavity has the voice's own error in it already, and its stand-in will be given that again.
    opinion = propagation.opinion_variances(p, graph)[:, graph.voice]
    held = Normal(ends.mean.ravel(), jnp.maximum(ends.var - opinion, 0.01 * ends.var).ravel())
    stand_ins = Joint(held, held, jnp.zeros_like(held.var))

    def extended(column: Array) -> Array:
        return jnp.pad(column, (0, len(held.var)), mode="edge")

    perceived = solving.perceive(
        p,
        jax.tree.map(jnp.append, prior, stand_ins),
        jax.tree.map(extended, labels._replace(is_known=jnp.zeros(n, bool))),
        design.noise._replace(var=extended(design.noise.var)),
        _against_stand_ins(graph, n, jnp.where(graph.first_is_left[None], hears, hears[::-1])),
        jnp.tile(problem.outcomes, 2),
    )
    warp = Warp.of(model.scale, p)

    def one(row: tuple[Any, ...]) -> tuple[Array, Array]:
        prior, var, offset, window, table = row
        masses = marginals.perception_masses(prior.perception, window, table)
        edges, cdf = marginals.value_cdf(prior, design.noise._replace(var=var), window, masses)
        return marginals.in_labels(warp, offset + edges, cdf)

    rows = prior, design.noise.var, design.offset, *jax.tree.map(lambda x: x[:n], perceived[:2])
    return lax.map(one, rows, batch_size=min(whole.ITEMS_AT_ONCE, n))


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

"""The composite likelihood that a calibration maximises, integrated on one fixed grid.

Each item in turn meets its references, which stand at their true positions. Its perception is
integrated out and, for a query, so is its score. The references' labels score the prior.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated.fit.arrangement import Arrangement
from rankrefine_jax._models.calibrated.fit.parameters import RANGE_PER_STD, Model, reference_noise
from rankrefine_jax._models.calibrated.judge import Opinion
from rankrefine_jax._models.calibrated.regressor import Prior, Regressor
from rankrefine_jax._models.calibrated.scale import KNOTS, SPACING, at_score, interpolate

# One cell of scores around each knot; the outer two take the tails.
_EDGES = np.concatenate([[-1e4], KNOTS[:-1] + SPACING / 2, [1e4]])


def of_answers(model: Model, data: Arrangement) -> Array:
    """The log-probability of each item's answers."""
    opinion, n = model.opinion, len(data.labelled.value)
    nodes, perceived = _perception_grid(opinion, data.answers.n_nodes)
    log_likelihood = data.answers.log_likelihood(model, nodes)
    peak = lax.stop_gradient(jnp.max(log_likelihood, axis=1))
    by_centre = jnp.exp(jnp.maximum(log_likelihood - peak[:, None], -40)) @ perceived.T

    @jax.vmap
    def read(table: Array, centres: Array) -> Array:
        index = (centres - nodes[0]) / (nodes[1] - nodes[0])
        return interpolate(table, jnp.clip(index, 0, len(nodes) - 1))

    centres = opinion.centre(data.labelled.position, data.standing[:n]) - opinion.offset
    references = read(by_centre[:n], centres)

    edges = jnp.asarray(_EDGES, nodes.dtype)
    prior = _prior(model.for_queries, data, slice(n, None))
    masses = jax.vmap(Prior.masses, (0, None, None))(
        prior, edges, at_score(data.scale.latent, edges)
    )
    centres = opinion.centre(data.scale.position[None, :], data.standing[n:, None])
    queries = jnp.sum(masses * read(by_centre[n:], centres), axis=1)
    return peak + jnp.log(jnp.concatenate([references, queries]) + 1e-12)


def of_labels(model: Model, data: Arrangement) -> Array:
    """The score of each reference's label, given its prediction.

    Each reading of the regressor is fitted to all the labels, and their shares are stacked on top.
    Fitted as a mixture, each would suit only the labels that the other leaves to it.
    """
    labelled = data.labelled
    prior = _prior(model.for_references, data, slice(len(labelled.value)))
    alone = jnp.stack(prior.log_densities(labelled.score, labelled.value, labelled.slope))
    pure = jnp.broadcast_to(jnp.array([[1], [0]], alone.dtype), alone.shape)

    def tie_mass(share: Array) -> Array:
        one = prior._replace(direct_share=share)
        return jax.vmap(Prior.masses)(one, labelled.tie_scores, labelled.tie_latent)[:, 0]

    each = jnp.where(labelled.is_tied[None], jnp.log(jax.vmap(tie_mass)(pure) + 1e-12), alone)
    shares = jnp.stack([prior.direct_share, 1 - prior.direct_share])
    stacked = jnp.logaddexp(*(jnp.log(shares) + lax.stop_gradient(each)))
    return jnp.where(labelled.is_predicted, each.sum(axis=0) + stacked, 0)


def of_reference_effects(model: Model, data: Arrangement) -> Array:
    """The log-probability of how unevenly the queries beat references of like value."""
    judges = lax.stop_gradient(model.judges)  # The effects speak of the consistency alone.
    noise = reference_noise(judges) ** 2
    opinion = model.consistency**2 * noise
    # The variance of a win rate `Phi(perception / ...)`, less the part that the position explains.
    total = 2 + opinion + jnp.maximum(noise, opinion)
    variance = (jnp.arcsin((1 + opinion) / total) - jnp.arcsin(1 / total)) / (2 * jnp.pi)
    effects, precision = data.reference_effects
    inflation = 1 + precision * variance * jnp.tanh(judges.skill[0] / 2) ** 2
    return -(precision * effects**2 / inflation + jnp.log(inflation)) / 2


def _prior(regressor: Regressor, data: Arrangement, items: slice) -> Prior:
    doubt = regressor.doubt(data.std[items])
    return regressor.prior(data.prediction[items], data.standing[items], doubt)


def _perception_grid(opinion: Opinion, size: int) -> tuple[Array, Array]:
    """The grid's nodes, and from each node the chance of being perceived at each."""
    stretch = lax.stop_gradient(opinion.range / RANGE_PER_STD)
    knots, spacing = np.linspace(KNOTS[0], KNOTS[-1], size, retstep=True, dtype=stretch.dtype)
    variance = (opinion.std / stretch) ** 2 + (0.3 * float(spacing)) ** 2
    near = jnp.exp(jnp.maximum(-(np.subtract.outer(knots, knots) ** 2) / (2 * variance), -40))
    near /= near.sum(axis=1, keepdims=True)
    blunders = opinion.blunder_masses(stretch * knots)[None]
    return stretch * knots, (1 - opinion.blunder) * near + opinion.blunder * blunders

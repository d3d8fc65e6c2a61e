"""What the items' posteriors share: the uncertainty of the coefficients and the group effects."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rankrefine_jax._models.calibrated.inference.fitting import Model
from rankrefine_jax._models.calibrated.inference.propagation import Joint
from rankrefine_jax._models.calibrated.inference.regression import einsum
from rankrefine_jax._models.calibrated.model.features import Features
from rankrefine_jax._models.calibrated.model.items import Design
from rankrefine_jax._numerics.normal import Site


class Shared(NamedTuple):
    """Each query's correlations with independent standard normals. The rest of it is its own."""

    coefficients: Float[Array, "items coefficients"]
    groups: Float[Array, "items groupings"]  # with one for each of its groups


def shared_of(
    model: Model, features: Features, design: Design, prior: Joint, heard: Site
) -> Shared:
    effects, slot = model.effects, features.slot
    # The answers about an item undo the part of any change that the judges would have seen.
    undone = prior.covariance * heard.precision / (1 + prior.perception.var * heard.precision)
    rows = design.rows[0] - undone[:, None] * design.rows[1]
    rows -= design.group[:, None] * effects.group_slopes[slot]
    groups = features.unlisted * jnp.exp(model.parameters["groups"])[None]
    groups = groups.at[:, :1].add((design.group * jnp.sqrt(effects.group_var[slot]))[:, None])
    std = jnp.sqrt(prior.signal_given(heard).var + design.noise.var)[:, None]
    return Shared(einsum("ic,cd->id", rows, effects.root) / std, groups / std)

"""Integrate the coefficients and the group effects out, given the items' messages.

With normal messages this is a linear mixed model. Each item gives two independent observations:
its label, and what was heard of it beyond what its label explains.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from rankrefine_jax._models.calibrated.inference.propagation import Joint, Messages
from rankrefine_jax._models.calibrated.model.items import Design
from rankrefine_jax._numerics.normal import Normal, Site

# A GPU would otherwise round the factors to 10 bits.
einsum = functools.partial(jnp.einsum, precision="highest")


class Effects(NamedTuple):
    """The posterior of the coefficients and the group effects, which were standard normal.

    A draw is `mean + root @ n` for the coefficients, and for the groups
    `group_mean - group_slopes @ root @ n + sqrt(group_var) * m`. The last slot is unused.
    """

    mean: Float[Array, " coefficients"]
    root: Float[Array, "coefficients coefficients"]
    group_mean: Float[Array, " slots"]
    group_var: Float[Array, " slots"]
    group_slopes: Float[Array, "slots coefficients"]

    def predict(self, rows: Array, group: Array, slot: Array) -> tuple[Array, Array]:
        """The means `(2, items)` and covariances `(2, 2, items)` of two linear forms an item."""
        mean = einsum("fic,c->fi", rows, self.mean) + group * self.group_mean[slot][None]
        spread = einsum(
            "fic,cd->fid", rows - group[..., None] * self.group_slopes[slot][None], self.root
        )
        # As one broadcast product, this gets a wrong gradient from the compiler of JAX 0.10.
        shared = jnp.array([[jnp.sum(a * b, axis=-1) for b in spread] for a in spread])
        return mean, shared + group[:, None] * group[None] * self.group_var[slot][None, None]


def prior_of(design: Design, slot: Array, effects: Effects) -> Joint:
    """Each item before its label and its answers are seen."""
    group = jnp.stack([design.group, jnp.zeros_like(design.group)])
    return _joint(design, *effects.predict(design.rows, group, slot))


def regress(
    design: Design, slot: Array, slots: int, messages: Messages
) -> tuple[Array, tuple[Effects, Joint]]:
    """The log evidence of the messages, the effects, and each item's prior from all the others."""
    label, heard = messages.labels, messages.heard
    chex.assert_equal_shape([design.offset, slot, label.shift, heard.shift])
    growth = 1 + label.precision * design.own[0] ** 2
    pull = design.own[0] * design.own[1] * label.precision / growth
    further = 1 + heard.precision * design.own[1] ** 2 / growth

    def separated(signal: Array, perception: Array) -> Array:
        gain = pull.reshape(pull.shape + (1,) * (signal.ndim - 1))
        return jnp.stack([signal, perception - gain * signal])

    rows, group = separated(*design.rows), separated(design.group, jnp.zeros_like(pull))
    seen = separated(_location(label), _location(heard) - design.seen)
    weights = jnp.stack([label.precision / growth, heard.precision / further])
    evidence, effects = _mixed_model(rows, group, seen, weights, slot, slots)

    # Leave each item's own two observations out again, by a 2 x 2 solve.
    mean, cov = effects.predict(rows, group, slot)
    (a, b), (c, d) = jnp.eye(2, dtype=cov.dtype)[..., None] - cov * weights[None]
    inverse = jnp.array([[d, -b], [-c, a]]) / jnp.maximum(a * d - b * c, 1e-6)[None, None]
    cov = jnp.sum(inverse[:, :, None] * cov[None], axis=1)
    mean -= jnp.sum(cov * (weights * (seen - mean))[None], axis=1)
    across = cov[0, 1] + pull * cov[0, 0]
    cov = jnp.array([[cov[0, 0], across], [across, cov[1, 1] + pull * (across + cov[0, 1])]])
    others = _joint(design, mean.at[1].add(pull * mean[0]), cov)
    return evidence - jnp.log(growth * further).sum() / 2, (effects, others)


def _mixed_model(
    rows: Array, group: Array, seen: Array, weights: Array, slot: Array, slots: int
) -> tuple[Array, Effects]:
    """The groups are eliminated first, so that nothing is square in their number."""

    def by_group(terms: Array) -> Array:
        return jax.ops.segment_sum(terms.sum(axis=0), slot, slots)

    group_var = 1 / (1 + by_group(weights * group**2))
    slopes = group_var[:, None] * by_group((weights * group)[..., None] * rows)
    levels = group_var * by_group(weights * group * seen)
    rows, seen = rows - group[..., None] * slopes[slot][None], seen - group * levels[slot][None]

    scaled = jnp.vstack([*(rows * jnp.sqrt(weights + 1e-30)[..., None]), slopes])
    gram, identity = (
        einsum("ci,id->cd", lax.optimization_barrier(scaled.T), scaled),
        jnp.eye(rows.shape[-1], dtype=rows.dtype),
    )
    # The margin on the diagonal outweighs rounding, where features repeat each other.
    lower = jnp.linalg.cholesky(gram + identity * (1 + 16 * jnp.finfo(gram.dtype).eps * gram))
    root = solve_triangular(lax.stop_gradient(lower), identity, lower=True).T
    force = einsum("fic,fi->c", rows, weights * seen) + einsum("gc,g->c", slopes, levels)
    # The misfit is least at the mean, so the mean's own derivative adds nothing.
    mean = lax.stop_gradient(einsum("cd,ed,e->c", root, root, force))
    group_mean = levels - einsum("gc,c->g", slopes, mean)
    misfit = jnp.sum(weights * (seen - einsum("fic,c->fi", rows, mean)) ** 2)
    misfit += jnp.sum(mean**2) + jnp.sum(group_mean**2)
    volume = jnp.log(group_var).sum() / 2 - jnp.log(jnp.diag(lower)).sum()
    return volume - misfit / 2, Effects(mean, root, group_mean, group_var, slopes)


def _joint(design: Design, mean: Array, cov: Array) -> Joint:
    cov += design.own[:, None] * design.own[None]
    return Joint(Normal(mean[0], cov[0, 0]), Normal(mean[1] + design.seen, cov[1, 1]), cov[0, 1])


def _location(site: Site) -> Array:
    return site.shift / jnp.maximum(site.precision, 1e-30)

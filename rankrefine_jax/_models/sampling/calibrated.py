"""`posterior` as a NumPyro model of each query alone."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.special import logsumexp, ndtr
from jax.typing import ArrayLike

from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference.marginals import given_perception
from rankrefine_jax._models.calibrated.model.items import Noise
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._models.calibrated.queries import Given, map_singles, single_of, solve_single
from rankrefine_jax._models.calibrated.result import read
from rankrefine_jax._models.calibrated.single import Single
from rankrefine_jax._models.calibrated.version1 import FirstModel, FirstSingle, at_rank
from rankrefine_jax._models.sampling import transport
from rankrefine_jax._models.sampling.checking import Check, Target, check_batch
from rankrefine_jax._models.sampling.nuts import Settings
from rankrefine_jax._models.sampling.study import sample_noise, standard_normal
from rankrefine_jax._numerics import shapes

_ERRORS = np.linspace(-4.5, 4.5, 37)  # in standard deviations of the error in perception
_HALF_STEP = 1e-3


def calibrated_model(
    calibration: Calibration,
    prediction: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    std: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    query_on_left: ArrayLike | None = None,
    name: str = "y",
) -> Array:
    """The distribution that `posterior` integrates, as a NumPyro model. It returns the values.

    The arguments are those of `posterior`. The values may have point masses, so the site `name` is
    deterministic. The sampled sites, whose names start with `name`, are how each query is perceived
    and the noise in its value.

    A judge's lapses can leave separated modes, between which NUTS does not move. `posterior` is
    then the truth.
    """
    given = Given.of(
        prediction=prediction,
        ref_values=ref_values,
        outcomes=outcomes,
        std=std,
        weights=weights,
        judges=judges,
        query_on_left=query_on_left,
    )
    batch, dtype = (
        np.shape(given.per_comparison[1])[:-1],
        shapes.working_dtype(shapes.float_dtype(given)),
    )
    own = standard_normal(f"{name}_own", batch, dtype)
    if isinstance(calibration.model, FirstModel):
        found = map_singles(solve_single, calibration, given, block=256)
        return numpyro.deterministic(name, read(ndtr(own), found.cdf, found.nodes))

    opinions = standard_normal(f"{name}_opinions", (*batch, len(calibration.panel.voices)), dtype)
    evidence, warp, mean, noise = _joints(calibration, given, own, opinions)
    numpyro.factor(f"{name}_evidence", evidence)
    return numpyro.deterministic(name, _in_labels(warp, mean + sample_noise(name, noise)))


@jax.jit
def _in_labels(warp: Warp, latent: Array) -> Array:
    return warp.scale.observed(warp.inverse(latent))


@jax.jit
def _joints(
    calibration: Calibration, given: Given, own: Array, opinions: Array
) -> tuple[Array, Warp, Array, Noise]:
    """`_joint` for the whole batch. The warp and the noise's shape are the same for all."""
    calibration = _without_effects(calibration)
    singles, is_valid = map_singles(lambda *posed: posed, calibration, given, block=4096)
    joint = _joint
    for _ in own.shape:
        joint = jax.vmap(joint)
    evidence, mean, var = joint(singles, own, opinions)
    shared = singles.warp, singles.noise.wide_share
    warp, wide_share = jax.tree.map(lambda x: x[(0,) * own.ndim], shared)
    return jnp.where(is_valid, evidence, jnp.nan).sum(), warp, mean, Noise(var, wide_share)


def _without_effects(calibration: Calibration) -> Calibration:
    """A lone query is in no known group, so the groups' effects need not be copied for each."""
    model: Any = calibration.model
    effects = model.effects._replace(
        **{name: getattr(model.effects, name)[-2:] for name in model.effects._fields[2:]}
    )
    standards = model.standards._replace(groups=model.standards.groups[-1:])
    return calibration._replace(model=model._replace(effects=effects, standards=standards))


def _joint(single: Single, own: Array, opinions: Array) -> tuple[Array, Array, Array]:
    """The answers' log-likelihood, and the mean and variance of the warped value."""
    prior = single.prior
    away = jnp.sqrt(prior.perception.var) * own
    voiced = jnp.pad(jnp.sqrt(single.opinions[1:]) * opinions, (1, 0))
    evidence = single.log_likelihoods((prior.perception.mean + away + voiced)[:, None]).sum()
    slope, variances = given_perception(prior, single.noise)
    var = jnp.sum(variances * single.noise.shares)
    return evidence, single.offset + prior.signal.mean + slope * away, var


@functools.partial(jax.jit, static_argnames="settings")
def check_version_1(
    key: Array, calibration: Calibration, given: Given, settings: Settings
) -> Check:
    """Hold the median and the width from `posterior` against NUTS on each query's rank."""

    def make_target(*one: Any) -> Target:
        single, is_valid = single_of(calibration, Given(*one), shapes.float_dtype(given))
        assert isinstance(single, FirstSingle)
        found, (ranks, cdf) = solve_single(single, is_valid), single.integrate()
        errors, blunder = _ERRORS.astype(cdf.dtype), single.likelihood_table()[2]

        def log_density(rank: Array) -> Array:
            each = single.log_likelihood(single.centre(rank) + single.opinion.std * errors)
            usual = logsumexp(each + jax.nn.log_softmax(-(errors**2) / 2))
            prior = single.prior_masses(jnp.stack([rank - _HALF_STEP, rank + _HALF_STEP]))[0]
            evidence = jnp.logaddexp(jnp.log1p(-single.opinion.blunder) + usual, blunder)
            return jnp.log(prior + 1e-30) + evidence

        def to_offset(rank: Array) -> Array:
            return jnp.where(found.std == 0, 0, at_rank(single.scale.label, rank) - found.median)

        quantiles = jnp.interp(transport.PROBABILITIES.astype(cdf.dtype), cdf, ranks)
        return Target(log_density, quantiles, to_offset, found.median, found.std, found.status)

    batch = given.per_comparison[1].shape[:-1]
    return check_batch(key, make_target, batch, *given, settings, centre="median")

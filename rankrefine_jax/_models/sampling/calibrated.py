"""The calibrated posterior as a NumPyro model, and its quadrature checked against NUTS."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.nn import logsumexp
from jax.typing import ArrayLike
from numpyro.distributions import Logistic, Normal, StudentT, Uniform

from rankrefine_jax._models.calibrated import quadrature
from rankrefine_jax._models.calibrated.inference import posterior
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._models.calibrated.problem import Problem
from rankrefine_jax._models.calibrated.query import Compared, Given, Posed, Query, map_posed
from rankrefine_jax._models.calibrated.regressor import T_FREEDOM, T_SCALE
from rankrefine_jax._models.calibrated.scale import KNOTS, SPACING, at_score
from rankrefine_jax._models.sampling import transport
from rankrefine_jax._models.sampling.checking import Check, Target, check_batch
from rankrefine_jax._models.sampling.nuts import Settings

_ERRORS = np.linspace(-4.5, 4.5, 37)  # in standard deviations of the error in perception
_BLUNDERS = np.linspace(-8.0, 8.0, 513)  # in multiples of their range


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

    The arguments are those of `posterior`. The values have point masses, so the site `name` is
    deterministic. The sampled sites, whose names start with `name`, are each query's standardised
    miss, the error in how it is perceived, a blunder, and a lot that picks the prior's reading.

    A judge's lapses can leave separated modes, between which NUTS does not move. `posterior` is
    then the truth.
    """
    given = Given.of(prediction, ref_values, outcomes, std, weights, judges, query_on_left)
    batch = np.shape(given.compared.outcomes)[:-1]
    posed = map_posed(lambda posed: posed, calibration, given, block=4096)
    priors = {
        "miss": StudentT(T_FREEDOM, 0.0, T_SCALE),
        "error": Normal(),
        "blunder": Logistic(),
        "lot": Uniform(),
    }
    draws = [
        numpyro.sample(f"{name}_{site}", prior.expand(batch).to_event(len(batch)))
        for site, prior in priors.items()
    ]
    joint = _joint
    for _ in batch:
        joint = jax.vmap(joint)
    evidence, value = joint(posed, *(draw.astype(posed.prediction.dtype) for draw in draws))
    numpyro.factor(f"{name}_evidence", evidence.sum())
    return numpyro.deterministic(name, value)


def _joint(
    posed: Posed, miss: Array, error: Array, blunder: Array, lot: Array
) -> tuple[Array, Array]:
    """Both readings of the prior share one miss, which keeps the density continuous for NUTS."""
    problem = posed.problem
    prior, opinion, scale = problem.prior, problem.opinion, problem.scale
    reach = jnp.array([KNOTS[0] - 1e3, *KNOTS, KNOTS[-1] + 1e3], miss.dtype)
    direct = jnp.interp(
        prior.direct_mean + prior.direct_std * miss, at_score(scale.latent, reach), reach
    )
    scores = jnp.stack([direct, prior.ranked_mean + prior.ranked_std * miss])
    as_normal = Normal().log_prob(miss) - StudentT(T_FREEDOM, 0.0, T_SCALE).log_prob(miss)
    shares = jnp.stack([jnp.log(prior.direct_share), jnp.log1p(-prior.direct_share) + as_normal])

    centres = opinion.centre(at_score(scale.position, scores), problem.standing)
    each = shares + jnp.logaddexp(
        jnp.log1p(-opinion.blunder) + _log_likelihood(problem, centres + opinion.std * error),
        jnp.log(opinion.blunder) + _log_likelihood(problem, opinion.range * blunder[None]),
    )
    value = at_score(scale.label, jnp.where(lot < jax.nn.softmax(each)[0], direct, scores[1]))
    value = jnp.where(posed.is_certain, posed.prediction, value)
    return jnp.where(posed.is_valid, logsumexp(each), jnp.nan), value


def _log_likelihood(problem: Problem, perceived: Array) -> Array:
    met = jax.tree.map(lambda leaf: leaf[None], problem.met)
    gaps = problem.opinion.within_horizon(perceived)[:, None] - met.position
    return jnp.sum(met.weight * met.curve.log_likelihood(gaps, met.outcome), axis=1)


@functools.partial(jax.jit, static_argnames="settings")
def check(key: Array, calibration: Calibration, given: Given, settings: Settings) -> Check:
    """Hold the median and the width from `posterior` against NUTS on each query's score."""

    def make_target(query: Query, compared: Compared) -> Target:
        one = Given(query, compared)
        found = posterior(calibration, **one.query._asdict(), **one.compared._asdict())
        posed = map_posed(lambda posed: posed, calibration, one, block=4096)
        problem, dtype = posed.problem, posed.prediction.dtype
        integral = quadrature.integrate(problem)
        levels = transport.PROBABILITIES.astype(dtype)

        def to_offset(score: Array) -> Array:
            offset = at_score(problem.scale.label, score) - found.median
            return jnp.where(posed.is_certain, 0, offset)

        quantiles = jnp.interp(levels, integral.below, integral.scores)
        nodes = problem.opinion.range * _BLUNDERS.astype(dtype)
        blunder = logsumexp(
            _log_likelihood(problem, nodes), b=problem.opinion.blunder_masses(nodes)
        )
        log_density = functools.partial(_log_density, problem, blunder)
        return Target(log_density, quantiles, to_offset, found.median, found.std, found.status)

    batch = given.compared.outcomes.shape[:-1]
    return check_batch(
        key, make_target, batch, given.query, given.compared, settings, centre="median"
    )


def _log_density(problem: Problem, blunder: Array, score: Array) -> Array:
    """Of the score, with the error in perception summed over fixed nodes."""
    scale, opinion, errors = problem.scale, problem.opinion, _ERRORS.astype(score.dtype)
    cell = jnp.clip(jnp.floor((score - float(KNOTS[0])) / SPACING), 0, len(KNOTS) - 2)
    slope = jnp.diff(scale.latent)[cell.astype(jnp.int32)] / SPACING
    centre = opinion.centre(at_score(scale.position, score), problem.standing)
    each = _log_likelihood(problem, centre + opinion.std * errors)
    usual = logsumexp(each + jax.nn.log_softmax(-(errors**2) / 2))
    evidence = jnp.logaddexp(
        jnp.log1p(-opinion.blunder) + usual, jnp.log(opinion.blunder) + blunder
    )
    return problem.prior.log_density(score, at_score(scale.latent, score), slope) + evidence

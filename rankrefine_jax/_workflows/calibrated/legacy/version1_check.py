"""The model of version 1 against NUTS."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.posteriors import Batch, query_reader, solve_query
from rankrefine_jax._models.sampling import transport
from rankrefine_jax._models.sampling.checking import Check, Target, check_batch
from rankrefine_jax._models.sampling.nuts import Settings
from rankrefine_jax._numerics import shapes
from rankrefine_jax._workflows.calibrated.legacy.version1_model import FirstQuery, at_rank

_ERRORS = np.linspace(-4.5, 4.5, 37)  # in standard deviations of the error in perception
_HALF_STEP = 1e-3


@functools.partial(jax.jit, static_argnames="settings")
def check(key: Array, calibration: Calibration, given: Batch, settings: Settings) -> Check:
    """Hold the median and the width from `posterior` against NUTS on each query's rank."""

    def make_target(*one: Any) -> Target:
        query, is_valid = query_reader(calibration, shapes.float_dtype(given))(Batch(*one))
        assert isinstance(query, FirstQuery)
        found, (ranks, cdf) = solve_query(query, is_valid), query.integrate()
        errors, blunder = _ERRORS.astype(cdf.dtype), query.likelihood_table()[2]

        def log_density(rank: Array) -> Array:
            each = query.log_likelihood(query.centre(rank) + query.opinion.std * errors)
            usual = logsumexp(each + jax.nn.log_softmax(-(errors**2) / 2))
            prior = query.prior_masses(jnp.stack([rank - _HALF_STEP, rank + _HALF_STEP]))[0]
            evidence = jnp.logaddexp(jnp.log1p(-query.opinion.blunder) + usual, blunder)
            return jnp.log(prior + 1e-30) + evidence

        def to_offset(rank: Array) -> Array:
            return jnp.where(found.std == 0, 0, at_rank(query.scale.label, rank) - found.median)

        quantiles = jnp.interp(transport.PROBABILITIES.astype(cdf.dtype), cdf, ranks)
        return Target(log_density, quantiles, to_offset, found.median, found.std, found.status)

    batch = given.per_comparison[1].shape[:-1]
    return check_batch(key, make_target, batch, *given, settings, centre="median")

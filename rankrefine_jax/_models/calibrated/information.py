"""`information_gain`: what one more comparison would tell about a query."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr, ndtr
from jax.typing import ArrayLike
from jaxtyping import Float

from rankrefine_jax._models.calibrated import quadrature
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._models.calibrated.perception import find_window
from rankrefine_jax._models.calibrated.query import Given, Posed, map_posed
from rankrefine_jax._models.calibrated.scale import at_score
from rankrefine_jax._numerics import shapes

# Standard normal nodes: of the posterior's quantiles, and of the error in perception at each.
_QUANTILES = np.linspace(-3.2, 3.2, 48)
_ERRORS = np.linspace(-3.0, 3.0, 16)


def information_gain(
    calibration: Calibration,
    prediction: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    candidates: ArrayLike,
    *,
    threshold: ArrayLike | None = None,
    std: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    query_on_left: ArrayLike | None = None,
) -> Float[Array, "*batch candidates"]:
    """The mutual information, in nats, between a query's value and one more answer about it.

    It is `H(E p) - E H(p)`, where `p` is the chance of a win given the query's value and the
    answers so far, `H` the binary entropy, and `E` the mean over the posterior. The gain dies out
    once a judge's fixed opinion of the query is known, however uncertain the value still is.

    Args:
        candidates: the values of the references that the typical judge could be asked about,
            shape `(c,)`.
        threshold: a scalar. If given, only what the answer tells of `value > threshold` counts.

    The other arguments are those of `posterior`. A query with invalid inputs gets NaN.

    With no answers yet, the reference nearest the prediction tells most:

    >>> import rankrefine_jax as rr
    >>> values = np.arange(20.0)
    >>> left, right = np.nonzero(~np.eye(20, dtype=bool))
    >>> calibration = rr.calibrate(values, left, right, left > right)
    >>> gain = rr.information_gain(calibration, 7.0, [], [], values, std=2.0)
    >>> int(gain.argmax())
    7
    """
    given = Given.of(prediction, ref_values, outcomes, std, weights, judges, query_on_left)
    threshold = None if threshold is None else shapes.as_operand("threshold", threshold)
    return _gain(calibration, given, shapes.as_operand("candidates", candidates), threshold)


@jax.jit
def _gain(
    calibration: Calibration, given: Given, candidates: Array, threshold: Array | None
) -> Array:
    if candidates.ndim != 1:
        raise ValueError(f"candidates must have shape (c,), not {candidates.shape}.")
    if threshold is not None and threshold.ndim:
        raise ValueError(f"threshold must be a scalar, not of shape {threshold.shape}.")

    def gain_of(posed: Posed) -> Array:
        problem, dtype = posed.problem, posed.prediction.dtype
        quantiles, errors = (jnp.asarray(nodes, dtype) for nodes in (_QUANTILES, _ERRORS))
        integral = quadrature.integrate(problem)
        scores = jnp.interp(ndtr(quantiles), integral.below, integral.scores)
        masses = jax.nn.softmax(-(quantiles**2) / 2)

        centres = problem.opinion.centre(at_score(problem.scale.position, scores), problem.standing)
        perceived = centres[:, None] + problem.opinion.std * errors[None, :]
        window, table = jax.lax.stop_gradient(find_window(problem.met, problem.opinion))
        chances = jax.nn.softmax(window.read(table, perceived) - errors[None, :] ** 2 / 2, axis=1)

        typical = jax.tree.map(lambda habit: habit[0].astype(dtype), calibration.judges)
        gaps = (
            problem.opinion.within_horizon(perceived)[None]
            - problem.scale.locate(candidates.astype(dtype))[:, None, None]
        )
        wins = typical.curve(jnp.zeros((), dtype)).win_probability(gaps)
        wins = jnp.sum(wins * chances[None], axis=-1)

        if threshold is not None:
            is_above = at_score(problem.scale.label, scores) > threshold.astype(dtype)
            sides = jnp.where(jnp.stack([~is_above, is_above]), masses[None], 0)
            masses = sides.sum(axis=1)
            wins = jnp.where(masses[None] > 0, wins @ sides.T / (masses[None] + 1e-30), 0.5)
        gain = jnp.maximum(_entropy(wins @ masses) - _entropy(wins) @ masses, 0)
        return jnp.where(posed.is_valid, jnp.where(posed.is_certain, 0, gain), jnp.nan)

    gains = map_posed(gain_of, calibration, given, block=1024 // max(len(candidates), 1))
    return gains.astype(shapes.float_dtype(given))


def _entropy(probability: Array) -> Array:
    return entr(probability) + entr(1 - probability)

"""`information_gain`: what one more comparison would tell about a query."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr, ndtr
from jax.typing import ArrayLike
from jaxtyping import Float

from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.queries import Given, map_singles
from rankrefine_jax._models.calibrated.single import Single
from rankrefine_jax._models.calibrated.version1 import FirstSingle
from rankrefine_jax._numerics import shapes

# The posterior is taken at the quantiles of these standard normal nodes.
_QUANTILES, _QUANTILES_OF_VERSION_1 = np.linspace(-4.2, 4.2, 56), np.linspace(-3.2, 3.2, 48)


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
    given = Given.of(
        prediction=prediction,
        ref_values=ref_values,
        outcomes=outcomes,
        std=std,
        weights=weights,
        judges=judges,
        query_on_left=query_on_left,
    )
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

    def gain_of(single: Single | FirstSingle, is_valid: Array) -> Array:
        dtype = single.met.prediction.dtype
        nodes = _QUANTILES if isinstance(single, Single) else _QUANTILES_OF_VERSION_1
        quantiles = jnp.asarray(nodes, dtype)
        labels, wins = single.wins(ndtr(quantiles), candidates.astype(dtype))
        masses = jax.nn.softmax(-(quantiles**2) / 2)
        if threshold is not None:
            is_above = labels > threshold.astype(dtype)
            sides = jnp.where(jnp.stack([~is_above, is_above]), masses[None], 0)
            masses = sides.sum(axis=1)
            wins = jnp.sum(wins[:, None] * sides[None], axis=-1) / (masses[None] + 1e-30)
            wins = jnp.where(masses[None] > 0, wins, 0.5)
        overall, each = (jnp.sum(x * masses[None], axis=1) for x in (wins, _entropy(wins)))
        return jnp.where(is_valid, jnp.maximum(_entropy(overall) - each, 0), jnp.nan)

    block = 8192 // max(len(candidates), 32)
    gains = map_singles(gain_of, calibration, given, block=block, may_tabulate=True)
    return gains.astype(shapes.float_dtype(given))


def _entropy(probability: Array) -> Array:
    probability = jnp.clip(probability, 1e-7, 1 - 1e-7)
    return entr(probability) + entr(1 - probability)

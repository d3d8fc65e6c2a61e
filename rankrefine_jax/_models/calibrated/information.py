"""`information_gain`: what one more comparison would tell about a query."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr
from jax.typing import ArrayLike
from jaxtyping import Float

from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.posteriors import Batch, map_queries
from rankrefine_jax._models.calibrated.query import Query
from rankrefine_jax._numerics import shapes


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

    >>> import numpy as np
    >>> import rankrefine_jax as rr
    >>> values = np.arange(20.0)
    >>> left, right = np.nonzero(~np.eye(20, dtype=bool))
    >>> calibration = rr.calibrate(values, left, right, left > right)
    >>> gain = rr.information_gain(calibration, 7.0, [], [], values, std=2.0)
    >>> int(gain.argmax())
    7
    """
    given = Batch.of(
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
    calibration: Calibration, given: Batch, candidates: Array, threshold: Array | None
) -> Array:
    if candidates.ndim != 1:
        raise ValueError(f"candidates must have shape (c,), not {candidates.shape}.")
    if threshold is not None and threshold.ndim:
        raise ValueError(f"threshold must be a scalar, not of shape {threshold.shape}.")

    def gain_of(query: Query, is_valid: Array) -> Array:
        dtype = query.comparisons.prediction.dtype
        labels, masses, wins = query.wins(candidates.astype(dtype))
        if threshold is not None:
            is_above = labels > threshold.astype(dtype)
            sides = jnp.where(jnp.stack([~is_above, is_above]), masses[None], 0)
            masses = sides.sum(axis=1)
            wins = jnp.sum(wins[:, None] * sides[None], axis=-1) / (masses[None] + 1e-30)
            wins = jnp.where(masses[None] > 0, wins, 0.5)
        overall, each = (jnp.sum(x * masses[None], axis=1) for x in (wins, _entropy(wins)))
        return jnp.where(is_valid, jnp.maximum(_entropy(overall) - each, 0), jnp.nan)

    block = 8192 // max(len(candidates), 32)
    gains = map_queries(gain_of, calibration, given, block=block, may_tabulate=True)
    return gains.astype(shapes.float_dtype(given))


def _entropy(probability: Array) -> Array:
    probability = jnp.clip(probability, 1e-7, 1 - 1e-7)
    return entr(probability) + entr(1 - probability)

"""`calibrate`: learn how far to trust the regressor and the judges."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rankrefine_jax._arrays import inputs
from rankrefine_jax._arrays.calibrated.fitting import fit
from rankrefine_jax._arrays.calibrated.model import Calibration
from rankrefine_jax._arrays.calibrated.sample import Observations
from rankrefine_jax._arrays.status import Status


def calibrate(
    ref_values: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    outcomes: ArrayLike,
    *,
    ref_prediction: ArrayLike | None = None,
    ref_std: ArrayLike | None = None,
    prediction: ArrayLike | None = None,
    std: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    n_judges: int | None = None,
) -> Calibration:
    """Fit the calibrated model to whatever is known of the regressor and the judges.

    Items are numbered from 0: the `n` references, then the `m` queries in `prediction`. Pairs of
    references measure the judge best. The queries' own comparisons can stand in for them, and also
    show the regressor's offset and how the queries differ from the references. A few hundred
    queries are enough; time and memory grow in proportion to the items and the comparisons.

    Args:
        ref_values: the references' values, `(n,)`. NaN marks padding.
        left: each comparison's left item, `(comparisons,)`.
        right: its right item. Two queries, or an item and itself, are passed over.
        outcomes: 1 where `left` was judged greater, 0 where smaller, any probability in between,
            and NaN for not asked.
        ref_prediction: out-of-sample predictions for the references, `(n,)`, NaN where unknown.
        ref_std: the regressor's standard deviations for them.
        prediction: the queries' predictions, `(m,)`. NaN marks padding.
        std: the regressor's standard deviations for the queries.
        weights: how many times each comparison counts. One judge's `r` answers to the same pair
            are one fact, and should each weigh `1 / r`.
        judges: who gave each answer, from 0 to `n_judges - 1`.
        n_judges: the number of judges, which `jit` needs as a Python integer.

    Returns:
        A `Calibration`. Its `status` may be a warning; with `Status.INVALID_INPUT`, `posterior`
        returns NaN.

    A judge orders all pairs of 20 references correctly:

    >>> import rankrefine_jax as rr
    >>> left, right = np.nonzero(~np.eye(20, dtype=bool))
    >>> calibration = rr.calibrate(np.arange(20.0), left, right, left > right)
    >>> rr.Status(calibration.status).name
    'OK'
    """
    if judges is not None and n_judges is None:
        if isinstance(judges, jax.core.Tracer):
            raise ValueError("Under jit or vmap, judges needs n_judges, a Python integer.")
        n_judges = int(np.max(judges, initial=0)) + 1
    numbers = {
        "ref_values": ref_values,
        "outcomes": outcomes,
        "ref_prediction": ref_prediction,
        "ref_std": ref_std,
        "prediction": prediction,
        "std": std,
        "weights": weights,
    }
    indices = {"left": left, "right": right, "judges": judges}
    return _calibrate(
        {name: inputs.as_operand(name, x) for name, x in numbers.items() if x is not None},
        {name: as_indices(name, x) for name, x in indices.items() if x is not None},
        n_judges=1 if judges is None else max(n_judges or 1, 1),
    )


def as_indices(name: str, value: Any) -> Any:
    """`value` as an array of integers, without the cost of a transfer."""
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integer indices, not dtype {array.dtype}.")
    return array.astype(np.int32)


@functools.partial(jax.jit, static_argnames="n_judges")
def _calibrate(numbers: dict[str, Array], indices: dict[str, Array], n_judges: int) -> Calibration:
    dtype = inputs.working_dtype(inputs.float_dtype(numbers))
    seen, is_valid = _observations({k: x.astype(dtype) for k, x in numbers.items()}, indices)
    is_valid &= jnp.all((seen.judges >= 0) & (seen.judges < n_judges))
    calibration = fit(seen, n_judges)
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(calibration)]).all()
    status = jnp.where(is_finite, calibration.status, Status.NOT_CONVERGED.value)
    return calibration._replace(status=jnp.where(is_valid, status, Status.INVALID_INPUT.value))


def _observations(
    numbers: dict[str, Array], indices: dict[str, Array]
) -> tuple[Observations, Array]:
    """Check the shapes, mask what is unusable, and say whether the values were in range."""
    ref_values, outcomes = numbers["ref_values"], numbers["outcomes"]
    prediction = numbers.get("prediction", jnp.zeros(0, ref_values.dtype))
    for name, array in (
        ("ref_values", ref_values),
        ("outcomes", outcomes),
        ("prediction", prediction),
    ):
        if array.ndim != 1:
            raise ValueError(f"{name} must have one axis, not shape {array.shape}.")
    if not len(ref_values):
        raise ValueError("ref_values is empty: calibrating needs references.")

    def like(name: str, model: Array, default: float) -> Array:
        given = numbers if name in numbers else indices
        dtype = jnp.int32 if isinstance(default, int) else model.dtype
        array = given.get(name, jnp.asarray(default, dtype))
        if array.shape not in ((), model.shape):
            raise ValueError(f"{name} must have shape {model.shape}, not {array.shape}.")
        return jnp.broadcast_to(array, model.shape)

    left, right, judges = (like(name, outcomes, 0) for name in ("left", "right", "judges"))
    weights = like("weights", outcomes, 1.0)
    predicted = jnp.concatenate([like("ref_prediction", ref_values, jnp.nan), prediction])
    std = jnp.concatenate([like("ref_std", ref_values, jnp.nan), like("std", prediction, jnp.nan)])
    is_present = ~jnp.isnan(jnp.concatenate([ref_values, prediction]))

    is_asked = ~jnp.isnan(outcomes) & (weights != 0)
    is_sound = (outcomes >= 0) & (outcomes <= 1) & inputs.is_positive(weights)
    for item in (left, right):
        is_sound &= (item >= 0) & (item < len(is_present)) & is_present[item]
    is_valid = jnp.all(is_sound | ~is_asked) & is_present[: len(ref_values)].any()
    is_valid &= ~(jnp.isinf(ref_values).any() | jnp.isinf(predicted).any())
    is_valid &= ~jnp.any((std < 0) | jnp.isinf(std))

    is_used = is_asked & is_sound & (left != right) & (jnp.minimum(left, right) < len(ref_values))
    # One comparison of weight 0 spares every later step the empty case.
    compared = (
        jnp.pad(jnp.where(is_used, x, 0), (0, 1)) for x in (left, right, outcomes, weights, judges)
    )
    items = (jnp.where(is_present, x, jnp.nan) for x in (predicted, std))
    return Observations(ref_values, *items, *compared), is_valid

"""`calibrate`: learn how far to trust the regressor and the judges."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from rankrefine_jax._models.calibrated.fit.arrangement import Arrangement, arrange
from rankrefine_jax._models.calibrated.fit.observations import Observations
from rankrefine_jax._models.calibrated.fit.optimisation import optimise
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._numerics import shapes


def calibrate(
    ref_values: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    outcomes: ArrayLike,
    *,
    ref_prediction: ArrayLike | None = None,
    ref_std: ArrayLike | None = None,
    groups: ArrayLike | None = None,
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
    It runs under `jit` and `vmap`. Under `grad` the calibration is a constant.

    Args:
        ref_values: the references' values, `(n,)`. NaN marks padding.
        left: each comparison's left item, `(comparisons,)`.
        right: its right item. Two queries, or an item and itself, are passed over.
        outcomes: 1 where `left` was judged greater, 0 where smaller, any probability in between,
            and NaN for not asked.
        ref_prediction: out-of-sample predictions for the references, `(n,)`, NaN where unknown.
        ref_std: the regressor's standard deviations for them.
        groups: a number for each reference's group, such as its chemical series. The members of a
            group then count as less than so many independent items.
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
    data = prepare(
        ref_values,
        left,
        right,
        outcomes,
        ref_prediction=ref_prediction,
        ref_std=ref_std,
        groups=groups,
        prediction=prediction,
        std=std,
        weights=weights,
        judges=judges,
        n_judges=n_judges,
    )
    return optimise(data)


def prepare(
    ref_values: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    outcomes: ArrayLike,
    *,
    ref_prediction: ArrayLike | None,
    ref_std: ArrayLike | None,
    groups: ArrayLike | None,
    prediction: ArrayLike | None,
    std: ArrayLike | None,
    weights: ArrayLike | None,
    judges: ArrayLike | None,
    n_judges: int | None,
) -> Arrangement:
    """Check the arguments of `calibrate`, and arrange them for the optimiser."""
    if judges is not None and n_judges is None:
        if isinstance(judges, jax.core.Tracer):
            raise ValueError("Under jit or vmap, judges needs n_judges, a Python integer.")
        n_judges = int(np.max(judges, initial=0)) + 1
    n_judges = 1 if judges is None else max(n_judges or 1, 1)
    references = {
        "ref_values": ref_values,
        "ref_prediction": ref_prediction,
        "ref_std": ref_std,
        "groups": groups,
    }
    queries = {"prediction": np.zeros(0, bool) if prediction is None else prediction, "std": std}
    answers = {"outcomes": outcomes, "weights": weights}
    numbers = [
        {name: shapes.as_operand(name, x) for name, x in table.items() if x is not None}
        for table in (references, queries, answers)
    ]
    indices = {"left": left, "right": right, "judges": 0 if judges is None else judges}
    numbers[-1] |= {name: as_indices(name, x) for name, x in indices.items()}
    for table in numbers:
        _check_shapes(table)
    if not len(numbers[0]["ref_values"]):
        raise ValueError("ref_values is empty: calibrating needs references.")
    given = {name: x for table in numbers for name, x in table.items()}
    dtype = shapes.working_dtype(shapes.float_dtype(given))
    return _on_host(functools.partial(_arrange, n_judges=n_judges, dtype=dtype), given)


def as_indices(name: str, value: Any) -> Any:
    """`value` as an array of integers, without the cost of a transfer."""
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integer indices, not dtype {array.dtype}.")
    return array.astype(np.int32)


def _check_shapes(table: dict[str, Any]) -> None:
    """The first array has one axis, and each of the others is like it or a scalar."""
    (first, shape), *others = ((name, np.shape(array)) for name, array in table.items())
    if len(shape) != 1:
        raise ValueError(f"{first} must have one axis, not shape {shape}.")
    for name, own in others:
        if own not in ((), shape):
            raise ValueError(f"{name} must have shape {shape}, like {first}, not {own}.")


def _arrange(
    given: dict[str, Any], n_judges: int, dtype: np.dtype, fixed_shapes: bool = True
) -> Arrangement:
    def column(name: str, like: str, default: float = np.nan) -> np.ndarray:
        return np.broadcast_to(np.asarray(given.get(name, default), float), np.shape(given[like]))

    def compared(name: str, default: float = np.nan) -> np.ndarray:
        # One comparison of weight 0 spares every later step the empty case.
        return np.append(column(name, "outcomes", default), 0)

    def stored(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype({"b": bool, "i": np.int32}.get(leaf.dtype.kind, dtype))

    seen = Observations(
        column("ref_values", "ref_values"),
        column("groups", "ref_values", 0),
        np.append(column("ref_prediction", "ref_values"), column("prediction", "prediction")),
        np.append(column("ref_std", "ref_values"), column("std", "prediction")),
        compared("left").astype(int),
        compared("right").astype(int),
        compared("outcomes"),
        compared("weights", 1.0),
        compared("judges").astype(int),
    )
    return jax.tree.map(stored, arrange(seen, n_judges, fixed_shapes=fixed_shapes))


def _on_host(function: Callable[..., Arrangement], given: dict[str, Any]) -> Arrangement:
    """Call NumPy code, under a transformation too.

    Arranging the data is many small steps, each run once: XLA would take seconds to compile them.
    """
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in given.values()):
        return function(given, fixed_shapes=False)
    types = function({name: np.zeros(np.shape(leaf)) for name, leaf in given.items()})
    return jax.pure_callback(function, types, lax.stop_gradient(given), vmap_method="sequential")

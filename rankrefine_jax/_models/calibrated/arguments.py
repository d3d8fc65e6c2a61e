"""The arguments of `infer` and `calibrate`: checked, made safe, and padded to a few shapes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated.arrangement.pairs import AnswerArrays
from rankrefine_jax._models.calibrated.arrangement.sample import room_for
from rankrefine_jax._models.calibrated.model.features import ItemArrays
from rankrefine_jax._numerics import shapes

MAX_SCORES, MAX_GROUPINGS = 128, 8
_INDICES = ("left", "right", "judges", "groups")


class Arrays(NamedTuple):
    """A study in which whatever was out of range is missing."""

    items: ItemArrays
    answers: AnswerArrays
    is_sound: Array  # each item's own inputs were in range
    is_valid: Array  # the values and the answers were


def as_indices(name: str, value: Any) -> Any:
    """`value` as an array of integers, without the cost of a transfer."""
    array = value if isinstance(value, jax.Array) else np.asarray(value)
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integer indices, not dtype {array.dtype}.")
    return array.astype(np.int32)


def checked(**given: Any) -> dict[str, Any]:
    """Those that are given. The first has one axis, and each other is like it or a scalar."""
    arrays = {
        name: as_indices(name, value) if name in _INDICES else shapes.as_operand(name, value)
        for name, value in given.items()
        if value is not None or name == next(iter(given))
    }
    (first, shape), *others = ((name, np.shape(array)) for name, array in arrays.items())
    if len(shape) != 1:
        raise ValueError(f"{first} must have one axis, not shape {shape}.")
    for name, own in others:
        limit = {"scores": MAX_SCORES, "groups": MAX_GROUPINGS}.get(name)
        if limit and len(own) == 2 and own[:1] == shape:
            if own[1] > limit:
                raise ValueError(f"{name} has {own[1]} columns, and the limit is {limit}.")
        elif own not in ((), shape):
            raise ValueError(f"{name} must have shape {shape}, like {first}, not {own}.")
    return arrays


def arrays_of(items: dict[str, Any], answers: dict[str, Any], dtype: np.dtype) -> Arrays:
    """From what `checked` gave. It stays in NumPy unless an array is traced."""
    xp: Any = jnp if any(isinstance(x, jax.core.Tracer) for x in (items | answers).values()) else np
    n, m = len(items["values"]), len(answers["outcomes"])
    sizes = room_for(items=n), room_for(answers=m)

    def column(name: str, default: float, padding: float) -> Any:
        source, rows, size = (
            (items, n, sizes[0]) if name in ItemArrays._fields else (answers, m, sizes[1])
        )
        array = xp.asarray(source.get(name, default), np.int32 if name in _INDICES else dtype)
        array = xp.broadcast_to(array, (rows, *array.shape[1:]))
        if name in ("scores", "groups") and array.ndim == 1:
            array = array[:, None][:, : int(name in source)]
        return xp.concatenate(
            [array, xp.full((size - rows, *array.shape[1:]), padding, array.dtype)]
        )

    values, prediction, std, scores = (
        column(name, np.nan, np.nan) for name in ("values", "prediction", "std", "scores")
    )
    is_sound = ~(xp.isinf(prediction) | xp.isinf(std) | (std < 0) | xp.isinf(scores).any(axis=1))
    prediction, std = (xp.where(is_sound, x, np.nan) for x in (prediction, std))
    safe = ItemArrays(
        xp.where(xp.isinf(values), np.nan, values),
        column("censored", 0, 0),
        prediction,
        std,
        xp.where(is_sound[:, None], scores, np.nan),
        column("groups", -1, -1),
    )

    left, right, judges = (column(name, 0, 0) for name in ("left", "right", "judges"))
    outcomes, weights = column("outcomes", np.nan, np.nan), column("weights", 1, 0)
    is_usable = (outcomes >= 0) & (outcomes <= 1) & (weights >= 0) & xp.isfinite(weights)
    is_usable &= (xp.minimum(left, right) >= 0) & (xp.maximum(left, right) < n)
    is_valid = xp.all(is_usable | xp.isnan(outcomes) | (weights == 0)) & ~xp.isinf(values).any()
    heard = AnswerArrays(
        *(xp.where(is_usable, x, 0) for x in (left, right, outcomes, weights, judges))
    )
    return Arrays(safe, heard, is_sound, is_valid)

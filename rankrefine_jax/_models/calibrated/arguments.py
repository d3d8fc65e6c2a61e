"""The arguments of `infer` and `calibrate`: checked, made safe, and padded to a few shapes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankrefine_jax._models.calibrated.arrangement import sample
from rankrefine_jax._models.calibrated.model.tables import Answers, Items, Labels, Tables
from rankrefine_jax._numerics import shapes

MAX_SCORES, MAX_GROUPINGS = 128, 8
MAX_FEATURES, MAX_DESCRIBED = 8192, 2**18  # the latter counts the items of a study with features
# Of measured groups, in all the groupings but the largest; and of those times the items.
MAX_LEVELS, MAX_CELLS = 2048, 2**28
_INDICES = ("left", "right", "judges", "groups")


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
        limit = {"scores": MAX_SCORES, "groups": MAX_GROUPINGS, "features": MAX_FEATURES}.get(name)
        if limit and len(own) == 2 and own[:1] == shape:
            if own[1] > limit:
                raise ValueError(f"{name} has {own[1]} columns, and the limit is {limit}.")
        elif own not in ((), shape):
            raise ValueError(f"{name} must have shape {shape}, like {first}, not {own}.")
    return arrays


def checked_answers(
    left: Any, right: Any, outcomes: Any, weights: Any, judges: Any
) -> dict[str, Any]:
    """Like `checked`. A study with none of these has no comparisons."""
    needed = {"outcomes": outcomes, "left": left, "right": right}
    absent = [name for name, value in needed.items() if value is None]
    if len(absent) == len(needed) and weights is None and judges is None:
        return checked(outcomes=np.zeros(0, bool), left=[], right=[])
    if absent:
        raise ValueError(f"Comparisons need left, right and outcomes, and {absent[0]} is missing.")
    return checked(**needed, weights=weights, judges=judges)


def tables_of(items: dict[str, Any], answers: dict[str, Any], dtype: np.dtype) -> Tables:
    """From what `checked` gave. A column stays in NumPy unless it depends on a traced one."""
    n, m = len(items["values"]), len(answers["outcomes"])

    def column(name: str, default: float, padding: float) -> Any:
        of_items = name in (*Items._fields, "values", "censored")
        source, rows = (items, n) if of_items else (answers, m)
        given, xp = source.get(name, default), _namespace(source.get(name))
        array = xp.asarray(given, np.int32 if name in _INDICES else dtype)
        array = xp.broadcast_to(array, (rows, *array.shape[1:]))
        if name in ("scores", "groups") and array.ndim == 1:
            array = array[:, None][:, : int(name in source)]
        size = sample.room_for(items=n) if of_items else sample.room_for(answers=m)
        return sample.padded(array, size, padding)

    prediction, std, scores = (column(x, np.nan, np.nan) for x in ("prediction", "std", "scores"))
    features = _blocks(items.get("features", {}), n, dtype)
    xp = _namespace(prediction, std, scores, *features.values())
    is_sound = ~(xp.isinf(prediction) | xp.isinf(std) | (std < 0) | xp.isinf(scores).any(axis=1))
    for name, block in features.items():
        if block.dtype != bool and (xp is jnp or np.isinf(block).any()):
            is_sound &= ~xp.isinf(block).any(axis=1)
            features[name] = xp.where(xp.isinf(block), np.nan, block)
    prediction, std = (xp.where(is_sound, x, np.nan) for x in (prediction, std))
    scores = xp.where(is_sound[:, None], scores, np.nan)

    values, censored = column("values", np.nan, np.nan), column("censored", 0, 0)
    left, right, judges = (column(name, 0, 0) for name in ("left", "right", "judges"))
    outcomes, weights = column("outcomes", np.nan, np.nan), column("weights", 1, 0)
    xp = _namespace(left, right, judges, outcomes, weights)
    is_usable = (outcomes >= 0) & (outcomes <= 1) & (weights > 0) & xp.isfinite(weights)
    is_usable &= (xp.minimum(left, right) >= 0) & (xp.maximum(left, right) < n)
    is_valid = xp.all(is_usable | xp.isnan(outcomes) | (weights == 0))
    return Tables(
        Items(prediction, std, scores, column("groups", -1, -1), features),
        _labels(values, censored),
        Answers(*(xp.where(is_usable, x, 0) for x in (left, right, outcomes, weights, judges))),
        is_sound,
        ~_namespace(values).isinf(values).any() & is_valid,
    )


def level_counts(tables: Tables) -> tuple[int, ...]:
    """The room for each grouping's measured groups. Where they are traced, it is for any."""
    groups, labels = tables.items.groups, tables.labels
    if _namespace(groups, labels.value) is np:
        measured = groups[labels.item[np.isfinite(labels.value)]]
        counts = [len(np.unique(x[x >= 0])) for x in measured.T]
        smaller = sum(counts) - max(counts, default=0)
        if smaller > (limit := min(MAX_LEVELS, MAX_CELLS // len(groups))):
            raise ValueError(
                f"Beside the largest grouping, {smaller:,} groups have references, and the limit "
                f"for so many items is {limit:,}. Leave a grouping out, or merge its groups."
            )
    else:
        is_traced = _namespace(groups) is jnp
        found = (
            [len(groups)] * groups.shape[1] if is_traced else [len(np.unique(x)) for x in groups.T]
        )
        room = min(MAX_LEVELS // 2, MAX_CELLS // len(groups))
        counts = [
            min(count, len(labels.item), count if g == np.argmax(found) else room)
            for g, count in enumerate(found)
        ]
    return tuple(min(sample.rounded_up(count, 64), sample.MAX_ITEMS) for count in counts)


def _blocks(given: Any, items: int, dtype: np.dtype) -> dict[str, Any]:
    """Named blocks of features, of which those of bits stay bits; or one array of numbers."""
    if not isinstance(given, dict):
        xp = _namespace(given)
        array = xp.broadcast_to(xp.asarray(given, dtype), (items, *np.shape(given)[1:]))
        given = {"features": array.reshape(items, -1)} if array.size else {}
    if given and items > MAX_DESCRIBED:
        raise ValueError(
            f"There are {items:,} items, and with features the limit is {MAX_DESCRIBED:,}. Fit on "
            "some of them, and give the others in batches under that calibration."
        )
    size = sample.room_for(items=items)
    return {
        name: sample.padded(x, size, 0)
        if x.dtype == bool
        else sample.padded(_namespace(x).asarray(x, dtype), size, np.nan)
        for name, x in given.items()
    }


def _labels(values: Any, censored: Any) -> Labels:
    """One exact label for each reference, or where the values are traced a row for every item."""
    xp = _namespace(values)
    item = np.flatnonzero(np.isfinite(values)) if xp is np else np.arange(len(values))
    size = sample.room_for(labels=len(item)) if xp is np else len(item)
    values = xp.where(xp.isinf(values), np.nan, values)
    exact = np.zeros(len(item), values.dtype)
    return sample.padded_labels(item, values[item], censored[item], exact, size=size)


def _namespace(*arrays: Any) -> Any:
    return jnp if any(isinstance(x, jax.core.Tracer) for x in arrays) else np

"""From the arguments of `posterior` to one query's integral, for all that shares its model."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated.calibration import as_indices
from rankrefine_jax._models.calibrated.judge import Curve
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._models.calibrated.perception import Met
from rankrefine_jax._models.calibrated.problem import Problem
from rankrefine_jax._numerics import blocks, shapes
from rankrefine_jax._numerics.status import Status

Result = TypeVar("Result")

_MOST_COMPARISONS = 2**17  # in a block


class Query(NamedTuple):
    prediction: Array
    std: Array | None


class Compared(NamedTuple):
    ref_values: Array
    outcomes: Array
    weights: Array | None
    judges: Array | None
    query_on_left: Array | None


class Given(NamedTuple):
    """The arguments that describe a batch of queries."""

    query: Query
    compared: Compared

    @classmethod
    def of(
        cls,
        prediction: Any,
        ref_values: Any,
        outcomes: Any,
        std: Any,
        weights: Any,
        judges: Any,
        query_on_left: Any,
    ) -> "Given":
        def optional(name: str, value: Any) -> Any:
            return None if value is None else shapes.as_operand(name, value)

        return cls(
            Query(shapes.as_operand("prediction", prediction), optional("std", std)),
            Compared(
                shapes.as_operand("ref_values", ref_values),
                shapes.as_operand("outcomes", outcomes),
                optional("weights", weights),
                None if judges is None else as_indices("judges", judges),
                optional("query_on_left", query_on_left),
            ),
        )


class Posed(NamedTuple):
    """One query, safe to compute with whatever its inputs were."""

    problem: Problem
    voice: Array  # each comparison's curve, as a place in `voices`
    prediction: Array
    is_certain: Array  # its std is 0
    is_valid: Array


def map_posed(
    function: Callable[[Posed], Result], calibration: Calibration, given: Given, *, block: int
) -> Result:
    """Apply `function` to each query, up to about `block` of them at a time."""
    calibration, (query, compared) = checked(calibration, given)
    *batch, k = compared.outcomes.shape
    # A gradient recomputes each block, since storing its terms would take queries x nodes x k.
    each = jax.checkpoint(lambda query, compared: function(_pose(calibration, query, compared)))
    return blocks.map_queries(
        each, tuple(batch), query, compared, block=min(block, _MOST_COMPARISONS // max(k, 1))
    )


def voices(calibration: Calibration, compared: Compared) -> Curve:
    """Every curve that these comparisons can have: each judge's, from each side."""
    entries = 1 if compared.judges is None else len(calibration.judges.skill)
    sides = np.array(
        [0] if compared.query_on_left is None else [-1, 1], calibration.scale.label.dtype
    )
    habits = jax.tree.map(lambda x: x[:entries].repeat(len(sides)), calibration.judges)
    return habits.curve(jnp.tile(sides, entries))


def checked(calibration: Calibration, given: Given) -> tuple[Calibration, Given]:
    """Check the shapes, and cast the calibration to the dtype of the work."""
    if not isinstance(calibration, Calibration):
        raise TypeError(f"calibration must come from calibrate, not be a {type(calibration)}.")
    if calibration.status.ndim:
        raise ValueError("calibration holds a batch of fits; use jax.vmap over them.")
    query, compared = given
    shape = shapes.check_comparisons(*compared[:3]).outcomes.shape
    for name, value in query._asdict().items():
        if value is not None:
            shapes.per_query(name, value, shape[:-1])
    for name in ("judges", "query_on_left"):
        value = getattr(compared, name)
        if value is not None:
            value = jnp.broadcast_to(value, shape[-1:]) if jnp.ndim(value) == 0 else value
            compared = compared._replace(**{name: shapes.per_comparison(name, value, shape)})

    dtype = shapes.working_dtype(shapes.float_dtype(given))
    calibration = jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, calibration
    )
    return calibration, Given(jax.tree.map(jnp.asarray, query), compared)


def _pose(calibration: Calibration, query: Query, compared: Compared) -> Posed:
    regressor, dtype = calibration.regressor, calibration.scale.label.dtype
    masked, is_valid = shapes.mask(shapes.Comparisons(*compared[:3]), dtype)
    prediction = query.prediction.astype(dtype)
    std = regressor.typical_std if query.std is None else query.std.astype(dtype)
    is_sound = jnp.isfinite(prediction) & jnp.isfinite(std) & (std >= 0)
    prediction = jnp.where(is_sound, prediction, regressor.pivot)
    std = jnp.where(is_sound, std, regressor.typical_std)
    standing = regressor.standing(prediction)

    judge = jnp.full(masked.weights.shape, -1) if compared.judges is None else compared.judges
    habits = calibration.judges.select(judge)
    weights = masked.weights
    if len(calibration.judges.skill) > 1 and compared.judges is not None:
        entry = jnp.clip(judge + 1, 0, len(calibration.judges.skill))
        answered = jax.ops.segment_sum(weights, entry, len(calibration.judges.skill) + 1)
        weights *= habits.discount(answered[entry])
    on_left = compared.query_on_left
    side = jnp.zeros_like(weights) if on_left is None else 2 * on_left.astype(dtype) - 1
    voice = calibration.judges.entry(judge)
    voice = voice if on_left is None else 2 * voice + (side > 0)

    problem = Problem(
        regressor.prior(prediction, standing, regressor.doubt(std)),
        standing,
        Met(
            calibration.scale.locate(masked.ref_values),
            masked.outcomes,
            weights,
            habits.curve(side),
        ),
        calibration.opinion,
        calibration.scale,
    )
    is_usable = calibration.status < Status.INVALID_INPUT.value
    return Posed(problem, voice, prediction, std == 0, is_valid & is_sound & is_usable)

"""The shape, dtype and masking rules that all array functions share.

`outcomes` has shape `(*batch, k)` and fixes both. Whatever else belongs to a comparison has `k` on
its last axis and broadcasts to `outcomes`; whatever belongs to a query broadcasts to `batch`.
Wrong shapes raise at trace time. Wrong values never raise: they give their own row a status.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Shape = tuple[int, ...]


class ComparisonArrays(NamedTuple):
    """Comparisons as given: shapes checked, but not broadcast, cast or masked."""

    ref_values: Array
    outcomes: Array
    weights: Array | None

    @property
    def batch(self) -> Shape:
        return self.outcomes.shape[:-1]


class Masked(NamedTuple):
    """Comparisons of one shape and dtype, all finite; an unusable one has weight 0."""

    ref_values: Array
    outcomes: Array
    weights: Array

    @property
    def n_used(self) -> Array:
        return jnp.sum(self.weights > 0, axis=-1, dtype=jnp.int32)


def as_operand(name: str, value: Any) -> Any:
    """`value` as `jit` can take it, without the cost of a transfer. A list becomes one array."""
    if isinstance(value, jax.Array | float):
        return value
    if isinstance(value, int):
        return float(value)
    try:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
        array = jnp.asarray(value) if traced else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        found = "None" if value is None else f"dtype {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, not {found}.")
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, array)
    if array.dtype.kind in "iu" and jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        return array.astype(np.float32)  # JAX would wrap 64-bit integers around to 32 bits.
    return array


def as_array(name: str, value: Any) -> Array:
    """`value` as a JAX array of real numbers; a Python scalar stays weakly typed."""
    array = jnp.asarray(as_operand(name, value))
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name} must hold real numbers, not dtype {array.dtype}.")
    return array


def float_dtype(*values: Any) -> np.dtype:
    """The dtype of results: the widest among the floating arrays in these pytrees.

    Integers, booleans and Python scalars have no say. With nothing else, it is JAX's default.
    """
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(values)]
    floats = [t.dtype for t in types if jnp.issubdtype(t.dtype, jnp.floating) and not t.weak_type]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(float, *floats)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype to compute in: half precision is too coarse for a solver."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def per_query(name: str, value: Any, batch: Shape) -> Array:
    """`value` as an array, checked to broadcast to `batch` but left in its own shape."""
    array = as_array(name, value)
    if not _broadcasts_to(array.shape, batch):
        raise ValueError(
            f"{name} has shape {array.shape}, which does not broadcast to {batch}, the shape of "
            "outcomes without its last axis."
        )
    return array


def per_comparison(name: str, value: Any, shape: Shape) -> Array:
    """`value` as an array, checked to end in `k` and broadcast to `shape`, that of `outcomes`."""
    array = as_array(name, value)
    if array.shape[-1:] != shape[-1:] or not _broadcasts_to(array.shape, shape):
        raise ValueError(
            f"{name} has shape {array.shape}, but must have {shape[-1]} comparisons on its last "
            f"axis and broadcast to {shape}, the shape of outcomes."
        )
    return array


def check_comparisons(
    ref_values: Any, outcomes: Any, weights: Any = None, *, name: str = "ref_values"
) -> ComparisonArrays:
    """Check the shapes of the comparisons; `name` is what errors call `ref_values`."""
    outcomes = as_array("outcomes", outcomes)
    if outcomes.ndim == 0:
        raise ValueError("outcomes must have shape (*batch, k), with k comparisons, not a scalar.")
    return ComparisonArrays(
        per_comparison(name, ref_values, outcomes.shape),
        outcomes,
        None if weights is None else per_comparison("weights", weights, outcomes.shape),
    )


def mask(comparisons: ComparisonArrays, dtype: np.dtype) -> tuple[Masked, Array]:
    """Make comparisons safe to compute with, and say for each query whether they were valid.

    The inputs are replaced, not the terms computed from them: a NaN that is masked only at the
    output still reaches the gradient. A sound comparison of weight 0 is left as it is, so that its
    weight keeps its true derivative.
    """
    outcomes = comparisons.outcomes.astype(dtype)
    ref_values = jnp.broadcast_to(comparisons.ref_values.astype(dtype), outcomes.shape)
    given = jnp.ones((), dtype) if comparisons.weights is None else comparisons.weights
    weights = jnp.broadcast_to(given.astype(dtype), outcomes.shape)

    sound = (outcomes >= 0) & (outcomes <= 1) & jnp.isfinite(ref_values)
    sound &= (weights >= 0) & jnp.isfinite(weights)
    valid = jnp.all(sound | jnp.isnan(outcomes) | (weights == 0), axis=-1)
    return Masked(*(jnp.where(sound, x, 0) for x in (ref_values, outcomes, weights))), valid


def is_positive(value: Array) -> Array:
    """Whether `value` is finite and above 0."""
    return (value > 0) & jnp.isfinite(value)


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, full) for size, full in sizes)

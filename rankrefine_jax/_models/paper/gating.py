"""`gate`: trust a fitted temperature only as far as the judge's accuracy warrants."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rankrefine_jax._numerics import shapes


def gate(
    temperature: ArrayLike, accuracy: ArrayLike, *, gamma: ArrayLike = 2.0, unit: ArrayLike = 1.0
) -> Float[Array, "*batch"]:
    """The paper's gated temperature, which moves from `unit` to `temperature` as accuracy grows.

        g = max(0, 2 * accuracy - 1) ** gamma
        gate = (1 - g) * unit + g * temperature

    Args:
        temperature: the fitted temperature, above 0.
        accuracy: the judge's accuracy, from 0 to 1.
        gamma: at least 1. The larger it is, the more accurate a judge must be to open the gate.
        unit: the temperature of a judge no better than a coin, in label units. The paper's 1 makes
            the result depend on those units; the labels' spread does not.

    The arguments broadcast together. A value out of range raises `ValueError`, or gives NaN if it
    is traced. NaN, as from a failed fit, gives NaN.

    >>> import rankrefine_jax as rr
    >>> rr.gate(0.2, [0.5, 0.75, 1.0])
    Array([1. , 0.8, 0.2], dtype=float32)
    """
    given = {"temperature": temperature, "accuracy": accuracy, "gamma": gamma, "unit": unit}
    arrays = {name: shapes.as_array(name, value) for name, value in given.items()}
    sizes = {name: array.shape for name, array in arrays.items()}
    try:
        shape = jnp.broadcast_shapes(*sizes.values())
    except ValueError:
        raise ValueError(f"These shapes do not broadcast together: {sizes}.") from None
    dtype = shapes.float_dtype(arrays)
    arrays = {name: jnp.broadcast_to(x.astype(dtype), shape) for name, x in arrays.items()}

    rules = {
        "temperature": ("finite and above 0", shapes.is_positive(arrays["temperature"])),
        "accuracy": ("between 0 and 1", (arrays["accuracy"] >= 0) & (arrays["accuracy"] <= 1)),
        "gamma": ("at least 1", arrays["gamma"] >= 1),
        "unit": ("finite and above 0", shapes.is_positive(arrays["unit"])),
    }
    valid = jnp.ones(shape, bool)
    for name, (rule, holds) in rules.items():
        broken = ~holds & ~jnp.isnan(arrays[name])
        if not isinstance(broken, jax.core.Tracer) and broken.any():
            found = jax.lax.stop_gradient(arrays[name])[broken][0]
            raise ValueError(f"{name} must be {rule}, not {found:g}.")
        valid &= holds
    return jnp.where(valid, _blend(*(jnp.where(valid, x, 1) for x in arrays.values())), jnp.nan)


def _blend(temperature: Array, accuracy: Array, gamma: Array, unit: Array) -> Array:
    edge = 2 * accuracy - 1
    opening = jnp.where(edge > 0, jnp.where(edge > 0, edge, 1) ** gamma, 0)
    return (1 - opening) * unit + opening * temperature

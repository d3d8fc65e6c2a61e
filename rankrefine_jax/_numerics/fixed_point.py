"""Iterate a contraction until it settles, with derivatives by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

State = TypeVar("State")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def fixed_point(
    step: Callable[[Any, State], State],
    distance: Callable[[Any, State, State], Array],
    tolerance: float,
    max_steps: int,
    given: Any,
    start: State,
) -> tuple[State, Array, Array]:
    """The state that `step(given, state)` keeps, the steps taken, and whether it was reached."""
    step_here, distance_here = functools.partial(step, given), functools.partial(distance, given)
    state, steps, moved = iterate(step_here, distance_here, start, tolerance, max_steps)
    return state, steps, moved <= tolerance


@fixed_point.defjvp
def _fixed_point_jvp(
    step: Callable[..., Any],
    distance: Callable[..., Array],
    tolerance: float,
    max_steps: int,
    primals: tuple[Any, Any],
    tangents: tuple[Any, Any],
) -> tuple[Any, Any]:
    state, steps, has_settled = fixed_point(step, distance, tolerance, max_steps, *primals)
    _, push = jax.jvp(lambda given: step(given, state), primals[:1], tangents[:1])
    _, carry = jax.linearize(functools.partial(step, primals[0]), state)
    # One vector, since JAX 0.6 cannot transpose the solve if a part of its result goes unused.
    push, unravel = ravel_pytree(push)

    def neumann_series(linear: Callable[[Array], Array], target: Array) -> Array:
        def improve(x: Array) -> Array:
            return x + target - linear(x)

        return iterate(improve, _relative_change, target, tolerance / 10, max_steps)[0]

    change = lax.custom_linear_solve(
        lambda x: x - ravel_pytree(carry(unravel(x)))[0], push, neumann_series, neumann_series
    )
    none = np.zeros((), jax.dtypes.float0)
    return (state, steps, has_settled), (unravel(change), none, none)


def iterate(
    step: Callable[[State], State],
    distance: Callable[[State, State], Array],
    start: State,
    tolerance: float,
    max_steps: int,
) -> tuple[State, Array, Array]:
    """The last state, the steps taken, and the last one's length. It has no reverse derivative."""

    def advance(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        old, steps, _ = carry
        new = step(old)
        return new, steps + 1, distance(old, new)

    def is_moving(carry: tuple[State, Array, Array]) -> Array:
        return (carry[1] < 2) | ((carry[2] > tolerance) & (carry[1] < max_steps))

    far = jnp.zeros((), jax.tree.leaves(start)[0].dtype)
    return lax.while_loop(is_moving, advance, (start, jnp.int32(0), far))


def _relative_change(old: Array, new: Array) -> Array:
    return jnp.linalg.norm(new - old) / (jnp.linalg.norm(new) + 1e-30)

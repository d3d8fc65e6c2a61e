"""NumPyro's NUTS on one query's posterior, as a pure function that `vmap` can batch."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.hmc import HMCState, hmc

from rankrefine_jax._models.sampling import transport

# Every target is nearly a standard normal, which three steps of this size cross. Tuning would only
# add noise, and the deepest tree in a block would hold up all the others.
_STEP_SIZE, _MAX_TREE_DEPTH = 0.9, 2


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How long to sample and how to judge the result. `mcmc.check` describes each."""

    chains: int = 4
    warmup: int = 100
    draws: int = 1000
    level: float = 0.9
    tolerance: float = 0.25

    def __post_init__(self) -> None:
        for name, least in {"chains": 2, "warmup": 0, "draws": 4}.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise ValueError(f"level must be a number between 0 and 1, not {self.level!r}.")
        if not (isinstance(self.tolerance, Real) and self.tolerance > 0):
            raise ValueError(f"tolerance must be a number above 0, not {self.tolerance!r}.")


class Draws(NamedTuple):
    """Evenly spaced steps of one query's chains. Each field has shape `(chains, draws)`."""

    z: Array  # on the sampler's own, nearly standard normal, scale
    diverged: Array


def extend(
    key: Array,
    log_density: Callable[[Array], Array],
    quantiles: Array,
    settings: Settings,
    earlier: Draws,
    stride: Array,
) -> tuple[Draws, Array]:
    """Run the chains to a length of `stride * settings.draws`, and keep every `stride`-th step.

    At a stride of 1 they start afresh. Otherwise they go on from `earlier`, the result at half the
    stride, so that a chain which found a far mode is not forgotten. `quantiles` are the density's,
    roughly, at `transport.PROBABILITIES`. Returns the draws, and the points that they stand for.
    """
    chex.assert_shape(quantiles, transport.PROBABILITIES.shape)
    to_point = transport.from_normal(quantiles)
    is_fresh = stride == 1

    def potential(z: Array) -> Array:
        point, log_jacobian = to_point(z.astype(quantiles.dtype))
        return -(log_density(point) + log_jacobian).astype(z.dtype)

    def run_chain(key: Array, earlier: Draws) -> Draws:
        start_key, key = jax.random.split(key)
        start, advance = hmc(potential, algo="NUTS")
        state = start(
            jnp.where(is_fresh, jax.random.uniform(start_key, minval=-2, maxval=2), earlier.z[-1]),
            num_warmup=0,
            step_size=_STEP_SIZE,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=_MAX_TREE_DEPTH,
            rng_key=jnp.where(is_fresh, key, jax.random.fold_in(start_key, stride)),
        )

        def step(number: Array, carry: tuple[HMCState, Draws]) -> tuple[HMCState, Draws]:
            state, kept = advance(carry[0]), carry[1]
            # Later steps overwrite the warm-up, and all but the last step of each stride.
            slot = jnp.maximum(number, 0) // stride
            return state, Draws(
                lax.dynamic_update_index_in_dim(kept.z, state.z.astype(kept.z.dtype), slot, 0),
                lax.dynamic_update_index_in_dim(kept.diverged, state.diverging, slot, 0),
            )

        thinned = jax.tree.map(lambda x: x.at[: len(x) // 2].set(x[1::2]), earlier)
        first = jnp.where(is_fresh, -settings.warmup, stride // 2 * settings.draws)
        return lax.fori_loop(first, stride * settings.draws, step, (state, thinned))[1]

    # NumPyro mixes dtypes and ranks freely.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        draws = jax.vmap(run_chain)(jax.random.split(key, settings.chains), earlier)
    points, _ = jax.vmap(jax.vmap(to_point))(draws.z.astype(quantiles.dtype))
    return draws, points

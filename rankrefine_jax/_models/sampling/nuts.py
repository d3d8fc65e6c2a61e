"""NumPyro's NUTS on one posterior, as a pure function that `vmap` can batch."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float
from numpyro.infer.hmc import HMCState, hmc

from rankrefine_jax._numerics.shapes import Shape

# One variable alone is nearly a standard normal, which three steps of this size cross. Tuning would
# only add noise, and the deepest tree in a block would hold up all the others.
_STEP_SIZE, _DEPTH = 0.9, 2
# Several are correlated, so their step is tuned during a longer warm-up.
_JOINT_DEPTH, _LEAST_JOINT_WARM_UP = 6, 300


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
    """Evenly spaced steps of some chains, on the sampler's own, nearly standard normal, scale."""

    z: Float[Array, "chains draws *watched"]
    diverged: Bool[Array, "chains draws"]
    last: Float[Array, "chains *variables"]
    step_size: Float[Array, " chains"]

    @classmethod
    def blank(cls, settings: Settings, variables: Shape = (), watched: Shape = ()) -> "Draws":
        shape = settings.chains, settings.draws
        last, step_size = jnp.zeros((shape[0], *variables)), jnp.zeros(shape[0])
        return cls(jnp.zeros(shape + watched), jnp.zeros(shape, bool), last, step_size)


def extend(
    key: Array,
    log_density: Callable[[Array], Array],
    settings: Settings,
    earlier: Draws,
    stride: Array,
    watched: Any = ...,
) -> Draws:
    """Run the chains to a length of `stride * settings.draws`, and keep every `stride`-th step.

    At a stride of 1 they start afresh. Otherwise they go on from `earlier`, the result at half the
    stride, so that a chain which found a far mode is not forgotten. `watched` indexes the variables
    whose draws are kept.
    """
    is_fresh, is_joint = stride == 1, earlier.last.ndim > 1
    warmup = max(settings.warmup, _LEAST_JOINT_WARM_UP) if is_joint else settings.warmup

    def run_chain(key: Array, earlier: Draws) -> Draws:
        start_key, key = jax.random.split(key)
        start, advance = hmc(lambda z: -log_density(z).astype(z.dtype), algo="NUTS")
        scattered = jax.random.uniform(start_key, earlier.last.shape, minval=-2, maxval=2)
        state = start(
            jnp.where(is_fresh, scattered, earlier.last),
            num_warmup=warmup if is_joint else 0,
            step_size=jnp.where(is_fresh, _STEP_SIZE, earlier.step_size),
            adapt_step_size=is_joint,
            adapt_mass_matrix=False,
            max_tree_depth=_JOINT_DEPTH if is_joint else _DEPTH,
            rng_key=jnp.where(is_fresh, key, jax.random.fold_in(start_key, stride)),
        )
        state = state._replace(i=jnp.where(is_fresh, state.i, warmup))  # Tune only once.

        def step(number: Array, carry: tuple[HMCState, Draws]) -> tuple[HMCState, Draws]:
            state, kept = advance(carry[0]), carry[1]
            # Later steps overwrite the warm-up, and all but the last step of each stride.
            slot = jnp.maximum(number, 0) // stride
            return state, Draws(
                lax.dynamic_update_index_in_dim(kept.z, state.z[watched], slot, 0),
                lax.dynamic_update_index_in_dim(kept.diverged, state.diverging, slot, 0),
                state.z,
                state.adapt_state.step_size,
            )

        z, diverged = (x.at[: len(x) // 2].set(x[1::2]) for x in (earlier.z, earlier.diverged))
        thinned = earlier._replace(z=z, diverged=diverged)
        first = jnp.where(is_fresh, -warmup, stride // 2 * settings.draws)
        return lax.fori_loop(first, stride * settings.draws, step, (state, thinned))[1]

    # NumPyro mixes dtypes and ranks freely.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.vmap(run_chain)(jax.random.split(key, settings.chains), earlier)

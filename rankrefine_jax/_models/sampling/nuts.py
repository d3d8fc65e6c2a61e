"""NumPyro's NUTS on one query's posterior, as a pure function that `vmap` can batch."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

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
    points: Array  # (chains, draws)
    scores: Array  # the same draws on the sampler's own, nearly normal, scale
    divergences: Array


def sample(
    key: Array, log_density: Callable[[Array], Array], quantiles: Array, settings: Settings
) -> Draws:
    """Draw from a density of one variable, given rough `quantiles` at `transport.PROBABILITIES`."""
    to_point = transport.from_normal(quantiles)

    def potential(score: Array) -> Array:
        point, log_jacobian = to_point(score.astype(quantiles.dtype))
        return -(log_density(point) + log_jacobian).astype(score.dtype)

    def run_chain(key: Array) -> tuple[Array, Array]:
        start_key, key = jax.random.split(key)
        start, advance = hmc(potential, algo="NUTS")
        state = start(
            jax.random.uniform(start_key, minval=-2, maxval=2),
            num_warmup=0,
            step_size=_STEP_SIZE,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=_MAX_TREE_DEPTH,
            rng_key=key,
        )

        def step(state: HMCState, _: None) -> tuple[HMCState, tuple[Array, Array]]:
            state = advance(state)
            return state, (state.z, state.diverging)

        _, (scores, diverged) = lax.scan(step, state, length=settings.warmup + settings.draws)
        return scores[settings.warmup :].astype(quantiles.dtype), diverged[settings.warmup :]

    # NumPyro mixes dtypes and ranks freely.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        scores, diverged = jax.vmap(run_chain)(jax.random.split(key, settings.chains))
    points, _ = jax.vmap(jax.vmap(to_point))(scores)
    return Draws(points, scores, diverged.sum(dtype=jnp.int32))

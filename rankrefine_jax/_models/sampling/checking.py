"""Sample a batch of posteriors, whatever their model, and hold an estimate of each against them."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from rankrefine_jax._models.sampling import nuts
from rankrefine_jax._numerics import blocks
from rankrefine_jax._numerics.shapes import Shape
from rankrefine_jax._numerics.status import Status

_GREATEST_R_HAT = 1.01
_LEAST_ESS = 400
_GREATEST_DIVERGENT_SHARE = 0.01


class Check(NamedTuple):
    """An estimate held against NUTS. Each field but `samples` has the shape of the batch.

    Attributes:
        value: the estimate that was checked.
        mean, median, std: of the samples.
        lower, upper: their central interval.
        mean_distance, median_distance: `value` less each of the two, in sampled deviations.
        width_ratio: the estimate's standard deviation over the sampled one.
        r_hat: the split R-hat, which is near 1 when the chains mix.
        ess: the effective sample size, of all the chains together.
        divergences: the draws whose trajectory diverged.
        converged: the sampler worked: `r_hat` is below 1.01, `ess` is at least 400, and at most
            1% of the draws diverged.
        agrees: the sampler worked, and the estimate matches it within the tolerance.
        status: `Status` codes. With an error the numbers are NaN and both verdicts false.
        samples: shape `(chains, draws, *batch)`, as ArviZ reads them.
    """

    value: Float[Array, "*batch"]
    mean: Float[Array, "*batch"]
    median: Float[Array, "*batch"]
    std: Float[Array, "*batch"]
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]
    mean_distance: Float[Array, "*batch"]
    median_distance: Float[Array, "*batch"]
    width_ratio: Float[Array, "*batch"]
    r_hat: Float[Array, "*batch"]
    ess: Float[Array, "*batch"]
    divergences: Int[Array, "*batch"]
    converged: Bool[Array, "*batch"]
    agrees: Bool[Array, "*batch"]
    status: Int[Array, "*batch"]
    samples: Float[Array, "chains draws *batch"]


class Target(NamedTuple):
    """One query's posterior, over any variable that suits it, and the estimate to check.

    A query with an error for its status still needs a harmless density and quantiles.
    """

    log_density: Callable[[Array], Array]
    quantiles: Array  # of that variable, roughly, at `transport.PROBABILITIES`
    to_offset: Callable[[Array], Array]  # from that variable to the label less `value`, elementwise
    value: Array
    std: Array
    status: Array


def check_batch(
    key: Array,
    make_target: Callable[[Any, Any], Target],
    batch: Shape,
    per_query: Any,
    per_comparison: Any,
    settings: nuts.Settings,
    *,
    centre: Literal["mean", "median"] = "mean",
) -> Check:
    """Check `make_target(per_query, per_comparison)` for each query, as `map_queries` calls it.

    `centre` is what the estimate should match. Every query has chains of its own, so a hard
    posterior neither spoils the others nor hides among them.
    """

    def check_one(indexed: tuple[Array, Any], row: Any) -> Check:
        index, query = indexed
        target = make_target(query, row)
        own_key = jax.random.fold_in(key, index)
        draws = nuts.sample(own_key, target.log_density, target.quantiles, settings)
        return _summarise(draws, target, settings, centre)

    indices = jnp.arange(math.prod(batch), dtype=jnp.int32).reshape(batch)
    k = max((leaf.shape[-1] for leaf in jax.tree.leaves(per_comparison)), default=1)
    given = lax.stop_gradient(((indices, per_query), per_comparison))
    width = 4 * settings.chains * max(k, 32)  # The sampler holds several arrays of each width.
    result = blocks.map_queries(
        check_one, batch, *given, block=blocks.BLOCK_ELEMENTS // max(1, width)
    )
    return result._replace(samples=jnp.moveaxis(result.samples, (-2, -1), (0, 1)))


def _summarise(draws: nuts.Draws, target: Target, settings: nuts.Settings, centre: str) -> Check:
    offsets = target.to_offset(draws.points)
    scalar = jax.ShapeDtypeStruct((), draws.scores.dtype)
    r_hat, ess = jax.pure_callback(
        _mixing, (scalar, scalar), draws.scores, vmap_method="broadcast_all"
    )
    probabilities = jnp.array([0.5 - settings.level / 2, 0.5, 0.5 + settings.level / 2], ess.dtype)
    lower, median, upper = jnp.quantile(offsets, probabilities)
    mean, std = offsets.mean(), offsets.std(ddof=1)

    def in_deviations(length: Array, if_both_zero: float) -> Array:
        return jnp.where((std == 0) & (length == 0), if_both_zero, length / std)

    distances = {"mean": in_deviations(-mean, 0), "median": in_deviations(-median, 0)}
    width_ratio = in_deviations(target.std, 1)

    usable = target.status < Status.INVALID_INPUT.value
    converged = usable & (r_hat < _GREATEST_R_HAT) & (ess >= _LEAST_ESS)
    converged &= draws.divergences <= int(_GREATEST_DIVERGENT_SHARE * offsets.size)
    # Two standard errors of grace keep the sampler's own noise from flagging a query.
    allowed = settings.tolerance + 2 / jnp.sqrt(ess)
    agrees = converged & (jnp.abs(distances[centre]) <= allowed)
    agrees &= jnp.abs(jnp.log(width_ratio)) <= jnp.log1p(allowed)

    numbers = {
        "value": target.value,
        "mean": target.value + mean,
        "median": target.value + median,
        "std": std,
        "lower": target.value + lower,
        "upper": target.value + upper,
        "mean_distance": distances["mean"],
        "median_distance": distances["median"],
        "width_ratio": width_ratio,
        "r_hat": r_hat,
        "ess": ess,
        "samples": target.value + offsets,
    }
    return Check(
        **{name: jnp.where(usable, x, jnp.nan) for name, x in numbers.items()},
        divergences=draws.divergences,
        converged=converged,
        agrees=agrees,
        status=target.status,
    )


def _mixing(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """R-hat and the effective sample size of `(..., chains, draws)`, by NumPyro, on the host."""
    chains = np.moveaxis(np.asarray(scores, float), (-2, -1), (0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):  # A chain that never moved gives NaN.
        measures = split_gelman_rubin(chains), effective_sample_size(chains)
    return tuple(np.asarray(measure, scores.dtype) for measure in measures)

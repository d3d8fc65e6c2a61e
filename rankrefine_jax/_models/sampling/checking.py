"""Sample a batch of posteriors, whatever their model, and hold an estimate of each against them."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from rankrefine_jax._models.sampling import nuts, transport
from rankrefine_jax._numerics import blocks, shapes
from rankrefine_jax._numerics.shapes import Shape
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._numerics.stragglers import redo_once

_GREATEST_R_HAT = 1.01
_LEAST_ESS = 400
_GREATEST_DIVERGENT_SHARE = 0.01
_LONGEST_STRIDE = 32
# Chains times comparisons that run together. With few, one slow query holds up few others.
_ELEMENTS_AT_ONCE = 1024
_QUERIES_IN_BLOCK = 256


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


class _Progress(NamedTuple):
    draws: nuts.Draws
    check: Check


def as_estimate(estimate: Any) -> tuple[Any, Any] | None:
    if estimate is None:
        return None
    try:
        value, std = estimate
    except (TypeError, ValueError):
        raise TypeError("estimate must be a pair (value, std).") from None
    return shapes.as_operand("estimate", value), shapes.as_operand("estimate", std)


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
    posterior neither spoils the others nor hides among them. Chains that have not mixed are
    doubled in length, again and again, and thinned to the same number of draws.
    """
    indices = jnp.arange(math.prod(batch), dtype=jnp.int32).reshape(batch)
    per_query, per_comparison = lax.stop_gradient(((indices, per_query), per_comparison))
    k = max((leaf.shape[-1] for leaf in jax.tree.leaves(per_comparison)), default=1)
    at_once = max(1, _ELEMENTS_AT_ONCE // (settings.chains * max(k, 32)))

    def extend_one(
        indexed: tuple[Array, Any], row: Any, earlier: nuts.Draws, stride: Array
    ) -> _Progress:
        index, query = indexed
        target = make_target(query, row)
        chex.assert_shape([target.value, target.std, target.status], ())
        chex.assert_shape(target.quantiles, transport.PROBABILITIES.shape)
        to_point, dtype = transport.from_normal(target.quantiles), target.quantiles.dtype

        def log_density(z: Array) -> Array:
            point, log_jacobian = to_point(z.astype(dtype))
            return target.log_density(point) + log_jacobian

        draws = nuts.extend(jax.random.fold_in(key, index), log_density, settings, earlier, stride)
        offsets = target.to_offset(jax.vmap(jax.vmap(to_point))(draws.z.astype(dtype))[0])
        estimate = target.value, target.std, target.status
        return _Progress(draws, summarise(draws, offsets, *estimate, settings, centre))

    def check_block(block: blocks.Block) -> Check:
        given = block.of_queries(per_query), block.of_comparisons(per_comparison)

        @jax.jit  # Traced once, for the result's types and for the loop.
        def extend(draws: nuts.Draws, stride: Array, rows: Array) -> _Progress:
            indexed, row, earlier = jax.tree.map(lambda x: x[rows], (*given, draws))
            return jax.vmap(extend_one, (0, 0, 0, None))(indexed, row, earlier, stride)

        blank = jax.vmap(lambda: nuts.Draws.blank(settings), axis_size=block.size)()
        return _until_mixed(extend, blank, min(at_once, block.size), longest_stride(settings))

    result = blocks.map_blocks(check_block, batch, _QUERIES_IN_BLOCK)
    return result._replace(samples=jnp.moveaxis(result.samples, (-2, -1), (0, 1)))


def _until_mixed(
    extend: Callable[[nuts.Draws, Array, Array], _Progress],
    blank: nuts.Draws,
    at_once: int,
    longest: int,
) -> Check:
    """Run every query's chains, and then keep doubling those that have not mixed."""
    size, one = len(blank.z), jnp.int32(1)

    def double(carry: tuple[_Progress, Array, Array]) -> tuple[_Progress, Array, Array]:
        progress, is_waiting, stride = carry
        redo = functools.partial(extend, progress.draws, stride)
        progress = redo_once(redo, progress, is_waiting, at_once)
        return progress, needs_more(progress.check), 2 * stride

    types = extend(blank, one, jnp.arange(at_once, dtype=jnp.int32))
    nothing = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(size, *x.shape[1:])), types)
    if size == 0:
        return nothing.check
    first = nothing, ~nothing.check.converged, one
    return lax.while_loop(lambda carry: carry[2] <= longest, double, first)[0].check


def longest_stride(settings: nuts.Settings) -> int:
    """Thinning cannot make the effective sample much larger than the number of draws."""
    return _LONGEST_STRIDE if settings.chains * settings.draws >= _LEAST_ESS else 1


def needs_more(check: Check) -> Array:
    return (check.status < Status.INVALID_INPUT.value) & ~_has_mixed(check.r_hat, check.ess)


def _has_mixed(r_hat: Array, ess: Array) -> Array:
    return (r_hat < _GREATEST_R_HAT) & (ess >= _LEAST_ESS)


def summarise(
    draws: nuts.Draws,
    offsets: Array,
    value: Array,
    width: Array,
    status: Array,
    settings: nuts.Settings,
    centre: str,
) -> Check:
    """One query's verdict, from its chains and the labels that they stand for, less `value`."""
    divergences = draws.diverged.sum(dtype=jnp.int32)
    chex.assert_shape([offsets, draws.z, draws.diverged], (settings.chains, settings.draws))
    # In float32, because the callback's thread does not see a caller's `with jax.enable_x64()`.
    scalar = jax.ShapeDtypeStruct((), jnp.float32)
    measures = jax.pure_callback(
        _mixing, (scalar, scalar), draws.z.astype(jnp.float32), vmap_method="broadcast_all"
    )
    r_hat, ess = (measure.astype(offsets.dtype) for measure in measures)
    probabilities = jnp.array([0.5 - settings.level / 2, 0.5, 0.5 + settings.level / 2], ess.dtype)
    lower, median, upper = jnp.quantile(offsets, probabilities)
    mean, std = offsets.mean(), offsets.std(ddof=1)

    def in_deviations(length: Array, if_both_zero: float) -> Array:
        return jnp.where((std == 0) & (length == 0), if_both_zero, length / std)

    distances = {"mean": in_deviations(-mean, 0), "median": in_deviations(-median, 0)}
    width_ratio = in_deviations(width, 1)

    usable = status < Status.INVALID_INPUT.value
    converged = usable & _has_mixed(r_hat, ess)
    converged &= divergences <= int(_GREATEST_DIVERGENT_SHARE * offsets.size)
    # Two more standard errors keep the sampler's own noise from flagging a query.
    allowed = settings.tolerance + 2 / jnp.sqrt(ess)
    agrees = converged & (jnp.abs(distances[centre]) <= allowed)
    agrees &= jnp.abs(jnp.log(width_ratio)) <= jnp.log1p(allowed)

    numbers = {
        "value": value,
        "mean": value + mean,
        "median": value + median,
        "std": std,
        "lower": value + lower,
        "upper": value + upper,
        "mean_distance": distances["mean"],
        "median_distance": distances["median"],
        "width_ratio": width_ratio,
        "r_hat": r_hat,
        "ess": ess,
        "samples": value + offsets,
    }
    return Check(
        **{name: jnp.where(usable, x, jnp.nan) for name, x in numbers.items()},
        divergences=divergences,
        converged=converged,
        agrees=agrees,
        status=status,
    )


def _mixing(z: np.ndarray) -> tuple[np.ndarray, ...]:
    """R-hat and the effective sample size of `(..., chains, draws)`, by NumPyro, on the host."""
    chains = np.moveaxis(np.asarray(z, float), (-2, -1), (0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):  # A chain that never moved gives NaN.
        measures = split_gelman_rubin(chains), effective_sample_size(chains)
    return tuple(np.asarray(measure, z.dtype) for measure in measures)

"""The paper's posterior: a Gaussian from the regressor, times the comparisons' likelihood."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rankrefine_jax._numerics import likelihood, shapes
from rankrefine_jax._numerics.likelihood import Link, LogFunction
from rankrefine_jax._numerics.shapes import ComparisonArrays, Masked

Result = TypeVar("Result")


class Query(NamedTuple):
    """All that is known of a query apart from its comparisons."""

    prediction: Array
    std: Array
    temperature: Array
    prior: tuple[Array, Array] | None


class Gaussian(NamedTuple):
    mean: Array
    std: Array


class Form(NamedTuple):
    """What is no array: the link, and the prior if it is a function."""

    link: Link | LogFunction
    log_prior: LogFunction | None

    @property
    def has_functions(self) -> bool:
        return callable(self.link) or self.log_prior is not None


def form_of(link: Any, prior: Any) -> tuple[Form, Any]:
    """The form, and what it leaves of `prior` for `operands`."""
    if not callable(link):
        likelihood.check_link(link)
    return (Form(link, prior), None) if callable(prior) else (Form(link, None), prior)


def _elementwise(name: str, function: LogFunction) -> LogFunction:
    def checked(x: Array) -> Array:
        with jax.numpy_rank_promotion("allow"):
            result = shapes.as_array(f"What {name} returns", function(x))
        if result.shape != x.shape:
            raise ValueError(
                f"{name} must work elementwise, but given shape {x.shape} returned {result.shape}."
            )
        return result.astype(x.dtype)

    return checked


def jit_by_form(function: Callable[..., Result]) -> Callable[..., Result]:
    """`jit`, with static keywords. A caller's function is traced anew: its closure may change."""
    kept = functools.cache(lambda **static: jax.jit(functools.partial(function, **static)))

    def call(*arrays: Any, form: Form, **static: Any) -> Result:
        return (kept.__wrapped__ if form.has_functions else kept)(form=form, **static)(*arrays)

    return call


def log_posterior(
    y: ArrayLike,
    prediction: ArrayLike,
    std: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    prior: tuple[ArrayLike, ArrayLike] | LogFunction | None = None,
    link: Link | LogFunction = "logistic",
) -> Float[Array, "*leading_and_batch"]:
    """The unnormalised log-density, at `y`, of the posterior whose mode `refine` finds.

    With `F` the link's distribution function and `x_i = (y - ref_values_i) / temperature`:

        - (y - prediction)^2 / (2 std^2) - (y - prior_mean)^2 / (2 prior_std^2)
        + sum_i weights_i [outcomes_i log F(x_i) + (1 - outcomes_i) log F(-x_i)]

    A function for `link` stands for `log F`, and one for `prior` replaces the second term.

    `y` broadcasts against `batch` and may add leading axes, such as a grid of shape `(nodes, 1)`
    for a batch of shape `(n,)`. The other arguments are those of `refine`. A query with invalid
    input gets NaN, and one with `std = 0` gets `-inf` everywhere but at its prediction.

    >>> import rankrefine_jax as rr
    >>> rr.log_posterior([0.0, 1.0], 0.0, 1.0, [0.0], [1], temperature=1.0).round(3)
    Array([-0.693, -0.813], dtype=float32)
    """
    form, prior = form_of(link, prior)
    given = operands(prediction, std, ref_values, outcomes, temperature, weights, prior)
    return _log_posterior(shapes.as_operand("y", y), *given, form=form)


@jit_by_form
def _log_posterior(y: Array, query: Query, comparisons: ComparisonArrays, *, form: Form) -> Array:
    query, comparisons = check_shapes(query, comparisons)
    batch = comparisons.batch
    sizes = zip(reversed(y.shape), reversed(batch), strict=False)
    if any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"y has shape {y.shape}, but may only add leading axes to {batch}, the shape of "
            "outcomes without its last axis."
        )
    shape = jnp.broadcast_shapes(y.shape, batch)
    dtype = shapes.float_dtype(y, query, comparisons)
    working = shapes.working_dtype(dtype)

    query, masked, valid = mask_batch(query, comparisons, working)
    y = jnp.broadcast_to(y.astype(working), shape)
    with jax.numpy_rank_promotion("allow"):
        total = log_factors(y, query.temperature, masked, form)
        total += log_kernel(y, query.prediction, query.std)
        if query.prior is not None:
            total += log_kernel(y, *query.prior)
        return jnp.where(valid, total, jnp.nan).astype(dtype)


def log_factors(y: Array, temperature: Array, masked: Masked, form: Form) -> Array:
    """All of the log posterior but its Gaussians."""
    gaps = (y[..., None] - masked.ref_values) / temperature[..., None]
    link = _elementwise("link", form.link) if callable(form.link) else form.link
    terms = likelihood.weighted_log_likelihood(gaps, masked.outcomes, masked.weights, link)
    total = terms.sum(axis=-1)
    return total if form.log_prior is None else total + _elementwise("prior", form.log_prior)(y)


def log_kernel(y: Array, mean: Array, std: Array) -> Array:
    distance = (y - mean) / jnp.where(std > 0, std, 1)
    return jnp.where((std == 0) & (jnp.abs(distance) > 0), -jnp.inf, -distance * distance / 2)


def operands(
    prediction: Any,
    std: Any,
    ref_values: Any,
    outcomes: Any,
    temperature: Any,
    weights: Any,
    prior: Any,
) -> tuple[Query, ComparisonArrays]:
    """The arguments of `refine` as two pytrees that `jit` can take."""
    operand = shapes.as_operand
    if prior is not None:
        try:
            prior_mean, prior_std = prior
        except (TypeError, ValueError):
            raise TypeError("prior must be a pair (mean, std), a function, or None.") from None
        prior = operand("prior mean", prior_mean), operand("prior std", prior_std)
    query = Query(
        operand("prediction", prediction),
        operand("std", std),
        operand("temperature", temperature),
        prior,
    )
    return query, ComparisonArrays(
        operand("ref_values", ref_values),
        operand("outcomes", outcomes),
        None if weights is None else operand("weights", weights),
    )


def check_shapes(query: Query, comparisons: ComparisonArrays) -> tuple[Query, ComparisonArrays]:
    """The same pytrees with JAX arrays for leaves, or an error that names the misshapen one."""
    comparisons = shapes.check_comparisons(*comparisons)
    check = functools.partial(shapes.per_query, batch=comparisons.batch)
    prior = query.prior
    query = Query(
        check("prediction", query.prediction),
        check("std", query.std),
        check("temperature", query.temperature),
        None if prior is None else (check("prior mean", prior[0]), check("prior std", prior[1])),
    )
    return query, comparisons


def mask_query(query: Query, dtype: np.dtype) -> tuple[Query, Array]:
    """Cast queries, put harmless numbers in the invalid ones, and say which were valid."""
    query = jax.tree.map(lambda x: x.astype(dtype), query)
    valid = is_valid(query)
    return jax.tree.map(lambda x: jnp.where(valid, x, 1), query), valid


def mask_batch(
    query: Query, comparisons: ComparisonArrays, dtype: np.dtype
) -> tuple[Query, Masked, Array]:
    """Both made safe, and in the whole batch's shape; and which queries were valid."""
    query = jax.tree.map(lambda x: jnp.broadcast_to(x, comparisons.batch), query)
    query, valid_query = mask_query(query, dtype)
    masked, valid_comparisons = shapes.mask(comparisons, dtype)
    return query, masked, valid_query & valid_comparisons


def is_valid(query: Query) -> Array:
    """Whether each query's own numbers are in range."""
    valid = jnp.isfinite(query.prediction) & (query.std >= 0) & jnp.isfinite(query.std)
    valid &= shapes.is_positive(query.temperature)
    if query.prior is not None:
        valid &= jnp.isfinite(query.prior[0]) & shapes.is_positive(query.prior[1])
    return valid


def fold_prior(query: Query) -> Gaussian:
    """The product of the regressor's Gaussian and the prior."""
    regressor = Gaussian(query.prediction, query.std)
    if query.prior is None:
        return regressor
    # Starting from the narrower of the two keeps its digits, however far off the other is.
    prior, narrower = Gaussian(*query.prior), query.std <= query.prior[1]
    narrow = jax.tree.map(lambda a, b: jnp.where(narrower, a, b), regressor, prior)
    wide = jax.tree.map(lambda a, b: jnp.where(narrower, b, a), regressor, prior)
    ratio = jnp.square(narrow.std / wide.std)
    mean = narrow.mean + (wide.mean - narrow.mean) * (ratio / (1 + ratio))
    return Gaussian(mean, narrow.std / jnp.sqrt(1 + ratio))


def rank_terms(y: Array, masked: Masked, temperature: Array, link: Link) -> tuple[Array, Array]:
    """The comparisons' total gradient and curvature at `y`, in units of the temperature.

    `y` and `temperature` have the shape of the batch. Divide the results by `temperature` and by
    its square for the log-likelihood's slope and the ranking's information.
    """
    plateau, remainder, curvature = (
        term.sum(axis=-1) for term in comparison_terms(y, masked, temperature, link)
    )
    return plateau + remainder, curvature


def comparison_terms(y: Array, masked: Masked, temperature: Array, link: Link) -> list[Array]:
    """Each comparison's weighted gradient, in its two parts, and curvature."""
    chex.assert_shape([y, temperature], masked.outcomes.shape[:-1])
    gaps = (y[..., None] - masked.ref_values) / temperature[..., None]
    plateau, remainder = likelihood.gradient_parts(gaps, masked.outcomes, link)
    curvature = likelihood.curvature(gaps, masked.outcomes, link)
    return [masked.weights * term for term in (plateau, remainder, curvature)]

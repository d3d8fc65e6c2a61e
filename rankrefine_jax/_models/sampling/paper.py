"""The paper's posterior as a NumPyro model, and `refine` checked against it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Normal

from rankrefine_jax._models.paper import density
from rankrefine_jax._models.paper.density import Form, Query
from rankrefine_jax._models.paper.refinement import refined
from rankrefine_jax._models.paper.solver.peaks import landmarks
from rankrefine_jax._models.sampling import transport
from rankrefine_jax._models.sampling.checking import Check, Target, as_estimate, check_batch
from rankrefine_jax._models.sampling.nuts import Settings
from rankrefine_jax._numerics import blocks, shapes
from rankrefine_jax._numerics.likelihood import Link, LogFunction
from rankrefine_jax._numerics.shapes import ComparisonArrays, Masked, Shape
from rankrefine_jax._numerics.status import Status


def model(
    prediction: ArrayLike,
    std: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    prior: tuple[ArrayLike, ArrayLike] | LogFunction | None = None,
    link: Link | LogFunction = "logistic",
    name: str = "y",
) -> Array:
    """The paper's posterior as a NumPyro model, whose log-density is `log_posterior` + a constant.

    It samples `name`, of shape `batch`, from `Normal(prediction, std)` and returns it. The
    comparisons and the prior enter as the factor `{name}_evidence`. The normalising terms are
    kept, so a larger model may sample any argument, such as the temperature.

    The arguments are those of `refine`, but `std` must be above 0. Input out of range raises
    `ValueError`, or gives a NaN density if it is traced.

    >>> from numpyro.infer.util import log_density
    >>> given = 0.0, 1.0, [0.0], [1]
    >>> print(f"{log_density(model, given, {'temperature': 1.0}, {'y': 0.0})[0]:.3f}")
    -1.612
    """
    form, prior = density.form_of(link, prior)
    given = density.operands(prediction, std, ref_values, outcomes, temperature, weights, prior)
    query, comparisons = density.check_shapes(*given)
    dtype = shapes.working_dtype(shapes.float_dtype(query, comparisons))
    query, masked, valid = density.mask_batch(query, comparisons, dtype)
    valid &= query.std > 0
    if not isinstance(valid, jax.core.Tracer) and not valid.all():
        where = f"Query {jnp.argwhere(~valid)[0].tolist()}: " if valid.ndim else ""
        raise ValueError(f"{where}{Status.INVALID_INPUT.message} To be sampled, std cannot be 0.")

    y = numpyro.sample(name, Normal(query.prediction, query.std))
    with jax.numpy_rank_promotion("allow"):
        evidence = density.log_factors(jnp.asarray(y), query.temperature, masked, form)
        if query.prior is not None:
            evidence += Normal(*query.prior).log_prob(y)
        numpyro.factor(f"{name}_evidence", jnp.where(valid, evidence, jnp.nan))
    return y


def check(
    key: Array,
    prediction: ArrayLike,
    std: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    prior: tuple[ArrayLike, ArrayLike] | LogFunction | None = None,
    link: Link | LogFunction = "logistic",
    estimate: tuple[ArrayLike, ArrayLike] | None = None,
    chains: int = Settings.chains,
    warmup: int = Settings.warmup,
    draws: int = Settings.draws,
    level: float = Settings.level,
    tolerance: float = Settings.tolerance,
) -> Check:
    """Sample each query's posterior by NUTS, and say whether `refine` describes it well.

    With `allowed = tolerance + 2 / sqrt(ess)`, a query agrees if its chains converged and

        |value - mean| <= allowed * std        1 / (1 + allowed) <= width_ratio <= 1 + allowed

    Agreement vouches for the Gaussian approximation, and not for the model: under a judge whom
    the model does not describe, every query can agree while the intervals miss the truth.

    Args:
        key: a JAX random key. The arguments from `prediction` to `link` are those of `refine`.
        estimate: a `(value, std)` pair to check in place of the result of `refine`.
        chains: the chains for each query, at least 2.
        warmup: the draws discarded from the start of each chain.
        draws: the draws kept from each chain. A query whose chains have not mixed by then runs up
            to 32 times as long, and is thinned to this number.
        level: the probability of the interval from `lower` to `upper`.
        tolerance: how far the estimate may be off, in sampled standard deviations.

    The first query is pinned from both sides. The second won every comparison, so its posterior
    has a long upper tail that no Gaussian describes:

    >>> outcomes = [[1, 0] * 5, [1, 1] * 5]
    >>> result = check(jax.random.key(0), 0.0, 10.0, [0.0] * 10, outcomes, temperature=0.5)
    >>> result.converged.tolist(), result.agrees.tolist(), result.samples.shape
    ([True, True], [True, False], (4, 1000, 2))
    """
    form, prior = density.form_of(link, prior)
    settings = Settings(chains=chains, warmup=warmup, draws=draws, level=level, tolerance=tolerance)
    given = density.operands(prediction, std, ref_values, outcomes, temperature, weights, prior)
    return _check(key, *given, as_estimate(estimate), form=form, settings=settings)


@density.jit_by_form
def _check(
    key: Array,
    query: Query,
    comparisons: ComparisonArrays,
    estimate: tuple[Array, Array] | None,
    *,
    form: Form,
    settings: Settings,
) -> Check:
    query, comparisons = density.check_shapes(query, comparisons)
    batch = comparisons.batch
    estimate = jax.tree.map(lambda x: shapes.per_query("estimate", x, batch), estimate)
    dtype = shapes.working_dtype(shapes.float_dtype(query, comparisons))
    query, comparisons, estimate = jax.tree.map(
        lambda x: jax.lax.stop_gradient(x).astype(dtype), (query, comparisons, estimate)
    )
    found = jax.lax.stop_gradient(refined(query, comparisons, form=form))

    def make_target(given: tuple[Any, ...], row: ComparisonArrays) -> Target:
        index, query, mode, status, value, std = given
        query, _ = density.mask_query(query, dtype)
        masked, _ = shapes.mask(row, dtype)
        if not form.has_functions:
            # Whole vectors of 16 comparisons run twice as fast as a row with a remainder.
            masked = Masked(*(jnp.pad(x, (0, -x.size % 16)) for x in masked))
        mean, widest = density.fold_prior(query)
        # A certain or invalid query samples a standard normal, whose draws are then discarded.
        is_sampled = (status == Status.OK.value) & (widest > 0)
        centre, unit = jnp.where(is_sampled, mode, mean), jnp.where(is_sampled, widest, 1)
        gaussian = density.Gaussian((mean - centre) / unit, jnp.ones_like(unit))
        masked = masked._replace(ref_values=(masked.ref_values - centre) / unit)
        temperature, own = query.temperature / unit, _of_one_query(form, batch, index, centre, unit)

        def log_density(x: Array) -> Array:
            factors = density.log_factors(x, temperature, masked, own)
            return density.log_kernel(x, *gaussian) + jnp.where(is_sampled, factors, 0)

        further = landmarks(gaussian, temperature, masked) if form.has_functions else None
        quantiles = transport.rough_quantiles(log_density, gaussian.std, further)
        return Target(
            log_density, quantiles, lambda x: widest * x + (mode - value), value, std, status
        )

    indices = jnp.arange(found.value.size, dtype=jnp.int32).reshape(batch)
    per_query = (indices, query, found.value, found.status, *(estimate or found[:2]))
    return check_batch(key, make_target, batch, per_query, comparisons, settings)


def _of_one_query(form: Form, batch: Shape, index: Array, centre: Array, unit: Array) -> Form:
    """A function may close over all the queries' arrays. The prior is of `centre + unit * x`."""
    link, log_prior = form
    return Form(
        (lambda x: blocks.take((), link(x), batch, index[None])[1][0]) if callable(link) else link,
        log_prior
        and (lambda x: blocks.take(log_prior(centre + unit * x), (), batch, index[None])[0][0]),
    )

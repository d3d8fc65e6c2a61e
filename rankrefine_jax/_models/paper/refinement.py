"""`refine`: the mode of the paper's posterior, and its width there."""

from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rankrefine_jax._models.paper import density
from rankrefine_jax._models.paper.density import Form, Query
from rankrefine_jax._models.paper.solver import implicit, peaks
from rankrefine_jax._numerics import shapes
from rankrefine_jax._numerics.likelihood import Link, LogFunction
from rankrefine_jax._numerics.shapes import ComparisonArrays


class Refined(NamedTuple):
    """What `refine` returns; each field has the shape of the batch.

    Attributes:
        value: the posterior's mode.
        std: the standard deviation of the Gaussian that has the posterior's curvature there.
        status: `Status` codes. Where it is not 0, `value` and `std` are NaN.
        count: the comparisons used, those with an outcome and a weight above 0.
        iterations: the solver's steps.
    """

    value: Float[Array, "*batch"]
    std: Float[Array, "*batch"]
    status: Int[Array, "*batch"]
    count: Int[Array, "*batch"]  # type: ignore[assignment]
    iterations: Int[Array, "*batch"]


def refine(
    prediction: ArrayLike,
    std: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    prior: tuple[ArrayLike, ArrayLike] | LogFunction | None = None,
    link: Link | LogFunction = "logistic",
) -> Refined:
    """Refine predictions with comparisons against references of known value (RankRefine++).

    The result is the maximum of `log_posterior`. For the logistic link `s` and a flat prior, with
    `v_i = s((value - ref_values_i) / temperature)`, it solves

        (value - prediction) / std^2 = sum_i weights_i (outcomes_i - v_i) / temperature

    and its variance is `1 / (1 / std^2 + sum_i weights_i v_i (1 - v_i) / temperature^2)`. Both
    are differentiable to any order in every array argument, by the implicit function theorem.

    `link` and `prior` may be elementwise functions with two derivatives. They may close over arrays
    that broadcast to `outcomes` and to `batch`, and derivatives reach those too. The posterior may
    then have several peaks. The result is a local maximum, at least as high as any of up to 97
    points across the regressor's Gaussian and beside the references, or else has
    `Status.NO_MAXIMUM`. Outside `jit`, each call with a function compiles anew.

    Args:
        prediction: the regressor's predictions, broadcast to `batch`.
        std: their standard deviations, broadcast to `batch`. 0 keeps the prediction.
        ref_values: the references' values, `(*batch, k)`, or `(k,)` if all queries share them.
        outcomes: shape `(*batch, k)`. 1 where the query was judged greater, 0 where smaller, 0.5
            for a tie, or any probability. NaN means not asked; the reference may then be NaN too.
        temperature: the gap, in label units, over which the judge goes from unsure to sure,
            broadcast to `batch`. See `fit_temperature` and `gate`.
        weights: how many times each comparison counts, shaped like `ref_values`.
        prior: the `(mean, std)` of a Gaussian prior, each broadcast to `batch`, or a function that
            gives a log density. Either multiplies the regressor's Gaussian. Flat by default.
        link: `"logistic"` (Bradley-Terry), `"probit"` (Thurstone), or a function:
            `link(gap / temperature)` is the log probability of a win, and
            `link(-gap / temperature)` that of a loss.

    Returns:
        A `Refined`. A query with an input out of range gets `Status.INVALID_INPUT` and NaN, and
        does not affect the others.

    A query predicted at 3 beats only half of 30 references at 0:

    >>> import rankrefine_jax as rr
    >>> refined = rr.refine(3.0, 1.0, [0.0] * 30, [1, 0] * 15, temperature=1.0)
    >>> print(f"{refined.value:.4f} +- {refined.std:.4f}")
    0.3562 +- 0.3478
    """
    form, prior = density.form_of(link, prior)
    given = density.operands(prediction, std, ref_values, outcomes, temperature, weights, prior)
    return refined(*given, form=form)


@density.jit_by_form
def refined(query: Query, comparisons: ComparisonArrays, *, form: Form) -> Refined:
    """`refine`, on what `density` made of its arguments."""
    query, comparisons = density.check_shapes(query, comparisons)
    dtype = shapes.float_dtype(query, comparisons)
    if form.has_functions:
        value, std, *rest = peaks.solve(query, comparisons, form)
    else:
        value, std, *rest = implicit.solve(query, comparisons, form.link)
    return Refined(value.astype(dtype), std.astype(dtype), *rest)

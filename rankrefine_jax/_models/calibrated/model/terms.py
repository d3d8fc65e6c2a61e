"""The named terms of which the value and the perception are sums.

A term is `columns @ coefficients`. Its coefficients are independent normals that share the term's
variance, which `variance_of` gives. To extend the model, add a function to `TERMS`. The fit,
the NumPyro model and saved files take it from there. A saved fit uses the terms that it names, so a
term whose columns change needs a new name.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jaxtyping import Bool, Float, Int

from rankrefine_jax._models.calibrated.model.covariates import (
    Covariates,
    Standards,
    covariates_of,
    place_in,
    relative_log_std,
)
from rankrefine_jax._models.calibrated.model.priors import Parameters, Prior
from rankrefine_jax._models.calibrated.model.tables import Items

_PREDICTION_COSINES = 6
_LEVEL = 2.2  # in standard deviations: where a score's effect levels off


class Block(NamedTuple):
    """A term's data. All but `columns` broadcast to it."""

    columns: Float[Array, "items columns"]
    score: Any = -1  # the score whose relevance each column takes, or -1
    missing: Any = 0.0  # the variance of each entry that stands in for a gap
    untested: Any = 0.0  # the variance of each entry beyond the references' range
    fellows: Any = 0.0  # the part of each entry that may count otherwise between groups


class Term(NamedTuple):
    block: Callable[[Covariates], Block]
    log_spread: Prior
    in_value: bool = True  # or else only in the perception


def _intercept(x: Covariates) -> Block:
    """One for the items that have a prediction, and one for the others."""
    return Block(jnp.column_stack([x.is_given[:, 0], ~x.is_given[:, 0]]))


def _shift(x: Covariates) -> Block:
    """The queries' pool may lie above or below the references', where the regressor cannot tell."""
    return Block(x.shift[:, None])


def _selection(x: Covariates) -> Block:
    """It may lie further off, as far as the two pools' columns differ."""
    return Block((x.shift * x.pool_distance)[:, None])


def _prediction(x: Covariates) -> Block:
    return Block(x.standard[:, :1])


def _scores(x: Covariates) -> Block:
    return Block(
        _levelled(x.standard[:, 1:]), _each_score(x), x.missing[:, 1:], x.excess[:, 1:] ** 2
    )


def _consensus(x: Covariates) -> Block:
    """The common factor of two or more scores."""
    untested = jnp.sum((x.weights * x.excess)[:, 1:] ** 2, axis=1, keepdims=True)
    width = int(len(_each_score(x)) > 1)
    return Block(
        _levelled(x.factor[:, :width]), -1, x.factor_missing[:, :width], untested[:, :width]
    )


def _curves(x: Covariates) -> Block:
    """Each score's skew, and a hyperbola with a mean of 0 in their factor or in the only one."""
    each = _each_score(x)
    leading = x.factor if len(each) > 1 else x.standard[:, 1:]
    is_given = x.is_informative[:, 1:].any(axis=1, keepdims=True)
    hyperbola = jnp.where(is_given, 3 * (jnp.sqrt(leading**2 + 1) - 1.3545), 0)
    return Block(jnp.hstack([x.skew[:, 1:], hyperbola]), np.append(each, [-1][: len(each)]))


def _group_means(x: Covariates) -> Block:
    """A score may mean one thing within a group and another between groups."""
    return Block(x.group_means, np.r_[-1, _each_score(x), -1][: x.group_means.shape[1]])


def _perceived_level(x: Covariates) -> Block:
    return Block(jnp.ones_like(x.factor))


def _perceived_columns(x: Covariates) -> Block:
    """The judges may follow the regressor or a score, apart from the value."""
    return Block(jnp.hstack([x.standard, x.factor]), np.r_[-1, _each_score(x), -1])


def _perceived_curve(x: Covariates) -> Block:
    """They may follow the regressor along any curve. Left out, that would distort the warp."""
    waves = np.pi * np.arange(1, _PREDICTION_COSINES + 1, dtype=x.factor.dtype)[None]
    cosines = jnp.cos(ndtr(x.normal_scores[:, :1]) * waves)
    return Block(jnp.where(x.is_informative[:, :1], cosines, 0))


def _features(x: Covariates) -> Block:
    """A Gaussian process: similar items are alike in their errors, and in the judges' taste."""
    size = x.basis.shape[1] ** 0.5
    fellows = 0.0 if x.fellows is None else size * x.fellows
    return Block(size * x.basis, missing=x.outside_basis[:, None], fellows=fellows)


def _levelled(columns: Array) -> Array:
    """The most extreme scores are seldom the most extreme items."""
    return _LEVEL * jnp.tanh(columns / _LEVEL)


def _each_score(x: Covariates) -> np.ndarray:
    return np.arange(x.standard.shape[1] - 1)


TERMS: dict[str, Term] = {
    "intercept": Term(_intercept, Prior(-1.5, 0.7, 4.0)),
    "shift": Term(_shift, Prior(-2.3, 1.5)),
    "selection": Term(_selection, Prior(1.4, 0.5)),
    "prediction": Term(_prediction, Prior(-2.0, 1.0)),
    "scores": Term(_scores, Prior(-0.5, 0.7, 4.0)),
    "consensus": Term(_consensus, Prior(-0.4, 0.5, 4.0)),
    "curves": Term(_curves, Prior(-1.2, 0.6, 4.0)),
    "group_means": Term(_group_means, Prior(-1.0, 0.7, 4.0)),
    "perceived_level": Term(_perceived_level, Prior(-0.7, 0.0), in_value=False),
    "perceived_columns": Term(_perceived_columns, Prior(-0.8, 1.0), in_value=False),
    "perceived_curve": Term(_perceived_curve, Prior(-1.2, 1.0), in_value=False),
    "features": Term(_features, Prior(0.0, 0.75)),
    "taste": Term(_features, Prior(0.0, 0.5), in_value=False),
}


def terms_for(items: Items) -> tuple[str, ...]:
    return tuple(name for name, x in TERMS.items() if items.features or x.block is not _features)


def spread_name(term: str) -> str:
    return f"log_{term}_spread"


def smooth_shares(p: Parameters) -> tuple[Any, Any]:
    """The shares of the value's error, and of the judges' own, that are smooth in the features.

    Their odds are alike unless the data say otherwise, so that a taste is not taken for value.
    """
    if spread_name("features") not in p:
        return 0.0, 0.0
    of_value = 2 * p[spread_name("features")]
    return jax.nn.sigmoid(of_value), jax.nn.sigmoid(of_value + 2 * p[spread_name("taste")])


def variance_of(term: str, p: Parameters) -> Array:
    """The Gaussian processes take theirs from the errors, so they leave the other priors alone."""
    if term == "features":
        return smooth_shares(p)[0]
    if term == "taste":
        return smooth_shares(p)[1] / jnp.cosh(p["correlation"]) ** 2
    return jnp.exp(2 * p[spread_name(term)])


class Design(NamedTuple):
    """The terms side by side, in the order of their names. The fit's loop sees only this."""

    prediction: Float[Array, " items"]
    log_std: Float[Array, " items"]  # of the regressor's std over its typical one
    columns: Float[Array, "items columns"]
    missing: Float[Array, "items columns"]
    untested: Float[Array, "items columns"]
    fellows: Any  # like `columns`, or None unless there are both features and groups
    levels: Int[Array, "items groupings"]  # places in `Standards.levels`; past the end if not there
    column: Int[Array, " coefficients"]  # that each multiplies; terms may share their columns
    in_value: Bool[Array, " coefficients"]
    score: Int[Array, " coefficients"]
    terms: dict[str, Int[Array, " _"]]  # each term's places among the coefficients

    def at(self, p: Parameters) -> "Design":
        """What features mean within a group, they need not mean between groups."""
        if self.fellows is None:
            return self
        return self._replace(columns=self.columns + p["between_groups"] * self.fellows)

    def spreads(self, p: Parameters) -> Float[Array, " coefficients"]:
        """Their prior standard deviations."""
        widths = np.array([len(x) for _, x in sorted(self.terms.items())])
        totals = jnp.stack([variance_of(name, p) for name in sorted(self.terms)])
        variances = totals / jnp.asarray(np.maximum(widths, 1), totals.dtype)
        # The relevances have a mean of 1, so a strong score takes its variance from the others.
        relevance = len(p["log_relevance"]) * jax.nn.softmax(2 * p["log_relevance"])
        relevance = jnp.pad(relevance, (0, 1), constant_values=1)
        return jnp.sqrt(variances[np.arange(len(widths)).repeat(widths)] * relevance[self.score])

    def by_column(self, of_coefficients: Array) -> tuple[Array, Array]:
        """Their sums for each column: over the value's terms, and over the perception's."""
        count = self.columns.shape[1]
        sums = jax.ops.segment_sum(of_coefficients, self.column + count * ~self.in_value, 2 * count)
        return sums[:count], sums[count:]

    def of_rows(self, rows: Array) -> "Design":
        names = "prediction", "log_std", "columns", "missing", "untested", "fellows", "levels"
        return self._replace(
            **jax.tree.map(lambda x: x[rows], {x: getattr(self, x) for x in names})
        )


def design_of(
    terms: Iterable[str], items: Items, standards: Standards, is_query: Array, members: Array
) -> Design:
    x, dtype = covariates_of(items, standards, is_query, members), items.prediction.dtype
    names = sorted(terms)
    blocks = {make: make(x) for make in dict.fromkeys(TERMS[name].block for name in names)}
    columns = _places({make: block.columns.shape[1] for make, block in blocks.items()})
    own = [columns[TERMS[name].block] for name in names]

    def side_by_side(part: str) -> Array:
        parts = [(getattr(block, part), block.columns.shape) for block in blocks.values()]
        return jnp.hstack([jnp.broadcast_to(jnp.asarray(x, dtype), shape) for x, shape in parts])

    scores = np.concatenate([np.full(x.columns.shape[1], x.score) for x in blocks.values()])
    column, widths = np.concatenate(own), list(map(len, own))
    levels = map(place_in, standards.levels, items.groups.T)
    return Design(
        prediction=items.prediction,
        log_std=relative_log_std(items.std, standards.typical_std),
        columns=side_by_side("columns"),
        missing=side_by_side("missing"),
        untested=side_by_side("untested"),
        fellows=None if x.fellows is None else side_by_side("fellows"),
        levels=jnp.column_stack([items.groups[:, :0], *levels]),
        column=jnp.asarray(column, jnp.int32),
        in_value=jnp.asarray(np.repeat([TERMS[name].in_value for name in names], widths)),
        score=jnp.asarray(scores[column], jnp.int32),
        terms=_places(dict(zip(names, widths, strict=True))),
    )


def _places(widths: dict[Any, int]) -> dict[Any, np.ndarray]:
    """Of runs of these lengths, one after another."""
    ends = np.cumsum(list(widths.values()))
    return dict(zip(widths, np.split(np.arange(ends[-1]), ends), strict=False))

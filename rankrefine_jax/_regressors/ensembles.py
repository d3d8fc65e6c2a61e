"""Ensembles: the members' mean and spread, each reference from members that never saw it."""

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import islice, repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import has_fit_parameter, validate_data

from rankrefine_jax._regressors.tables import MeanAndStd, Tables, as_values, make_tables

FORESTS = (RandomForestRegressor, ExtraTreesRegressor, BaggingRegressor)


def from_forest(
    forest: Any,
    reference_features: Any,
    values: ArrayLike,
    query_features: Any,
    *,
    reference_ids: ArrayLike | None = None,
    query_ids: ArrayLike | None = None,
) -> Tables:
    """Tables from a scikit-learn forest or bagging ensemble, with out-of-bag predictions.

    A query gets the mean and the standard deviation of all the members' predictions. A reference
    gets those of the members whose sample left it out.

    Args:
        forest: A `RandomForestRegressor`, `ExtraTreesRegressor` or `BaggingRegressor`. If it is
            fitted, the references must be its training rows in their order, which is checked.
            If not, a copy is fitted on them.
        reference_features: Shape `(references, features)`.
        values: The references' known values, shape `(references,)`.
        query_features: Shape `(queries, features)`.
        reference_ids: One id for each reference; by default `ref-0`, `ref-1`, ...
        query_ids: One id for each query; by default `query-0`, `query-1`, ...

    Returns:
        `(predictions, references)`: pandas frames if the features or values are, else Polars.

    Example:
        >>> import rankrefine_jax as rr
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.ensemble import RandomForestRegressor
        >>> x, y = load_diabetes(return_X_y=True)
        >>> forest = RandomForestRegressor(40, random_state=0).fit(x[:50], y[:50])
        >>> predictions, references = rr.regressors.from_forest(forest, x[:50], y[:50], x[50:])
        >>> predictions.shape, references.columns
        ((392, 3), ['id', 'value', 'prediction', 'std'])
    """
    if not isinstance(forest, FORESTS):
        raise TypeError(
            "from_forest takes a RandomForestRegressor, ExtraTreesRegressor or BaggingRegressor, "
            f"not a {type(forest).__name__}. from_cross_validation takes any regressor or pipeline."
        )
    known = as_values(values)
    check_consistent_length(reference_features, known)
    if not hasattr(forest, "estimators_"):
        forest = clone(forest).fit(reference_features, known)

    features = _as_matrix(forest, reference_features)
    traced, samples = _with_samples(forest, len(known))
    if not _was_trained_on(traced, samples, features, known):
        raise ValueError(
            "The forest was not fitted on these references in this order, so its out-of-bag rows "
            "are unknown. Pass its training rows, or pass it unfitted. Members that are not trees "
            "are checked by a refit, which sample weights can also spoil."
        )
    left_out = [np.bincount(sample, minlength=len(known)) == 0 for sample in samples]
    remedy = "Use bootstrap=True and more members, or from_cross_validation."
    if len(samples) < len(forest.estimators_):
        remedy = "A warm start forgets the earlier members' samples. Set an integer random_state."
    _require_a_member_each(np.any(left_out, axis=0), remedy)
    return make_tables(
        forest_estimate(forest, query_features),
        _moments(_member_predictions(traced, features), left_out),
        known,
        query_ids=query_ids,
        reference_ids=reference_ids,
        like=(reference_features, values, query_features),
    )


def from_ensemble(
    query_predictions: ArrayLike,
    values: ArrayLike,
    *,
    reference_predictions: ArrayLike | None = None,
    trained_on: ArrayLike | None = None,
    reference_ids: ArrayLike | None = None,
    query_ids: ArrayLike | None = None,
) -> Tables:
    """Tables from the stacked predictions of any ensemble: neural networks, dropout samples, folds.

    A query gets the mean and the standard deviation over the members. A reference gets those of
    the members that were not trained on it; if some reference has only one such member, as in a
    k-fold ensemble, the references get no `std`.

    Args:
        query_predictions: Shape `(members, queries)`.
        values: The references' known values, shape `(references,)`.
        reference_predictions: Shape `(members, references)`. Leave it out if every member was
            trained on every reference.
        trained_on: Booleans of that same shape, true where the member saw the reference, or
            `False` if none saw any. Required with `reference_predictions`.
        reference_ids: One id for each reference; by default `ref-0`, `ref-1`, ...
        query_ids: One id for each query; by default `query-0`, `query-1`, ...

    Returns:
        `(predictions, references)`: pandas frames if `values` is a pandas series, else Polars.

    Example:
        >>> import rankrefine_jax as rr
        >>> predictions, references = rr.regressors.from_ensemble(
        ...     [[1.0], [3.0]],
        ...     [4.0, 8.0],
        ...     reference_predictions=[[4.0, 7.0], [5.0, 8.0]],
        ...     trained_on=[[True, False], [False, True]],
        ... )
        >>> predictions["prediction"].to_list(), references["prediction"].to_list()
        ([2.0], [5.0, 7.0])
    """
    known = as_values(values)
    stack = np.asarray(query_predictions)
    if stack.ndim != 2 or len(stack) < 2:
        raise ValueError(
            "query_predictions must have shape (members, queries), with two members or more, "
            f"but has shape {stack.shape}."
        )
    if (reference_predictions is None) != (trained_on is None):
        raise ValueError(
            "reference_predictions and trained_on go together, because only a member that never "
            "saw a reference may predict it. If no member saw any, pass trained_on=False."
        )

    references = None
    if reference_predictions is not None:
        shape = (len(stack), len(known))
        reference_stack, seen = np.asarray(reference_predictions), np.asarray(trained_on)
        if reference_stack.shape != shape:
            raise ValueError(
                f"reference_predictions must have shape (members, references) = {shape}, "
                f"but has shape {reference_stack.shape}."
            )
        if seen.dtype != bool or seen.shape not in ((), shape):
            raise ValueError(f"trained_on must be False, or booleans of shape {shape}.")
        left_out = ~np.broadcast_to(seen, shape)
        _require_a_member_each(
            np.asarray(left_out.any(axis=0)),
            "Hold each one out of some member, or give no such predictions.",
        )
        references = _moments(reference_stack, left_out)
    return make_tables(
        _moments(stack, repeat(True, len(stack))),
        references,
        known,
        query_ids=query_ids,
        reference_ids=reference_ids,
        like=(values,),
    )


def forest_estimate(forest: Any, features: Any) -> MeanAndStd:
    """The mean and spread of all the members of a fitted forest."""
    predictions = _member_predictions(forest, _as_matrix(forest, features))
    return _moments(predictions, repeat(True, len(forest.estimators_)))


def _with_samples(forest: Any, count: int) -> tuple[Any, list[NDArray[np.intp]]]:
    """The members whose samples are known, and those. Bagging keeps only its last fit's."""
    samples = forest.estimators_samples_
    last = slice(-len(samples), None)
    if len(samples) == len(forest.estimators_):
        return forest, samples
    # From the same seed, one cold fit draws what all the warm ones did.
    twin = clone(forest).set_params(estimator=DummyRegressor(), n_jobs=None)
    drawn = twin.fit(np.zeros((count, forest.n_features_in_)), np.zeros(count)).estimators_samples_
    if np.array_equal(drawn[last], samples):
        return forest, drawn
    traced = copy(forest)
    traced.estimators_ = forest.estimators_[last]
    traced.estimators_features_ = forest.estimators_features_[last]
    return traced, samples


def _moments(predictions: Iterable[NDArray[Any]], counted: Iterable[Any]) -> MeanAndStd:
    """Welford's running mean and variance, so that only one member is in memory at a time."""
    count: Any = 0
    mean: Any = np.float64(0)
    squares: Any = 0
    for prediction, counts in zip(predictions, counted, strict=True):
        count = count + np.asarray(counts, dtype=int)
        step = np.where(counts, prediction - mean, 0.0)
        mean = mean + step / np.maximum(count, 1)
        squares = squares + step**2 * (1 - 1 / np.maximum(count, 1))
    return MeanAndStd(mean, np.sqrt(squares / (count - 1)) if np.min(count) > 1 else None)


def _require_a_member_each(has_member: NDArray[np.bool_], remedy: str) -> None:
    if not has_member.all():
        raise ValueError(
            f"Every member was trained on {np.sum(~has_member)} of the references (the first is "
            f"row {np.argmin(has_member)}), so those have no out-of-sample prediction. {remedy}"
        )


def _as_matrix(forest: Any, features: Any) -> Any:
    """The features as the members saw them, after scikit-learn's check of the column names."""
    validate_data(forest, features, reset=False, skip_check_array=True)
    dtype = None if isinstance(forest, BaggingRegressor) else np.float32
    return check_array(features, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)


def _members(forest: Any, features: Any) -> Iterator[tuple[Any, Any]]:
    """Each member with the columns that it uses."""
    for index, member in enumerate(forest.estimators_):
        if isinstance(forest, BaggingRegressor):
            yield member, features[:, forest.estimators_features_[index]]
        else:
            yield member, features


def _member_predictions(forest: Any, features: Any) -> Iterator[NDArray[np.float64]]:
    return (member.predict(columns) for member, columns in _members(forest, features))


def _was_trained_on(
    forest: Any, samples: list[NDArray[np.intp]], features: Any, values: NDArray[np.float64]
) -> bool:
    """Whether the members could have come from their samples of these rows.

    A forest keeps row numbers but not rows. Given shuffled rows, its "out-of-bag" predictions
    would be in-sample, with nothing to show it.
    """
    if max(sample.max() for sample in samples) >= len(values):
        return False
    tolerance = 1e-3 * np.ptp(values) + np.finfo(np.float32).eps * np.abs(values).max()
    members = zip(samples, _members(forest, features), strict=True)
    if isinstance(forest.estimators_[0], DecisionTreeRegressor):
        return all(
            _leaves_agree(tree, columns[np.unique(sample)], values[np.unique(sample)], tolerance)
            for sample, (tree, columns) in members
        )
    return all(
        any(
            _refit_agrees(member, sample, columns, values.astype(dtype), tolerance)
            for dtype in (np.float64, np.float32)
        )
        for sample, (member, columns) in islice(members, 5)
    )


def _leaves_agree(tree: Any, rows: Any, values: NDArray[np.float64], tolerance: float) -> bool:
    """Whether each leaf gets the rows that it counted, and a value within their range.

    This holds under any sample weights. A refit would need them, and breaks ties by rounding.
    """
    nodes, leaf = tree.tree_, tree.apply(rows)
    is_leaf = nodes.children_left < 0
    # A row of weight 0 was not counted.
    agrees = np.bincount(leaf, minlength=nodes.node_count) >= nodes.n_node_samples
    if tree.monotonic_cst is None:  # a constraint moves the leaves' values
        low, high = np.full(nodes.node_count, np.inf), np.full(nodes.node_count, -np.inf)
        np.minimum.at(low, leaf, values)
        np.maximum.at(high, leaf, values)
        agrees &= (low - tolerance <= nodes.value.ravel()) & (
            nodes.value.ravel() <= high + tolerance
        )
    return bool(agrees[is_leaf].all())


def _refit_agrees(
    member: Any, sample: NDArray[np.intp], columns: Any, values: NDArray[Any], tolerance: float
) -> bool:
    twin = clone(member)
    if has_fit_parameter(twin, "sample_weight"):
        twin.fit(columns, values, sample_weight=np.bincount(sample, minlength=len(values)))
    else:
        twin.fit(columns[sample], values[sample])
    return bool(np.abs(twin.predict(columns) - member.predict(columns)).max() <= tolerance)

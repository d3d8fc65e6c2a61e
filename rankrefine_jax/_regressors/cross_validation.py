"""Any scikit-learn regressor: each reference is predicted by a copy fitted without it."""

from contextlib import suppress
from inspect import signature
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object

from rankrefine_jax._data.messages import warn
from rankrefine_jax._regressors.ensembles import FORESTS, forest_estimate
from rankrefine_jax._regressors.tables import MeanAndStd, Tables, as_labels, as_values, make_tables

_RESAMPLING = ("cv", "max_samples")


def from_cross_validation(
    estimator: Any,
    reference_features: Any,
    values: ArrayLike,
    query_features: Any,
    *,
    groups: ArrayLike | None = None,
    folds: int = 10,
    seed: int = 0,
    reference_ids: ArrayLike | None = None,
    query_ids: ArrayLike | None = None,
) -> Tables:
    """Tables from any scikit-learn regressor or pipeline, with cross-validated predictions.

    A fresh copy fitted on all the references predicts the queries, and one fitted on the other
    folds predicts each fold of the references. Both tables have a `std` column if the regressor is
    a forest or its `predict` takes `return_std`.

    Args:
        estimator: Only its settings are used, never an earlier fit. A `FrozenEstimator` cannot
            be refitted, so one that learned from values is warned of.
        reference_features: One row for each reference, in any form that the estimator takes.
            A precomputed kernel or distance has shape `(references, references)`.
        values: The references' known values, shape `(references,)`.
        query_features: One row for each query; if precomputed, `(queries, references)`.
        groups: A label for each reference, such as its scaffold. Whole groups are then left out
            together, also by an inner search whose `cv` takes groups, and the labels fill the
            `group` column.
        folds: The number of folds; with fewer references or groups, each is its own fold.
        seed: Shuffles the references into folds. The folds of groups are not random.
        reference_ids: One id for each reference; by default `ref-0`, `ref-1`, ...
        query_ids: One id for each query; by default `query-0`, `query-1`, ...

    Returns:
        `(predictions, references)`: pandas frames if the features or values are, else Polars.

    Example:
        >>> import rankrefine_jax as rr
        >>> from sklearn.dummy import DummyRegressor
        >>> x, y = [[0], [1], [2], [3]], [1.0, 3.0, 10.0, 30.0]
        >>> predictions, references = rr.regressors.from_cross_validation(
        ...     DummyRegressor(), x, y, [[4]], groups=["a", "a", "b", "b"]
        ... )
        >>> references["prediction"].to_list()
        [20.0, 20.0, 2.0, 2.0]
    """
    known = as_values(values)
    features, _ = indexable(reference_features, known)
    is_pairwise = _is_pairwise(estimator)
    _warn_if_frozen(estimator)
    codes = None if groups is None else _group_codes(groups, len(known))
    splits = _splits(len(known), codes, folds, seed)
    queries = _estimate(_fresh(estimator, codes).fit(features, known), query_features)

    prediction, std = np.empty_like(known), np.empty_like(known)
    for kept, left_out in splits:
        columns = _columns(features, kept) if is_pairwise else features
        fresh = _fresh(estimator, None if codes is None else codes[kept])
        fitted = fresh.fit(_safe_indexing(columns, kept), known[kept])
        fold = _estimate(fitted, _safe_indexing(columns, left_out))
        prediction[left_out] = fold.prediction
        std[left_out] = np.nan if fold.std is None else fold.std
    if queries.std is None or np.isnan(std).any():
        queries, references = MeanAndStd(queries.prediction), MeanAndStd(prediction)
    else:
        references = MeanAndStd(prediction, std)
    return make_tables(
        queries,
        references,
        known,
        query_ids=query_ids,
        reference_ids=reference_ids,
        groups=groups,
        like=(reference_features, values, query_features),
    )


def _splits(
    count: int, codes: NDArray[np.intp] | None, folds: int, seed: int
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The rows kept and the rows left out, for each fold."""
    if folds < 2:
        raise ValueError(f"folds must be 2 or more, not {folds}.")
    rows = np.arange(count)
    if codes is None:
        return list(KFold(min(folds, count), shuffle=True, random_state=seed).split(rows))
    return list(GroupKFold(min(folds, codes.max() + 1)).split(rows, groups=codes))


def _group_codes(groups: ArrayLike, count: int) -> NDArray[np.intp]:
    labels = as_labels("groups", groups, count)
    pandas = nw.dependencies.get_pandas()
    for row, label in enumerate(labels):
        if label is None or (pandas and label is pandas.NA) or label != label:
            raise ValueError(f"groups[{row}] is missing. Give a loner a group of its own.")
    names, codes = np.unique([str(label) for label in labels], return_inverse=True)
    if len(names) < 2:
        raise ValueError("All references are in one group, so none can be left out. Omit groups.")
    return codes


def _fresh(estimator: Any, codes: NDArray[np.intp] | None) -> Any:
    """An unfitted copy, in which each `cv` that needs groups is replaced by its folds of these.

    Many estimators have a `cv` but take no `groups`, and a pipeline passes none on.
    """
    copy = clone(estimator)
    settings = copy.get_params()
    # Below one of these, a part is fitted on other rows than ours.
    owners = [
        x.removesuffix(end) for x in settings for end in _RESAMPLING if x.split("__")[-1] == end
    ]
    for name, cv in settings.items():
        if codes is None or not name.endswith("cv") or not hasattr(cv, "split"):
            continue
        is_outermost = sum(map(name.startswith, owners)) == 1
        if is_outermost and get_routing_for_object(cv).consumes("split", ["groups"]):
            copy.set_params(**{name: list(cv.split(codes, groups=codes))})
    return copy


def _is_pairwise(estimator: Any) -> bool:
    with suppress(AttributeError):  # an estimator need not inherit from scikit-learn
        return get_tags(estimator).input_tags.pairwise
    return False


def _columns(matrix: Any, kept: NDArray[np.intp]) -> Any:
    return _safe_indexing(matrix if hasattr(matrix, "shape") else np.asarray(matrix), kept, axis=1)


def _warn_if_frozen(estimator: Any) -> None:
    """A model that was trained elsewhere is a fair use, and cannot be told from a leak."""
    for part in [estimator, *estimator.get_params(deep=True).values()]:
        if isinstance(part, FrozenEstimator) and (
            hasattr(part, "predict") or _needs_values(part.estimator)
        ):
            warn(
                f"A FrozenEstimator keeps its {type(part.estimator).__name__} from being refitted. "
                "If that was trained on any of the references, their predictions are in-sample, "
                "and the regressor will be trusted too much. In that case pass it unfrozen."
            )


def _needs_values(transformer: Any) -> bool:
    if isinstance(transformer, Pipeline):
        return any(_needs_values(step) for _, step in transformer.steps)
    with suppress(AttributeError):
        return isinstance(transformer, SelectorMixin) or get_tags(transformer).target_tags.required
    return False


def _estimate(fitted: Any, features: Any) -> MeanAndStd:
    if isinstance(fitted, Pipeline):
        # A slice of the pipeline would take a last step that keeps no state for an unfitted one.
        for _, step in fitted.steps[:-1]:
            if hasattr(step, "transform"):
                features = step.transform(features)
        return _estimate(fitted[-1], features)
    if isinstance(fitted, FORESTS):
        return forest_estimate(fitted, features)
    if "return_std" in signature(fitted.predict).parameters:
        prediction, std = fitted.predict(features, return_std=True)
        # DummyRegressor answers with zeros, which would claim that it is never wrong.
        return MeanAndStd(np.ravel(prediction), np.ravel(std) if np.any(std) else None)
    return MeanAndStd(np.ravel(fitted.predict(features)))

"""Gaussian processes: leave-one-out predictions in closed form."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_solve
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor

from rankrefine_jax._regressors.tables import MeanAndStd, Tables, as_values, make_tables


def from_gaussian_process(
    process: Any,
    reference_features: Any,
    values: ArrayLike,
    query_features: Any,
    *,
    reference_ids: ArrayLike | None = None,
    query_ids: ArrayLike | None = None,
) -> Tables:
    """Tables from a scikit-learn Gaussian process, with leave-one-out predictions.

    With `P` the inverse of the training covariance, reference `i` is predicted from the others as
    `y_i - (P y)_i / P_ii`, with variance `1 / P_ii - alpha`. The kernel's hyperparameters stay as
    fitted on all the references; if they are many, use `from_cross_validation`, which refits them.

    Args:
        process: A `GaussianProcessRegressor`. If it is fitted, the references must be its
            training rows in their order, which is checked. If not, a copy is fitted on them.
        reference_features: Shape `(references, features)`.
        values: The references' known values, shape `(references,)`.
        query_features: Shape `(queries, features)`.
        reference_ids: One id for each reference; by default `ref-0`, `ref-1`, ...
        query_ids: One id for each query; by default `query-0`, `query-1`, ...

    Returns:
        `(predictions, references)`: pandas frames if the features or values are, else Polars.

    Example:
        >>> import rankrefine_jax as rr
        >>> from sklearn.gaussian_process import GaussianProcessRegressor
        >>> x, y = [[0.0], [1.0], [2.0]], [1.0, 2.0, 3.0]
        >>> process = GaussianProcessRegressor(normalize_y=True, optimizer=None)
        >>> predictions, references = rr.regressors.from_gaussian_process(process, x, y, [[0.5]])
        >>> references["prediction"].round(2).to_list()
        [1.9, 2.0, 2.1]
    """
    if not isinstance(process, GaussianProcessRegressor):
        raise TypeError(
            f"from_gaussian_process takes a GaussianProcessRegressor, not a "
            f"{type(process).__name__}. from_cross_validation takes any regressor or pipeline."
        )
    known = as_values(values)
    if len(known) < 3:
        raise ValueError(f"Leaving one out needs three references or more, not {len(known)}.")
    if not hasattr(process, "X_train_"):
        process = clone(process).fit(reference_features, known)
    if not _was_trained_on(process, reference_features, known):
        raise ValueError(
            "The Gaussian process was not fitted on these references in this order. "
            "Pass its training rows, or pass it unfitted."
        )
    return make_tables(
        MeanAndStd(*process.predict(query_features, return_std=True)),
        _leave_one_out(process, known),
        known,
        query_ids=query_ids,
        reference_ids=reference_ids,
        like=(reference_features, values, query_features),
    )


def _was_trained_on(process: Any, features: Any, values: NDArray[np.float64]) -> bool:
    if process.normalize_y:
        values = (values - values.mean()) / (values.std() or 1.0)
    targets = np.ravel(process.y_train_)
    return (
        np.array_equal(process.X_train_, features)
        and targets.shape == values.shape
        and np.allclose(targets, values, rtol=1e-6, atol=1e-4 * values.std())
    )


def _leave_one_out(process: Any, values: NDArray[np.float64]) -> MeanAndStd:
    n = len(values)
    precision = cho_solve((process.L_, True), np.eye(n))
    diagonal = np.diag(precision)
    residual, scale = precision @ values, 1.0
    if process.normalize_y:
        # The mean and scale must come from the other references too, or each would leak its value.
        centred = values - values.mean()
        shift = -centred / (n - 1)
        residual = precision @ centred - shift * precision.sum(axis=1)
        scale = (centred @ centred - centred**2) / (n - 1) - shift**2
    variance = scale * (1 / diagonal - process.alpha)
    return MeanAndStd(values - residual / diagonal, np.sqrt(np.maximum(variance, 0.0)))

"""The rival that a user could write in a few lines: a ridge regression on all that is known."""

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeCV

from rankrefine_jax._data.study import Study


def strengths(n_items: int, left: np.ndarray, right: np.ndarray, won: np.ndarray) -> np.ndarray:
    """Bradley-Terry, with a standard normal prior. A tie is half a win and half a loss."""
    identity = sparse.identity(n_items, format="csr")
    gaps = identity[left] - identity[right]
    model = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=2000)
    model.fit(sparse.vstack([gaps, gaps]), np.repeat([1, 0], len(won)), np.append(won, 1 - won))
    return model.coef_[0]


def predict(items: pl.DataFrame, pairs: pl.DataFrame | None, scores: list[str]) -> np.ndarray:
    """Each item's estimate and the ends of its 90% conformal interval, `(3, items)`."""
    columns = [items[name].cast(float).to_numpy() for name in ("prediction", *scores)]
    if pairs is not None:
        rows = {name: row for row, name in enumerate(items["id"])}
        left, right = (pairs[side].replace_strict(rows).to_numpy() for side in ("left", "right"))
        columns.append(strengths(items.height, left, right, pairs["outcome"].to_numpy()))
    varying = np.column_stack([x for x in columns if np.nanstd(x) > 1e-12])
    features = np.nan_to_num((varying - np.nanmean(varying, 0)) / np.nanstd(varying, 0, ddof=1))
    if "group" in items.columns:
        features = np.hstack([features, items["group"].to_dummies().to_numpy()])

    is_known = items["value"].is_not_null().to_numpy()
    ridge = RidgeCV(np.logspace(-2, 3, 21), store_cv_results=True)
    ridge.fit(features[is_known], items["value"].drop_nulls().to_numpy())
    left_out = np.sqrt(ridge.cv_results_[:, list(ridge.alphas).index(ridge.alpha_)])
    rank = min(len(left_out), int(np.ceil(0.9 * (len(left_out) + 1))))
    return ridge.predict(features) + np.sort(left_out)[rank - 1] * np.array([[0], [-1], [1]])


def on_study(study: Study) -> np.ndarray:
    """The queries' estimates."""
    columns = {
        "value": study.of_items(None, study.reference_value),
        "prediction": study.of_items(study.prediction, study.reference_prediction),
    }
    items = pl.DataFrame(columns | study.scores, nan_to_null=True).with_row_index("id")
    links = study.links
    pairs = pl.DataFrame({"left": links.left, "right": links.right, "outcome": links.outcome})
    return predict(items, pairs if len(links) else None, list(study.scores))[0, : study.n_queries]

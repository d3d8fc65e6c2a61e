"""The estimators and inputs that scikit-learn itself takes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import (
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import BayesianRidge, Ridge, RidgeCV
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler
from sklearn.svm import SVR

from rankrefine_jax import DataWarning
from rankrefine_jax.regressors import from_cross_validation, from_forest

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(40, 5)), RNG.normal(size=(4, 5))
Y = 100 + 5 * X[:, 0] + RNG.normal(size=40)
TEXTS = ["C" * (i % 7) + "O" * (i % 3) for i in range(40)]


class CountAtoms(TransformerMixin, BaseEstimator):
    def fit(self, texts, values=None):
        return self

    def transform(self, texts):
        return [[text.count(atom) for atom in "CO"] for text in texts]


CASES = {
    "stateless featuriser": (make_pipeline(CountAtoms(), Ridge()), TEXTS, ["CCO"]),
    "then a spread": (make_pipeline(CountAtoms(), "passthrough", BayesianRidge()), TEXTS, ["CO"]),
    "kernel": (SVR(kernel="precomputed"), X @ X.T, QUERIES @ X.T),
    "kernel in a pipeline": (
        make_pipeline(KernelCenterer(), KernelRidge(kernel="precomputed")),
        X @ X.T,
        QUERIES @ X.T,
    ),
    "distances": (
        KNeighborsRegressor(metric="precomputed"),
        pairwise_distances(X),
        pairwise_distances(QUERIES, X),
    ),
    **{
        form.__name__: (Ridge(), form(X), form(QUERIES))
        for form in (sparse.coo_matrix, sparse.coo_array, sparse.dia_matrix, sparse.bsr_matrix)
    },
}


@pytest.mark.parametrize("case", CASES)
def test_cross_validation_agrees_with_cross_val_predict(case):
    model, features, queries = CASES[case]
    predictions, references = from_cross_validation(model, features, Y, queries, folds=3)
    folds = KFold(3, shuffle=True, random_state=0)
    assert_allclose(references["prediction"], cross_val_predict(model, features, Y, cv=folds))
    assert_allclose(predictions["prediction"], clone(model).fit(features, Y).predict(queries))
    assert ("std" in references.columns) == (case == "then a spread")


@pytest.mark.parametrize("form", [pd.DataFrame, np.ndarray.tolist])
def test_a_kernel_need_not_be_an_array(form):
    model, kernel, queries = CASES["kernel"]
    given, plain = (from_cross_validation(model, k, Y, queries) for k in (form(kernel), kernel))
    assert_allclose(given.references["prediction"], plain.references["prediction"])


FROZEN = FrozenEstimator(Ridge().fit(X, Y))


@pytest.mark.parametrize(
    "model",
    [
        FROZEN,
        make_pipeline("passthrough", FROZEN),
        VotingRegressor([("new", Ridge()), ("old", FROZEN)]),
        make_pipeline(FrozenEstimator(SelectKBest(f_regression, k=2).fit(X, Y)), Ridge()),
    ],
)
def test_a_frozen_fit_to_values_is_warned_of(model):
    with pytest.warns(DataWarning, match="FrozenEstimator.*in-sample"):
        from_cross_validation(model, X, Y, QUERIES)


@pytest.mark.filterwarnings("error")
def test_a_frozen_featuriser_is_fine():
    scaler = StandardScaler().fit(QUERIES)
    frozen = from_cross_validation(make_pipeline(FrozenEstimator(scaler), Ridge()), X, Y, QUERIES)
    plain = from_cross_validation(Ridge(), scaler.transform(X), Y, QUERIES)
    assert_allclose(frozen.references["prediction"], plain.references["prediction"])


@pytest.mark.parametrize(
    "forest",
    [
        RandomForestRegressor(),
        RandomForestRegressor(criterion="absolute_error", max_depth=2),
        RandomForestRegressor(monotonic_cst=[-1, 1, 0, 0, 0]),
        ExtraTreesRegressor(bootstrap=True),
        BaggingRegressor(max_features=3),
    ],
)
@pytest.mark.parametrize(
    "fit",
    [{"y": Y.astype(np.float32)}, {"y": Y, "sample_weight": np.arange(40.0) % 3}],
    ids=["float32", "weights"],
)
def test_a_forest_is_known_by_its_rows_however_it_was_fitted(forest, fit):
    forest = clone(forest).set_params(n_estimators=30, oob_score=True, random_state=0).fit(X, **fit)
    references = from_forest(forest, X, Y, QUERIES).references
    assert_allclose(references["prediction"], forest.oob_prediction_)

    swapped = np.arange(40)
    swapped[[Y.argmin(), Y.argmax()]] = Y.argmax(), Y.argmin()
    with pytest.raises(ValueError, match="not fitted on these references"):
        from_forest(forest, X[swapped], Y[swapped], QUERIES)


def test_a_forest_of_other_values_is_refused():
    forest = RandomForestRegressor(30, random_state=0).fit(X, np.log(Y))
    with pytest.raises(ValueError, match="not fitted on these references"):
        from_forest(forest, X, Y, QUERIES)


SEARCH = GridSearchCV(Ridge(), {"alpha": np.geomspace(0.01, 3, 6)}, cv=GroupKFold(3))


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize(
    "model",
    [SEARCH, make_pipeline(StandardScaler(), SEARCH), RidgeCV([0.1, 1], cv=GroupKFold(3))],
    ids=["search", "in a pipeline", "built in"],
)
def test_an_inner_search_gets_the_groups(model, is_routed):
    groups, folds = np.arange(40) % 8, GroupKFold(2)
    with config_context(enable_metadata_routing=is_routed):
        found = from_cross_validation(model, X, Y, QUERIES, groups=groups, folds=2)
    with config_context(enable_metadata_routing=True):
        expected = cross_val_predict(model, X, Y, cv=folds, params={"groups": groups})
        assert_allclose(
            found.predictions["prediction"], clone(model).fit(X, Y, groups=groups).predict(QUERIES)
        )
    assert_allclose(found.references["prediction"], expected)


def test_a_warm_started_bagging_gives_what_a_cold_one_does():
    warm = BaggingRegressor(n_estimators=39, warm_start=True, random_state=0).fit(X, Y)
    warm.set_params(n_estimators=40).fit(X, Y)
    cold = BaggingRegressor(n_estimators=40, oob_score=True, random_state=0).fit(X, Y)
    assert_allclose(from_forest(warm, X, Y, QUERIES).references["prediction"], cold.oob_prediction_)
    with pytest.raises(ValueError, match="not fitted on these"):
        from_forest(warm, X[::-1], Y[::-1], QUERIES)


def test_a_warm_start_without_a_seed_uses_the_members_whose_samples_are_known():
    warm = BaggingRegressor(n_estimators=5, warm_start=True).fit(X, Y)
    warm.set_params(n_estimators=65).fit(X, Y)
    predictions, references = from_forest(warm, X, Y, QUERIES)
    members = zip(warm.estimators_[5:], warm.estimators_samples_, strict=True)
    unseen = [tree.predict(X[:1]) for tree, sample in members if 0 not in sample]
    assert_allclose(references["prediction"][0], np.mean(unseen))
    assert_allclose(predictions["prediction"], warm.predict(QUERIES))

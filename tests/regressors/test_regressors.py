import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rankrefine_jax.regressors import (
    from_cross_validation,
    from_ensemble,
    from_forest,
    from_gaussian_process,
)

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(16, 3)), RNG.normal(size=(5, 3))
Y = 100 + 5 * X[:, 0] + RNG.normal(size=16)
OTHERS = ~np.eye(16, dtype=bool)

FORESTS = [
    RandomForestRegressor(25, random_state=0),
    ExtraTreesRegressor(25, bootstrap=True, max_samples=0.7, min_samples_leaf=2, random_state=0),
    BaggingRegressor(n_estimators=25, max_features=2, random_state=0),
    BaggingRegressor(KNeighborsRegressor(2), n_estimators=25, random_state=0),
]


@pytest.mark.parametrize("forest", FORESTS)
def test_a_forest_matches_the_out_of_bag_predictions_of_scikit_learn(forest):
    fitted = clone(forest).set_params(oob_score=True).fit(X, Y)
    predictions, references = from_forest(fitted, X, Y, QUERIES)
    assert_allclose(references["prediction"], fitted.oob_prediction_)
    assert_allclose(predictions["prediction"], fitted.predict(QUERIES))
    assert references["value"].to_list() == Y.tolist()


@pytest.mark.parametrize("forest", FORESTS)
def test_refitting_a_forest_with_another_value_leaves_that_reference_alone(forest):
    changed = np.where(OTHERS[3], Y, 1000.0)
    before = from_forest(forest, X, Y, QUERIES).references.select("prediction", "std")
    after = from_forest(forest, X, changed, QUERIES).references.select("prediction", "std")
    assert_allclose(after.row(3), before.row(3))
    assert not np.allclose(after, before)
    assert not hasattr(forest, "estimators_")


def test_the_spread_is_that_of_the_trees():
    forest = clone(FORESTS[0]).fit(X, Y)
    predictions, references = from_forest(forest, X, Y, csr_matrix(QUERIES))
    trees = list(zip(forest.estimators_, forest.estimators_samples_, strict=True))
    assert_allclose(predictions["std"], np.std([t.predict(QUERIES) for t, _ in trees], 0, ddof=1))
    unseen = [tree.predict(X[:1])[0] for tree, sample in trees if 0 not in sample]
    assert references["std"][0] == pytest.approx(np.std(unseen, ddof=1))


@pytest.mark.parametrize("rows", [np.roll(np.arange(16), 1), np.arange(10)], ids=["moved", "fewer"])
@pytest.mark.parametrize(
    ("convert", "regressor"),
    [
        *((from_forest, forest) for forest in FORESTS),
        (from_gaussian_process, GaussianProcessRegressor(optimizer=None)),
    ],
)
def test_rows_other_than_the_training_rows_are_refused(convert, regressor, rows):
    with pytest.raises(ValueError, match="not fitted on these references"):
        convert(clone(regressor).fit(X, Y), X[rows], Y[rows], QUERIES)


@pytest.mark.parametrize("normalize_y", [False, True])
@pytest.mark.parametrize("alpha", [1e-10, np.linspace(0.1, 0.5, 16)], ids=["plain", "noisy"])
def test_a_gaussian_process_matches_a_refit_without_each_reference(normalize_y, alpha):
    kernel = 2.0 * RBF(1.5) + WhiteKernel(0.1)
    process = GaussianProcessRegressor(kernel, alpha=alpha, normalize_y=normalize_y, optimizer=None)
    predictions, references = from_gaussian_process(process, X, Y, QUERIES)
    for row, others in enumerate(OTHERS):
        refit = clone(process).set_params(alpha=np.broadcast_to(alpha, 16)[others])
        expected = refit.fit(X[others], Y[others]).predict(X[[row]], return_std=True)
        assert_allclose(references.select("prediction", "std").row(row), np.ravel(expected))
    expected = process.fit(X, Y).predict(QUERIES, return_std=True)
    assert_allclose(predictions.select("prediction", "std").to_numpy().T, expected)


def test_cross_validation_matches_a_refit_without_each_reference():
    model = make_pipeline(StandardScaler(), BayesianRidge())
    predictions, references = from_cross_validation(model, X, Y, QUERIES, folds=100)
    for row, others in enumerate(OTHERS):
        expected = clone(model).fit(X[others], Y[others]).predict(X[[row]], return_std=True)
        assert_allclose(references.select("prediction", "std").row(row), np.ravel(expected))
    assert_allclose(predictions["prediction"], model.fit(X, Y).predict(QUERIES))


def test_a_regressor_that_memorises_gets_no_reference_right():
    predictions, references = from_cross_validation(KNeighborsRegressor(1), X, Y, QUERIES, folds=3)
    assert (references["prediction"] != references["value"]).all()
    assert predictions.columns == ["id", "prediction"]


def test_whole_groups_are_left_out_and_fill_the_group_column():
    groups = np.array(["x", "", "z", "x"] * 4)
    _, references = from_cross_validation(FORESTS[0], X, Y, QUERIES, groups=groups)
    for group in set(groups):
        inside = groups == group
        expected = clone(FORESTS[0]).fit(X[~inside], Y[~inside]).predict(X[inside])
        assert_allclose(references.filter(inside)["prediction"], expected)
    assert references["group"].to_list() == groups.tolist()
    assert (references["std"] > 0).all()


@settings(max_examples=25)
@given(seed=st.integers(0, 999), offset=st.sampled_from([0.0, 1e8]))
def test_a_stack_uses_only_the_members_that_never_saw_a_reference(seed, offset):
    rng = np.random.default_rng(seed)
    queries, stack = offset + rng.normal(size=(6, 5)), offset + rng.normal(size=(6, 16))
    seen = rng.permuted(np.arange(6)[:, None] < rng.integers(0, 5, size=16), axis=0)
    stack[seen] = np.nan
    predictions, references = from_ensemble(
        queries, Y, reference_predictions=stack, trained_on=seen
    )
    assert_allclose(references["prediction"], np.nanmean(stack, axis=0))
    assert_allclose(references["std"], np.nanstd(stack, axis=0, ddof=1), atol=1e-6)
    assert_allclose(predictions["std"], queries.std(axis=0, ddof=1), atol=1e-6)


def test_a_stack_without_reference_predictions_gives_values_alone():
    assert from_ensemble(np.ones((2, 5)), Y).references.columns == ["id", "value"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("convert", "regressor"),
    [
        (from_forest, FORESTS[0]),
        (from_gaussian_process, GaussianProcessRegressor(optimizer=None)),
        (from_cross_validation, Ridge()),
    ],
)
def test_frames_keep_their_kind_and_ids_go_by_position(kind, convert, regressor):
    x, queries = (kind(dict(zip("abc", rows.T, strict=True))) for rows in (X, QUERIES))
    ids = pd.Series(range(16), index=range(15, -1, -1))
    tables = convert(regressor, x, Y, queries, reference_ids=ids, query_ids=np.arange(20, 25))
    assert all(isinstance(table, kind) for table in tables)
    assert tables.references["id"].to_list() == list(range(16))
    assert tables.predictions["id"].to_list() == [20, 21, 22, 23, 24]
    expected = convert(regressor, X, Y, QUERIES).references["prediction"]
    assert_allclose(tables.references["prediction"], expected)


def test_query_columns_in_another_order_are_refused():
    x = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="feature names"):
        from_forest(FORESTS[0], x, Y, x[list("cba")])


def validate(**options):
    return from_cross_validation(Ridge(), X, Y, QUERIES, **options)


def stack(**options):
    return from_ensemble(np.ones((2, 5)), Y, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_forest(ExtraTreesRegressor(5), X, Y, QUERIES), "bootstrap=True"),
        (lambda: from_forest(Ridge(), X, Y, QUERIES), "not a Ridge"),
        (lambda: from_gaussian_process(Ridge(), X, Y, QUERIES), "not a Ridge"),
        (lambda: from_forest(FORESTS[0], X, X, QUERIES), "one target at a time"),
        (lambda: from_forest(FORESTS[0], X, Y * np.nan, QUERIES), r"values\[0\] is nan"),
        (lambda: validate(groups=["a"] * 16), "one group"),
        (lambda: validate(groups=["a", None] * 8), r"groups\[1\] is missing"),
        (lambda: validate(groups=pd.array([1, None] * 8)), r"groups\[1\] is missing"),
        (lambda: validate(folds=1), "2 or more"),
        (lambda: validate(query_ids=range(5)), "both"),
        (lambda: validate(query_ids=range(4), reference_ids=range(16)), r"query_ids .* \(5,\)"),
        (lambda: from_ensemble(np.ones(5), Y), r"\(members, queries\)"),
        (lambda: stack(reference_predictions=np.ones((2, 16))), "trained_on=False"),
        (lambda: stack(reference_predictions=np.ones((16, 2)), trained_on=False), r"\(2, 16\)"),
        (lambda: stack(reference_predictions=np.ones((2, 16)), trained_on=True), "out-of-sample"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()

import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, log_expit

import rankrefine_jax as rr

pytestmark = pytest.mark.filterwarnings("error::rankrefine_jax.DataWarning")

METHODS = ["gated", "temp", "mle", "map", "rankrefine", "projection"]
N_QUERIES, N_REFERENCES = 40, 20


def make_tables(accuracy=0.85, *, pairs=True):
    """Integer ids, the references' first. Query `i` meets `i % 20` references."""
    rng = np.random.default_rng(0)
    values = rng.normal(0, 3, N_REFERENCES + N_QUERIES)
    predicted = values + rng.normal(0, 2, len(values))
    known, queries = np.split(np.arange(len(values)), [N_REFERENCES])
    asked = [(q, r) for q in queries for r in rng.permutation(known)[: q % 20]]
    left, right = np.array(asked + [(a, b) for a in known for b in known[:a] if pairs]).T
    outcome = (values[left] > values[right]) == (rng.random(len(left)) < accuracy)
    return (
        pl.DataFrame({"id": queries, "prediction": predicted[queries], "std": 2.1}),
        pl.DataFrame({"id": known, "value": values[known], "prediction": predicted[known]}),
        pl.DataFrame({"left": left, "right": right, "outcome": outcome.astype(float)}),
    )


def naive_refine(tables, temperature, prior=(0, np.inf)):
    predictions, references, comparisons = tables
    for query, mean, std in predictions.iter_rows():
        own = comparisons.filter(left=query)
        values, wins = references["value"].to_numpy()[own["right"]], own["outcome"].sum()

        def slope(y, mean=mean, std=std, values=values, wins=wins):
            ranking = (wins - expit((y - values) / temperature).sum()) / temperature
            return (mean - y) / std**2 + (prior[0] - y) / prior[1] ** 2 + ranking

        mode = brentq(slope, -1e3, 1e3)
        yield mode, ((slope(mode - 1e-5) - slope(mode + 1e-5)) / 2e-5) ** -0.5


def naive_temperature(gaps, outcomes):
    def loss(omega):
        fit = outcomes * log_expit(omega * gaps) + (1 - outcomes) * log_expit(-omega * gaps)
        return 0.005 * omega**2 * np.mean(gaps**2) - fit.sum()

    return 1 / minimize_scalar(loss, bounds=(0, 100), options={"xatol": 1e-9}).x


@pytest.mark.parametrize(
    ("method", "source"),
    [("mle", None), ("map", None), *((m, s) for m in ("temp", "gated") for s in (None, "labels"))],
)
def test_variants_match_a_naive_solver(method, source):
    tables = make_tables()
    values, pairs = tables[1]["value"].to_numpy(), tables[2].filter(pl.col("left") < N_REFERENCES)
    gaps, outcomes = values[pairs["left"]] - values[pairs["right"]], pairs["outcome"].to_numpy()
    fitted = naive_temperature(gaps, (gaps > 0) * 1.0 if source else outcomes)
    opening = (2 * np.mean((gaps > 0) == outcomes) - 1) ** 2
    temperature = {"temp": fitted, "gated": 1 - opening + opening * fitted}.get(method, 1)
    prior = (values.mean(), values.std()) if method == "map" else (0, np.inf)
    mode, std = np.array(list(naive_refine(tables, temperature, prior))).T

    result = rr.refine_table(*tables, method=method, temperature_from=source, level=0.95)
    np.testing.assert_array_less(np.abs(result["refined"] - mode) / std, 1e-3)
    np.testing.assert_allclose(result["refined_std"], std, rtol=1e-3)
    np.testing.assert_allclose(result["upper"] - result["lower"], 2 * 1.959964 * std, rtol=1e-3)
    assert result["n_comparisons"].to_list() == [i % 20 for i in range(N_QUERIES)]


def test_the_gate_can_be_set_by_hand():
    tables = make_tables(pairs=False)
    result = rr.refine_table(
        *tables, method="gated", temperature=0.2, accuracy=0.75, gamma=1, unit=3
    )
    expected = [mode for mode, _ in naive_refine(tables, 1.6)]
    np.testing.assert_allclose(result["refined"], expected, atol=1e-4)


@pytest.mark.parametrize("method", ["rankrefine", "projection"])
def test_baselines_match_the_array_layer(method):
    predictions, references, comparisons = tables = make_tables(pairs=False)
    outcomes = np.full((N_QUERIES, N_REFERENCES), np.nan)
    outcomes[comparisons["left"] - N_REFERENCES, comparisons["right"]] = comparisons["outcome"]
    regressor = [predictions["prediction"].to_numpy(), 2.1][: 2 if method == "rankrefine" else 1]
    expected = getattr(rr.baselines, method)(*regressor, references["value"].to_numpy(), outcomes)
    result = rr.refine_table(*tables, method=method)
    np.testing.assert_allclose(result["refined"], expected.value, atol=1e-4)
    if method == "projection":
        assert set(result["refined"]) <= {*predictions["prediction"], *references["value"]}
        assert result["lower"].null_count() == N_QUERIES


@pytest.mark.parametrize("method", METHODS)
def test_row_order_and_sides_change_nothing(method):
    tables = make_tables()
    shuffled = [table.sample(fraction=1, shuffle=True, seed=1) for table in tables]
    turned = shuffled[2].select(left="right", right="left", outcome=1 - pl.col("outcome"))
    shuffled[2] = pl.concat(
        [shuffled[2].filter(pl.col("left") < 30), turned.filter(pl.col("right") >= 30)]
    )
    result = rr.refine_table(*shuffled, method=method)
    assert result["id"].equals(shuffled[0]["id"])
    assert result.sort("id").equals(rr.refine_table(*tables, method=method))


def test_pandas_keeps_its_index_and_id_type():
    tables = make_tables()
    frames = [pd.DataFrame(table.to_dict(as_series=False)) for table in tables]
    frames[0] = frames[0].astype({"id": "category"})[::-1]
    result = rr.refine_table(*frames, method="gated")
    pd.testing.assert_series_equal(result["id"], frames[0]["id"])
    expected = rr.refine_table(*tables, method="gated")
    assert result.sort_index().to_dict("list") == expected.to_dict(as_series=False)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-30, 0), (1e30, 0)])
def test_labels_beyond_float32(scale, offset):
    tables = make_tables()
    labels = pl.col("^(prediction|value)$") * scale + offset
    moved = [table.with_columns(labels, pl.col("^std$") * scale) for table in tables]
    result, plain = (rr.refine_table(*t, method="temp") for t in (moved, tables))
    np.testing.assert_allclose((result["refined"] - offset) / scale, plain["refined"], atol=1e-4)
    untouched = result.filter(n_comparisons=0)
    assert untouched["refined"].to_list() == untouched["prediction"].to_list()
    assert untouched["refined_std"].to_list() == [2.1 * scale] * 2


def test_a_result_far_from_its_prediction_keeps_its_digits():
    tables = (
        pl.DataFrame({"id": ["q"], "prediction": [0.0], "std": [1e9]}),
        pl.DataFrame({"id": ["a", "b"], "value": [1e9 + 1, 1e9 + 2]}),
        pl.DataFrame({"left": "q", "right": ["a", "b"], "outcome": [1, 0]}),
    )
    result = rr.refine_table(*tables, method="temp", temperature=0.5)
    assert result["refined"][0] == pytest.approx(1e9 + 1.5, abs=1e-4)


def test_where_std_comes_from(caplog):
    predictions, references, comparisons = make_tables()
    error = float(np.sqrt(((references["prediction"] - references["value"]) ** 2).mean()))
    with caplog.at_level(logging.INFO, "rankrefine_jax"):
        result = rr.refine_table(predictions.drop("std"), references, comparisons, method="mle")
    assert result["refined_std"][0] == pytest.approx(error)
    assert f"std: {error:.4g}" in caplog.text

    bare = predictions.drop("std"), references.drop("prediction"), comparisons
    assert rr.refine_table(*bare, method="mle", std=0.7)["refined_std"][0] == 0.7
    with pytest.raises(rr.InputError, match="uncertainty is unknown"):
        rr.refine_table(*bare, method="mle")


@pytest.mark.parametrize(
    ("judge", "warning"),
    [
        ({"accuracy": 0.5}, "cannot be told from a coin"),
        ({"accuracy": 0.1}, "tends to call the smaller item greater"),
        ({"accuracy": 1.0}, "ordered every pair correctly"),
        ({"pairs": False}, "could not be measured"),
    ],
)
def test_the_judges_status_is_a_warning_at_the_callers_line(judge, warning):
    with pytest.warns(rr.DataWarning, match=warning) as caught:
        rr.refine_table(*make_tables(**judge), method="temp")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"method": "best"}, "no method 'best'"),
        ({"method": "mle", "temperature": 1.0}, "--temperature .* does not apply"),
        ({"method": "temp", "gamma": 2.0}, "--gamma .* does not apply"),
        ({"method": "projection", "level": 0.8}, "--level .* does not apply"),
        ({"method": "mle", "level": 90}, "between 0 and 1"),
        ({"method": "temp", "temperature": float("nan")}, "above 0"),
        ({"method": "temp", "temperature": 1, "temperature_from": "judge"}, "either"),
        ({"method": "temp", "temperature_from": "judge"}, "cannot be fitted to the judge"),
        ({"method": "gated"}, "needs the judge's accuracy"),
    ],
)
def test_options_are_refused_rather_than_ignored(options, fault):
    with pytest.raises(rr.InputError, match=fault):
        rr.refine_table(*make_tables(pairs=False), **options)


@pytest.mark.parametrize("rows", [0, 3])
def test_without_comparisons_the_predictions_come_back(rows):
    predictions, references, _ = make_tables()
    with pytest.warns(rr.DataWarning, match="No query is compared"):
        result = rr.refine_table(predictions[:rows], references, None, method="gated")
    assert result["refined"].to_list() == predictions["prediction"][:rows].to_list()
    assert result["status"].to_list() == ["ok"] * rows

"""`fit_table` and `evaluate_table`: one sheet, cycle after cycle."""

import io
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app
from tests.world import COLUMNS, World, gap

pytestmark = pytest.mark.filterwarnings("ignore:No query is compared")

RNG = np.random.default_rng(0)
GROUP = RNG.integers(0, 6, 200)
SIGNAL, ERROR = RNG.standard_normal((2, 200))
TRUTH = SIGNAL + ERROR + np.linspace(-1, 1, 6)[GROUP]
IS_KNOWN = RNG.random(200) < 0.3
ITEMS = pl.DataFrame(
    {
        "note": [f"=row {row}" for row in range(200)],
        "id": range(200),
        "value": np.where(IS_KNOWN, TRUTH, np.nan),
        "dock": 1e9 - SIGNAL,
        "noise": np.where(RNG.random(200) < 0.3, np.nan, RNG.standard_normal(200)),
        "series": GROUP,
    },
    nan_to_null=True,
)
WORLD = World(TRUTH, TRUTH, 1.0)
PAIRS = pl.DataFrame(
    RNG.permuted(np.tile(np.arange(200), (2, 8)), axis=1), ["left", "right"], orient="col"
)
COMPARISONS = WORLD.answer(gap(0.5), PAIRS.filter(pl.col("left") != pl.col("right")))
RESULT = ["refined", "refined_std", "lower", "upper", "n_comparisons", "status"]


def error(table):
    return np.abs(table["refined"].to_numpy() - TRUTH)[~IS_KNOWN].mean()


def lists(size, count, noise):
    rng = np.random.default_rng(1)
    ids = np.concatenate([rng.permutation(200)[:size] for _ in range(count)])
    frame = pl.DataFrame(
        {"list": np.arange(count).repeat(size), "id": ids, "seen": rng.normal(TRUTH[ids], noise)}
    )
    return frame.select("list", "id", rank=pl.col("seen").rank(descending=True).over("list"))


@pytest.fixture(scope="module")
def fit():
    return rr.fit_table(ITEMS, COMPARISONS, **COLUMNS)


@pytest.fixture(scope="module")
def scored():
    return rr.fit_table(ITEMS, **COLUMNS)


def test_the_sheet_comes_back_whole_with_its_results(fit):
    table = fit.table(top=10, threshold=0.0)
    assert table.columns == [*ITEMS.columns, *RESULT, "prob_above", "prob_top"]
    assert_frame_equal(table[ITEMS.columns], ITEMS)
    known = table.filter(IS_KNOWN)
    assert known["status"].unique().to_list() == ["reference"]
    for column in ("refined", "lower", "upper"):
        assert known[column].equals(known["value"])
    assert table["prob_top"].is_null().equals(pl.Series(IS_KNOWN))
    assert table["prob_top"].sum() == pytest.approx(10, abs=0.2)


@pytest.mark.slow
def test_every_kind_of_evidence_lowers_the_error(fit, scored):
    with_references = COMPARISONS.filter(
        IS_KNOWN[COMPARISONS["left"]] | IS_KNOWN[COMPARISONS["right"]]
    )
    fewer = rr.fit_table(ITEMS, with_references, **COLUMNS)
    errors = [error(x.table()) for x in (fit, fewer, scored)]
    assert errors[0] < errors[1] < errors[2] < 0.85 * np.abs(TRUTH - np.median(TRUTH)).mean()


def test_row_order_changes_nothing_and_pandas_keeps_its_index(fit):
    items = ITEMS.to_pandas().sample(frac=1, random_state=0)
    table = rr.fit_table(items, COMPARISONS.reverse().to_pandas(), **COLUMNS).table()
    assert table.index.equals(items.index)
    np.testing.assert_array_equal(table["refined"].sort_index(), fit.table()["refined"])


def test_the_next_cycle_replaces_the_last_result(fit):
    again = rr.fit_table(fit.table(top=5), COMPARISONS, **COLUMNS).table()
    assert_frame_equal(again, fit.table())


def test_a_user_s_own_column_of_a_result_s_name_is_kept(fit):
    with pytest.warns(rr.DataWarning, match="status_given"):
        table = rr.fit_table(ITEMS.with_columns(status=7), calibration=fit).table()
    assert table["status_given"].unique().to_list() == [7]


def test_a_list_is_worth_less_than_its_pairs_and_its_intervals_hold():
    rankings = lists(6, 150, noise=1.0)
    table = rr.fit_table(ITEMS, rankings=rankings, **COLUMNS).table()
    both = rankings.join(rankings, "list").filter(pl.col("rank") < pl.col("rank_right"))
    broken = rr.fit_table(
        ITEMS, both.select(left="id", right="id_right", outcome=1), **COLUMNS
    ).table()
    assert table["n_comparisons"].equals(broken["n_comparisons"])
    assert error(table) < min(0.6, 1.03 * error(broken))
    assert (
        np.mean(((table["lower"] <= TRUTH) & (table["upper"] >= TRUTH)).to_numpy()[~IS_KNOWN]) > 0.8
    )


def test_one_long_list_costs_a_few_comparisons_an_item():
    table = rr.fit_table(ITEMS, rankings=lists(200, 1, noise=0.3), **COLUMNS).table()
    assert table["n_comparisons"].max() == 16
    assert error(table) < 0.45


@pytest.mark.slow
def test_long_lists_of_several_simulated_judges_settle_and_their_intervals_hold():
    rankings = lists(200, 4, noise=1.5).with_columns(judge="list")
    fit = rr.fit_table(ITEMS, rankings=rankings, **COLUMNS)
    table = fit.table()
    assert fit.status == rr.Status.OK
    # The best estimate from the score, the groups and four such opinions misses by 0.48.
    assert error(table) < 0.62
    is_held = ((table["lower"] <= TRUTH) & (table["upper"] >= TRUTH)).to_numpy()
    assert is_held[~IS_KNOWN].mean() > 0.8


def test_a_limit_is_read_as_a_limit():
    text = pl.when(pl.col("value") < -1).then(pl.lit("< -1")).otherwise(pl.col("value").cast(str))
    items = ITEMS.with_columns(value=text.fill_null("NA"))
    table = rr.fit_table(items, COMPARISONS, **COLUMNS).table()
    assert table.filter(value="< -1")["upper"].max() <= -1
    assert table["refined"].min() < -2


@pytest.mark.slow
def test_a_saved_fit_serves_a_later_sheet(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    later = rr.fit_table(ITEMS, COMPARISONS, calibration=tmp_path / "fit.json")
    assert_frame_equal(later.table(), fit.table())
    assert rr.TableCalibration.load(tmp_path / "fit.json").report == fit.report
    with pytest.warns(rr.DataWarning, match="lack the calibration's score 'dock'"):
        blind = rr.fit_table(ITEMS.drop("dock"), calibration=fit).table()
    assert (
        blind["refined_std"].mean()
        > rr.fit_table(ITEMS, calibration=fit).table()["refined_std"].mean()
    )


@pytest.mark.slow
def test_a_sheet_with_every_item_measured_comes_back_as_it_is(fit):
    table = rr.fit_table(ITEMS.with_columns(value=TRUTH), COMPARISONS, **COLUMNS).table(top=3)
    np.testing.assert_array_equal(table["refined"], TRUTH)


def test_draws_have_the_table_s_margins_and_move_together_within_a_group(scored):
    draws, table = scored.draws(4000), scored.table()
    np.testing.assert_array_equal(draws[:, IS_KNOWN], np.tile(TRUTH[IS_KNOWN], (4000, 1)))
    below = np.mean(draws < table["upper"].to_numpy(), axis=0)[~IS_KNOWN]
    np.testing.assert_allclose(below, 0.95, atol=0.02)
    correlation, group = np.corrcoef(draws[:, ~IS_KNOWN].T), GROUP[~IS_KNOWN]
    together = (group[:, None] == group) & ~np.eye(len(group), dtype=bool)
    assert correlation[together].mean() > correlation[group[:, None] != group].mean() + 0.02


def test_the_means_of_groups_are_those_of_the_draws(scored):
    means, draws = scored.means("series"), scored.draws(4000, seed=1)
    assert means["series"].to_list() == list(range(6))
    for series, mean, lower, upper in means["series", "mean", "lower", "upper"].rows():
        own = draws[:, series == GROUP].mean(axis=1)
        assert [mean, lower, upper] == pytest.approx(
            [own.mean(), *np.quantile(own, [0.05, 0.95])], abs=0.05
        )
    with pytest.raises(rr.InputError, match="'note' is not one of the fit's groups"):
        scored.means("note")


def test_suggestions_stay_within_a_group_and_may_pair_queries(fit):
    left, right = fit.suggest(150, within="series").to_numpy().T
    assert len(left) == 150
    np.testing.assert_array_equal(GROUP[left], GROUP[right])
    assert (~IS_KNOWN[left] & ~IS_KNOWN[right]).any()
    asked = {frozenset(pair) for pair in COMPARISONS["left", "right"].rows()}
    assert len({frozenset(pair) for pair in zip(left, right, strict=True)} - asked) == 150


def test_evaluation_matches_by_id_and_passes_over_references(fit):
    result = fit.table().with_columns(prediction=SIGNAL)
    truth = pl.DataFrame({"id": range(200), "value": TRUTH}).reverse()
    before, after = rr.evaluate_table(result, truth, top=20).rows(named=True)
    assert after["n"] == np.sum(~IS_KNOWN)
    assert after["error"] == pytest.approx(error(result))
    assert before["error"] == pytest.approx(np.abs(SIGNAL - TRUTH)[~IS_KNOWN].mean())
    best = [set(np.argsort(x[~IS_KNOWN])[-20:]) for x in (SIGNAL, TRUTH)]
    assert before["hits"] == len(best[0] & best[1])
    assert before["coverage"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"items": ITEMS.with_columns(value=None)}, "no value filled in"),
        ({"items": ITEMS.with_columns(value=pl.lit("n.d."))}, "'n.d.' is not a finite number"),
        ({"items": pl.concat([ITEMS, ITEMS[:1].with_columns(value=1.0)])}, "is a duplicate"),
        (
            {
                "items": pl.DataFrame(
                    {
                        "id": ["a", "b", "c", "Total"],
                        "value": [1, None, 2, None],
                        "prediction": [1, 2, 3, 6],
                    }
                )
            },
            "sums up the rows above",
        ),
        ({"scores": ["value"]}, "is the measured value"),
        ({"scores": ["Dock", "dock"]}, "names a column twice"),
        ({"groups": "scaffold"}, "no column 'scaffold'"),
        ({"bounds": (0, None)}, "is below the bound 0"),
        ({"bounds": (1, 0)}, "a low and a higher number"),
        ({"rankings": lists(3, 2, 1).with_columns(id=1)}, "stands twice in its list"),
        ({"rankings": lists(3, 2, 1).with_columns(id=999)}, "is no id of items"),
    ],
)
def test_bad_input_is_refused_by_its_cause(change, message):
    with pytest.raises(rr.InputError, match=message):
        rr.fit_table(**{"items": ITEMS} | change)


def test_the_command_takes_a_chemist_s_sheet_to_its_evaluation(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ITEMS.rename({"id": "Compound ID", "value": "Measured"}).write_csv("sheet.csv")
    COMPARISONS.write_csv("c.csv")
    pl.DataFrame({"Compound ID": range(200), "Measured": TRUTH}).write_csv("truth.csv")

    def run(*words):
        names = ["--column", "id=Compound ID", "--column", "value=Measured"]
        outcome = CliRunner().invoke(app, [*words, *names], catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.stderr
        return outcome

    refine = ["refine", "--items=sheet.csv", "--comparisons=c.csv", "--score=dock", "--score=noise"]
    said = run(
        *refine, "--group", "series", "--level", "0.5", "--level", "0.9", "--output", "out.csv"
    ).stderr
    assert "--level is given 2 times" in said
    assert_frame_equal(
        pl.read_csv("out.csv").rename({"Compound ID": "id", "Measured": "value"}), fit.table()
    )
    means = pl.read_csv(io.StringIO(run(*refine, "--means-by", "series").stdout))
    assert_frame_equal(means, fit.means("series"))
    scores = pl.read_csv(
        io.StringIO(run("evaluate", "--result", "out.csv", "--truth", "truth.csv").stdout)
    )
    assert scores["error"].item() == pytest.approx(error(fit.table()))


@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_a_fit_can_be_pickled_as_a_worker_process_returns_it(fit, kind):
    sent = rr.fit_table(kind(ITEMS), kind(COMPARISONS), calibration=fit)
    received = pickle.loads(pickle.dumps(sent))
    assert received.table().equals(sent.table())
    assert received.means("series").equals(sent.means("series"))
    assert received.suggest(5, within="series").equals(sent.suggest(5, within="series"))
    later = rr.fit_table(ITEMS, COMPARISONS, calibration=pickle.loads(pickle.dumps(fit)))
    assert_frame_equal(later.table(), fit.table())

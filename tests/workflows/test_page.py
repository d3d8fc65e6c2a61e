"""The HTML page: what it says, that it stays small, and that users' text stays text."""

import html
import re
import shutil
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app
from rankrefine_jax._workflows.calibrated import contributions as moving
from rankrefine_jax._workflows.calibrated.summary import Source
from rankrefine_jax._workflows.page import checks
from rankrefine_jax._workflows.page.formats import Axis, Digits, shortened
from tests.world import World, gap

pytestmark = pytest.mark.slow

MARKUP = '<img src="x.png" onerror="console.error(1)"></title><script>console.error(2)</script>'
VERSION_1 = Path(__file__).parents[1] / "release/calibrations/v1-judges/calibration.json"

# The shapes are those of test_fit_table.py: two scores, one grouping and one judge.
RNG = np.random.default_rng(0)
GROUP = RNG.integers(0, 6, 200)
PREDICTION, SIGNAL, ERROR, NOISE = RNG.standard_normal((4, 200))
TRUTH = PREDICTION + SIGNAL + 0.7 * ERROR + np.linspace(-1.5, 1.5, 6)[GROUP]
BEST = 60 + np.argmax(TRUTH[60:])
IDS = np.array(["<b>best</b>&amp;" if row == BEST else f"m{row:03}" for row in range(200)])
ITEMS = pl.DataFrame(
    {
        "id": IDS,
        "value": [*TRUTH[:60], *[None] * 140],
        "prediction": PREDICTION,
        "<i>dock": -SIGNAL,
        "noise": NOISE,
        "series": [f"<u>{group}" for group in GROUP],
        "SMILES": "CC(=O)Oc1ccccc1C(=O)O",
        "name": [None if row % 7 == 0 and row != BEST else MARKUP * 500 for row in range(200)],
    }
)
COLUMNS = {"scores": ["<i>dock", "noise"], "groups": ["series"]}
LEFT, RIGHT = RNG.permuted(np.tile(np.arange(190), (2, 8)), axis=1)  # Ten are never compared.
PAIRS = pl.DataFrame({"left": LEFT, "right": RIGHT}).filter(LEFT != RIGHT)
COMPARISONS = World(TRUTH, TRUTH, 1.0).answer(gap(0.5), PAIRS)
COMPARISONS = COMPARISONS.with_columns(
    left=IDS[PAIRS["left"]],
    right=IDS[PAIRS["right"]],
    judge=pl.lit(MARKUP),
    outcome=pl.when(pl.int_range(pl.len()) > 0).then("outcome"),  # The gap earns a warning.
)


@pytest.fixture(scope="module")
def fit():
    with warnings.catch_warnings(action="ignore"):
        return rr.fit_table(ITEMS, COMPARISONS, **COLUMNS)


@pytest.fixture
def page(fit, tmp_path):
    def write(fit=fit, **options):
        fit.write_report(tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text("utf-8")

    return write


def section(text, name):
    return re.search(rf'id="{name}">(.*?)</section>', text, re.DOTALL)[1]


def words(text):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split())


def names(text):
    return [
        html.unescape(x) for x in re.findall(r'<th class="name"[^>]*>.*?<bdi>(.*?)</bdi>', text)
    ]


def numbers(text):
    cells = re.findall(r'<td class="number">(?:<b>)?([^<]+)', text)
    return [float(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_browser_finds_no_error_makes_no_request_and_shows_markup_as_text(page, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("There is no Chromium on the path. On Debian: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    page(top=5, means_by="series")
    address, faults, requests = (tmp_path / "page.html").as_uri(), [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        tab = browser.new_page(viewport={"width": 360, "height": 700}, offline=True)
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(address)
        assert (faults, requests) == ([], [address])
        shown = tab.inner_text("body")
        assert all(text in shown for text in (IDS[BEST], MARKUP, "<i>dock", "<u>5"))
        assert tab.locator("script, i, u, bdi *").count() == 0
        assert tab.evaluate("[...document.images].map(x => x.naturalWidth > 0)") == [True] * 5
        assert tab.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_the_picks_are_the_table_s_best_and_their_steps_add_up(fit, page, lower_is_better):
    text = page(lower_is_better=lower_is_better)
    queries = fit.table().filter(pl.col("value").is_null())
    best = queries.sort("refined", descending=not lower_is_better).head(10)
    assert names(section(text, "picks")) == best["id"].to_list()
    cards = re.findall(r"<article.*?</article>", text, re.DOTALL)
    for card, refined in zip(cards, best["refined"], strict=True):
        *steps, total = numbers(card)
        assert sum(steps) == pytest.approx(total, abs=1e-9)
        assert total == pytest.approx(refined, abs=0.05)


def test_the_verdict_the_warnings_and_the_advice_are_the_fit_s(fit, page):
    text, report = page(), fit.report
    assert f"{abs(report.gain):.0%} less error than the predictions" in words(text)
    assert f"({report.held_out['both'].coverage:.0%})" in words(section(text, "checks"))
    assert "Left out 1 comparison" in words(section(text, "warnings"))
    assert f"{report.forecasts[0].count:,} more" in words(section(text, "next"))
    order = re.findall(r'<section[^>]* id="(\w+)"', text)
    assert order == ["verdict", "warnings", "picks", "reasons", "checks", "next"]
    assert report.verdict in words(section(text, "verdict"))


def test_means_take_the_place_of_the_picks(fit, page):
    text, means = page(means_by="series"), fit.means("series").sort("mean", descending=True)
    assert names(text) == ["series", *means["series"]]
    np.testing.assert_allclose(numbers(section(text, "means")), means["mean"], atol=0.05)


def test_each_step_belongs_to_its_own_evidence(fit):
    study = fit._solution.study
    moved = moving.contributions(fit._solution, np.arange(study.n_queries))
    rows = [IDS.tolist().index(name) for name in study.query_ids]
    causes = [(moved.prediction, PREDICTION), (moved.scores["<i>dock"], SIGNAL)]
    for step, cause in [*causes, (moved.groups, GROUP)]:
        assert np.corrcoef(step, cause[rows])[0, 1] > 0.6
    assert moved.scores["noise"].std() < moved.scores["<i>dock"].std() / 3
    assert np.corrcoef(moved.comparisons, ERROR[rows])[0, 1] > 0.4
    np.testing.assert_allclose(moved.comparisons[np.array(rows) >= 190], 0, atol=0.01)

    total = moved.start + moved.prediction + sum(moved.scores.values()) + moved.groups
    np.testing.assert_allclose(total + moved.comparisons, fit.table()["refined"][rows], atol=1e-6)


def test_a_large_study_gives_the_same_steps_from_a_part_of_it(fit, monkeypatch):
    queries = np.array([90, 3, 41])
    whole = moving.contributions(fit._solution, queries)
    monkeypatch.setattr(moving, "_MOST_ANSWERS", 0)
    monkeypatch.setattr(moving, "_MOST_ROWS", 256)  # a shape that is compiled already
    part = moving.contributions(fit._solution, queries)
    np.testing.assert_allclose(jax.tree.leaves(part), jax.tree.leaves(whole), atol=0.01)


def test_many_picks_many_judges_and_long_texts_give_a_small_page(fit, page):
    crowd = tuple(Source("judge", f"{n}{MARKUP * 9}", 3, None, None) for n in range(5000))
    crowded = replace(fit, _warnings=tuple(judge.name * 9 for judge in crowd))
    vars(crowded)["_assessment"] = fit._assessment._replace(
        report=replace(fit.report, sources=crowd)
    )
    text = page(crowded, top=120, description="name")
    assert len(text.encode()) < 400_000
    assert "the first 50 of 120" in words(text)
    assert "And 4,985 more judges" in words(text)


def test_without_rdkit_smiles_are_text(page, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    text = page(top=2)
    assert "<img" not in text
    assert ITEMS["SMILES"][0] in words(section(text, "reasons"))


def test_the_command_takes_two_tables_and_a_saved_fit_with_few_references(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    ITEMS[60:].drop("value").write_csv(tmp_path / "queries.csv")
    ITEMS[1:6].write_csv(tmp_path / "references.csv")
    is_listed = pl.all_horizontal(pl.col("left", "right").is_in([*IDS[1:6], *IDS[60:]]))
    COMPARISONS.filter(is_listed).with_columns(judge=pl.lit("new")).write_csv(tmp_path / "c.csv")
    files = "queries.csv", "references.csv", "c.csv", "fit.json"
    flags = "predictions", "references", "comparisons", "calibration"
    command = ["refine", *(f"--{x}={tmp_path / y}" for x, y in zip(flags, files, strict=True))]
    path = tmp_path / "page.html"
    result = run(*command, "--report", path, "--description", "series", "--lower-is-better")
    assert result.stdout == run(*command).stdout
    text = path.read_text("utf-8")
    assert names(text) == pl.read_csv(result.stdout_bytes).sort("refined")["id"][:10].to_list()
    assert "could not be measured" in words(section(text, "verdict"))
    assert "does not know 'new'" in words(section(text, "warnings"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--report items.csv", "is one of the inputs"),
        ("--report page.html --output page.html", "named for two outputs"),
        ("--report page.pdf", "End the page's name with .html"),
        ("--report nowhere/page.html", "there is no folder"),
        ("--report page.html --method gated", "not 'gated'"),
        ("--report page.html --calibration old.json", "version 1"),
        ("--report page.html --description colour", "no column 'colour'"),
        ("--description name", "Name one with --report"),
    ],
)
def test_a_page_that_cannot_be_written_is_refused_before_the_fit(
    flags, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("rankrefine_jax._workflows.calibrated.method.choose_fit")
    ITEMS.drop("name").write_csv("items.csv")
    shutil.copy(VERSION_1, "old.json")
    result = run("refine", "--items", "items.csv", *flags.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["items.csv", "old.json"]


@pytest.mark.parametrize(
    ("gain", "tone", "phrases"),
    [
        ((0.3, 0.2, 0.4), "good", ("30% less", "between 20% and 40%")),
        ((0.05, -0.1, 0.2), "open", ("may be chance", "from 20% less to 10% more")),
        ((-0.3, -0.4, -0.2), "bad", ("30% more", "loss lies between 20% and 40%")),
    ],
)
def test_the_verdict_is_no_surer_than_its_interval(gain, tone, phrases):
    verdict = checks.verdict_on(checks.Checks(50, 45, False, "it", 1, 1, gain, [], Axis(0, 1)))
    assert verdict.tone == tone
    assert all(phrase in " ".join(verdict) for phrase in phrases)


@pytest.mark.parametrize(
    "values",
    [
        (-3, 2),
        (1e-9, 4e-9),
        (1e9, 1e9 + 3),
        (2e14, 9e14),
        (-4e5, 3e6),
        (0.01, 0.1, 1, 5000),
        (7, 7),
    ],
)
def test_an_axis_labels_its_ticks_truly_at_any_scale(values):
    axis = Axis.over(values, np.nan)
    assert len(axis.ticks()) >= 2
    for at, label in axis.ticks():
        plain = {"\N{MINUS SIGN}": "-", ",": "", "k": "e3", "M": "e6", "B": "e9"}
        read = float(label.translate(str.maketrans(plain)))
        assert axis.share(read) == pytest.approx(axis.share(at), abs=1e-6)
    assert all(0 < axis.share(value) < 1 for value in values)


def test_numbers_and_texts_are_shown_plainly():
    assert [Digits.showing(2.0)(x, "+") for x in (-0.001, 1234.567)] == ["0.00", "+1,234.57"]
    assert shortened("a\n b\u202e\x00") == r"a b\u202e\x00"

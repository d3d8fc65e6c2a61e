"""What a reader sees of the page: on the first screen, on a phone and on paper."""

import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app
from tests.world import COLUMNS, World, flip

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")]

A4 = 688  # pixels between the margins
SERIES = np.arange(250) % 5
DOCK, ERROR, NOISE = np.random.default_rng(0).standard_normal((3, 250))
VALUES = DOCK + 0.7 * ERROR + np.array([0, 0.1, 2, -1, 2.02])[SERIES]
ANSWERS = World(VALUES, VALUES, 1.0).ask(flip(0.97), 6, 300)
# Whatever leaves the page, any tick that touches the next, and any number on two lines.
FAULTS = """() => {
    const box = x => x.getBoundingClientRect(), all = x => [...document.querySelectorAll(x)];
    const lines = x => {
        const range = document.createRange();
        range.selectNodeContents(x);
        return new Set([...range.getClientRects()].map(r => Math.round(r.bottom))).size;
    };
    const touches = x => x.nextElementSibling && box(x).right > box(x.nextElementSibling).left;
    return [
        ...all('text, td, th, p').filter(x => box(x).left < 0 || box(x).right > innerWidth),
        ...all('.ruler text').filter(touches),
        ...all('td.number').filter(x => lines(x) > 1),
        ...all('tbody .name').filter(x => box(x).width < 70),
    ].map(x => x.textContent);
}"""


def program(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"It needs a browser. On Debian: apt-get install {names[0]}")
    return path


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        path = program("chromium", "chromium-browser")
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def shown(browser, tmp_path):
    def show(items=None, answers=ANSWERS, **options):
        if items is not None:
            rr.fit_table(items, answers, **COLUMNS).write_report(tmp_path / "page.html", **options)
        tab = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
        tab.goto((tmp_path / "page.html").as_uri())
        return tab

    return show


def sheet(turned=lambda x: x, known=50, **columns):
    world = World(turned(VALUES), turned(0.5 * DOCK + 0.6), 1.0, known)
    return world.sheet(**{"dock": -DOCK, "noise": NOISE, "series": SERIES} | columns)


def colour(tab, selector, of="color"):
    return tab.locator(selector).first.evaluate(f"x => getComputedStyle(x).{of}")


def test_the_first_screen_shows_the_picks_with_their_structures(shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sheet(SMILES=["CC(=O)Oc1ccccc1C(=O)O"] * 250).rename({"value": "pIC50"}).write_csv("i.csv")
    ANSWERS.write_csv("c.csv")
    line = "refine --items i.csv --comparisons c.csv --score dock --score noise --group series"
    line += " --column value=pIC50 --pick 8 --threshold 3.5 --report page.html"
    picked = pl.read_csv(CliRunner().invoke(app, line.split()).stdout_bytes)["id"].cast(str)
    tab = shown()
    assert tab.locator("#picks tbody .name").all_inner_texts() == picked.to_list()
    assert tab.inner_text("h1") == "8 picks for the highest pIC50"
    second = tab.locator("#picks tbody tr img").nth(1).bounding_box()
    assert second["y"] + second["height"] < 800
    first_screen = " ".join(tab.locator("header, #verdict, #picks").all_inner_texts())
    assert not re.search("quer(y|ies)|reference|regressor|refined|held.out", first_screen)

    assert "above 3.5" in tab.inner_text("#picks thead")
    assert tab.locator("#picks tbody .threshold").count() == 8
    assert colour(tab, "#picks a", "textDecorationLine") == "underline"
    assert "raises the estimate, in the pick's favour" in tab.inner_text("#reasons .legend")

    firefox = [program("firefox-esr", "firefox"), "--headless", "--profile", tmp_path]
    picture = ["--window-size=1280,800", "--screenshot", tmp_path / "page.png", tab.url]
    subprocess.run(firefox + picture, check=True, capture_output=True, timeout=120)
    red, green, blue, *_ = np.moveaxis(255 * imread(tmp_path / "page.png")[:800], -1, 0)
    assert np.sum((abs(red - 0xA9) < 2) & (abs(blue - 0xE8) < 2)) > 500  # the intervals
    assert np.sum((red > 230) & (green < 100)) > 20  # the structures' oxygens


def test_the_verdict_says_where_the_gain_came_from_with_the_warnings_beside_it(shown):
    items = World(DOCK + 0.7 * ERROR, DOCK + 2, 1.0).sheet()
    tab = shown(items, World(VALUES, VALUES, 1.0).ask(flip(0.5), 6, 300))
    assert "Recalibrating the predictions" in tab.inner_text("#verdict")
    assert "The comparisons add nothing" in tab.inner_text("#verdict")
    for media in ("screen", "print"):
        tab.emulate_media(media=media)
        assert tab.locator("#warnings li", has_text="coin").bounding_box()["y"] < 400


def test_a_leaderboard_says_who_is_best_and_who_cannot_be_told_from_them(shown):
    items = sheet(series=[f"s{x}" for x in SERIES])
    tab, board = (
        shown(items, means_by="series", threshold=1),
        rr.fit_table(items, ANSWERS, **COLUMNS),
    )
    (first, chance), (second, _), *_ = board.leaderboard("series")["series", "prob_best"].rows()
    assert re.match(
        f"{first} .* highest mean, with a chance of {chance:.0%}", tab.inner_text(".finding")
    )
    is_told = board.differences("series")["lower"][0] > 0
    assert (f"{second} cannot be told from it" in tab.inner_text("#verdict")) != is_told
    assert "above 1" in tab.inner_text("#means thead")
    assert tab.locator("#means tbody .threshold").count() == 5
    assert "for the means" in tab.inner_text("#next")


def test_small_values_keep_their_digits_and_low_is_good(shown):
    tab = shown(sheet(lambda x: np.exp(1.8 * x - 2)), lower_is_better=True)
    for number in re.findall(
        r"\d\.\d+", " ".join(tab.locator("#picks b, .span").all_inner_texts())
    ):
        assert len(number.replace(".", "").lstrip("0")) >= 2
    assert "lowers the estimate, in the pick's favour" in tab.inner_text("#reasons .legend")
    assert "judged lower than every" in tab.inner_text(".remark.good")
    assert colour(tab, ".remark.good") == colour(tab, ".step.for", "stroke")


@pytest.mark.parametrize(("width", "media"), [(A4, "print"), (320, "screen"), (390, "screen")])
def test_long_numbers_and_names_are_neither_cut_nor_broken(shown, long_page, width, media):
    tab = shown()
    tab.emulate_media(media=media)
    tab.set_viewport_size({"width": width, "height": 800})
    assert tab.evaluate(FAULTS) == []


@pytest.fixture
def long_page(long_fit, tmp_path):
    long_fit.write_report(tmp_path / "page.html", top=4, means_by="series", threshold=6.5e6)


@pytest.fixture(scope="module")
def long_fit():
    def named(*columns):
        return pl.format("a-long-name-of-one-of-the-candidates-{}", *columns)

    items = sheet(lambda x: 1e6 * (x + 5), SMILES=["c1ccccc1O"] * 250)
    items = items.with_columns(id=named("id"), series=named("series"))
    answers = ANSWERS.with_columns(left=named("left"), right=named("right"))
    return rr.fit_table(items, answers, **COLUMNS)


def test_a_doubtful_reference_is_named(shown):
    slip = pl.when(id=7).then(1000.0).otherwise("value")
    tab = shown(sheet().with_columns(value=slip))
    assert "Doubtful reference '7'" in tab.inner_text("#warnings")
    assert "left out: 7." in tab.inner_text("#checks")


def test_grades_without_bounds_get_a_hint(shown):
    tab = shown(sheet(lambda x: np.clip(np.round(2.7 + 0.5 * x), 1, 5)))
    assert re.search("grades from . to ..*--bounds", tab.inner_text("#picks"))


def test_few_references_get_a_warning_that_is_true(shown):
    said = shown(sheet(known=8)).inner_text("#warnings")
    assert "the results are rough" in said
    assert "stay near" not in said

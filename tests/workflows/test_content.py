"""Tables whose items are described by molecules, texts or columns of numbers."""

import json
import sys
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from rdkit import Chem
from rdkit.Chem import Crippen

import rankrefine_jax as rr
from rankrefine_jax._data.features import texts
from rankrefine_jax._data.frames import from_sheet
from rankrefine_jax._workflows.calibrated.contributions import contributions
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options

KNOWN = 40
GROUPS = ["C", "CC", "CCCC", "O", "N", "Cl", "Br", "F", "OC", "C(=O)O", "C#N", "S(=O)(=O)N"]
GROUPS += ["c2ccccc2", "C(F)(F)F", "N2CCOCC2"]
RNG = np.random.default_rng(0)
SMILES = RNG.permutation([f"c1({a})ccc({b})nc1" for a, b in product(GROUPS, GROUPS)]).tolist()
TRUTH = np.array([Crippen.MolLogP(Chem.MolFromSmiles(x)) for x in SMILES]) + RNG.normal(0, 0.2, 225)


def sheet(truth=TRUTH, **columns):
    ids = np.arange(len(truth))
    given = {"id": ids, "value": np.where(ids < KNOWN, truth, np.nan)}
    return pl.DataFrame(given | columns, nan_to_null=True)


def read(items, **options):
    return study_of(from_sheet(items, None, None), Options(**options))


@pytest.fixture(scope="module")
def fit():
    return rr.fit_table(sheet(structure=SMILES), smiles="structure")


@pytest.mark.slow
def test_smiles_and_a_few_values_are_a_whole_job(fit):
    errors = np.abs(fit.table()["refined"].to_numpy() - TRUTH)[KNOWN:]
    assert errors.mean() < 0.5 * np.abs(TRUTH - np.median(TRUTH)).mean()


def test_a_fit_with_no_evidence_suggests_the_column_of_smiles():
    with pytest.warns(rr.DataWarning, match="'structure' holds SMILES.*--smiles"):
        read(sheet(structure=SMILES))


@pytest.mark.slow
def test_a_smiles_that_does_not_parse_is_named_and_its_item_goes_on(fit):
    smiles = [*SMILES[:-3], "c1ccc", "CO poisoning", None]
    with pytest.warns(rr.DataWarning, match=r"SMILES of 2 items.*'222', '223'.*'c1ccc'"):
        table = rr.fit_table(sheet(structure=smiles), calibration=fit).table()
    assert np.ptp(table["refined"][-3:].to_numpy()) < 1e-5
    assert table["refined_std"][-1] > table["refined_std"][KNOWN:-3].quantile(0.9)


def test_a_column_with_no_molecule_is_refused():
    with pytest.raises(rr.InputError, match="holds no SMILES"):
        read(sheet(name=["aspirin"] * 225), smiles="name")


@pytest.mark.slow
def test_a_saved_fit_knows_its_column_and_serves_a_batch_with_nothing_measured(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    batch = sheet(structure=SMILES)[KNOWN:].drop("value")
    later = rr.fit_table(batch, calibration=tmp_path / "fit.json").table()
    np.testing.assert_allclose(later["refined"], fit.table()["refined"][KNOWN:], atol=1e-3)
    renamed = rr.fit_table(batch.rename({"structure": "x"}), smiles="x", calibration=fit).table()
    np.testing.assert_allclose(renamed["refined"], later["refined"], atol=1e-6)
    with pytest.warns(rr.DataWarning, match="lack the calibration's 'structure'"):
        read(batch.drop("structure"), calibration=fit)

    content = json.loads((tmp_path / "fit.json").read_text())
    content["model"]["basis"]["projection"]["bytes"] = "AAAA"
    (tmp_path / "fit.json").write_text(json.dumps(content))
    with pytest.raises(rr.InputError, match="is damaged"):
        rr.TableCalibration.load(tmp_path / "fit.json")


@pytest.mark.slow
def test_the_report_and_a_pick_s_steps_credit_the_features(fit):
    (source,) = fit.report.sources
    assert (source.kind, source.name, source.count) == ("features", "structure", 225)
    assert source.adds > 0.4
    assert fit.report.verdict.startswith("The features beat a constant guess")
    moved = contributions(fit._solution, np.arange(5))
    medians = fit._solution.quantiles(np.array([0.5]))[:5, 0]
    np.testing.assert_allclose(moved.start + moved.features, medians, atol=1e-3)


@pytest.mark.slow
def test_duplicates_do_not_flatter_the_report():
    """The values owe nothing to the molecules, and each reference stands in the sheet twice."""
    twice = np.r_[np.arange(KNOWN) // 2, KNOWN:225]
    noise = np.random.default_rng(1).standard_normal(225)[twice]
    report = rr.fit_table(sheet(noise, x=[SMILES[i] for i in twice]), smiles="x").report
    assert report.by_group
    assert report.held_out["judge"].error > 0.8 * np.abs(noise - np.median(noise))[:KNOWN].mean()


@pytest.mark.slow
def test_a_diverse_list_passes_over_twins(fit):
    """Each molecule stands in the batch three times."""
    batch = pl.DataFrame({"id": range(225), "structure": SMILES[-75:] * 3})
    later = rr.fit_table(batch, calibration=fit)
    plain, diverse = later.pick(9), later.pick(9, diverse=True)
    assert (plain["structure"].n_unique(), diverse["structure"].n_unique()) == (3, 9)
    assert diverse["refined"][0] == plain["refined"][0]
    assert diverse["refined"].is_sorted(descending=True)
    assert diverse["refined"].min() > later.table()["refined"].median()


@pytest.mark.slow
def test_similar_items_share_their_draws(fit):
    basis = fit._solution.coefficient_loadings[: 225 - KNOWN]
    rows = fit._inputs.sheet_rows[: 225 - KNOWN]
    drawn = np.corrcoef(fit.draws(2000)[:, rows].T)[np.triu_indices(len(rows), 1)]
    expected = (basis @ basis.T)[np.triu_indices(len(rows), 1)]
    assert expected.max() > 0.2
    assert np.abs(drawn - expected).mean() < 0.03


NUMBERS = RNG.standard_normal((225, 3)).round(4)
NUMBERS[7] = np.nan
LISTS = [None if np.isnan(row).all() else row.tolist() for row in NUMBERS]


@pytest.mark.parametrize(
    ("items", "features"),
    [
        (sheet(**{f"Emb_{i}": x for i, x in enumerate(NUMBERS.T)}), "emb_*"),
        (sheet(c=NUMBERS[:, 2], a=NUMBERS[:, 0], b=NUMBERS[:, 1]), ["c", "b", "a"]),
        (sheet(x=NUMBERS), "x"),
        (sheet(x=LISTS), "x"),
        (sheet(x=[row and json.dumps(row) for row in LISTS]), "x"),
        (sheet(x=[row and str(np.array(row)) for row in LISTS]), "x"),
        (sheet().to_pandas().assign(x=pd.Series(list(NUMBERS))), "x"),
        (sheet().to_pandas().assign(x=pd.Series(LISTS)), "x"),
    ],
    ids=["pattern", "names", "array", "lists", "json", "printed", "pandas arrays", "pandas lists"],
)
def test_every_form_of_features_gives_the_same_numbers(items, features):
    inputs = from_sheet(items, None, None)
    found = study_of(inputs, Options(features=features)).features["features"]
    np.testing.assert_array_equal(found, NUMBERS[inputs.sheet_rows])


@pytest.mark.parametrize(
    ("column", "features", "message"),
    [
        ([[1.0, 2.0]] * 224 + [[1.0]], "x", "id '224'.*does not hold 2 finite numbers"),
        (["[0.1 0.2 ... 0.3]"] * 225, "x", "is not a list of finite numbers"),
        (["[0.1, 0.2, 0."] * 225, "x", "is not a list of finite numbers"),
        (["red"] * 225, "x", "'red' is not a finite number"),
        ([1.0] * 225, "emb_*", r"has no column 'emb_\*'"),
        ([1.0] * 225, "v*", "is the measured value"),
    ],
)
def test_features_that_cannot_be_read_are_refused(column, features, message):
    with pytest.raises(rr.InputError, match=message):
        read(sheet(x=column), features=features)


@pytest.mark.slow
def test_the_scale_of_a_feature_changes_nothing_in_a_table_or_in_its_arrays(tmp_path):
    truth = np.nan_to_num(NUMBERS[:, 0]) + 0.3 * TRUTH
    plain = rr.fit_table(sheet(truth, x=NUMBERS), features="x")
    scaled = rr.fit_table(sheet(truth, x=NUMBERS * [1e-50, 1, 1e50] + [0, 1e9, 0]), features="x")
    first, second = plain.table()[KNOWN:], scaled.table()[KNOWN:]
    assert ((first["refined"] - second["refined"]) / first["refined_std"]).abs().max() < 0.05

    plain.save(tmp_path / "fit.json")
    model, none = rr.TableCalibration.load(tmp_path / "fit.json").model, np.zeros(0, int)
    values = sheet(truth)["value"].to_numpy()
    found = rr.infer(values, none, none, none, features=NUMBERS, calibration=model).posterior
    np.testing.assert_allclose(found.median[KNOWN:], first["refined"], atol=5e-3)


def test_without_the_extra_or_the_model_one_sentence_says_what_to_do(tmp_path, monkeypatch):
    items = sheet(answer=["Yes."] * 225)
    with pytest.raises(rr.InputError, match=r"cannot be loaded.*--text-model.*onnx/model\.onnx"):
        read(items, text="answer", text_model=tmp_path)
    texts._embedder.cache_clear()
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(rr.InputError, match=r"pip install fastembed"):
        read(items, text="answer")


@pytest.mark.slow
def test_texts_are_embedded_by_a_model_from_the_hub():
    words = ["dog", "cat", "horse", "rabbit", "invoice", "mortgage", "tax", "salary"]
    inputs = from_sheet(sheet(TRUTH[:9], about=[*(f"My {x}." for x in words), " "]), None, None)
    found = study_of(inputs, Options(text="about")).features["embedding"]
    similar = found[:8] @ found[:8].T - 2 * np.eye(8)
    assert (similar.argmax(axis=1) // 4).tolist() == [0] * 4 + [1] * 4
    assert np.isnan(found[8]).all()

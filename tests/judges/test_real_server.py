"""The whole loop against a real server, which you start on 127.0.0.1; see docs/comparisons.md."""

import os

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from rankrefine_jax._cli import app

PORT = os.environ.get("RANKREFINE_TEST_PORT")
MODEL = os.environ.get("RANKREFINE_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")

# The elements in order, so that the true value of each, its atomic number, is beyond dispute.
ELEMENTS = """
    hydrogen helium lithium beryllium boron carbon nitrogen oxygen fluorine neon sodium magnesium
    aluminium silicon phosphorus sulfur chlorine argon potassium calcium scandium titanium vanadium
    chromium manganese iron cobalt nickel copper zinc gallium germanium arsenic selenium bromine
    krypton rubidium strontium yttrium zirconium
"""


@pytest.mark.skipif(not PORT, reason="set RANKREFINE_TEST_PORT to the port of a local server")
def test_a_small_model_does_the_predictions_no_harm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ELEMENTS.split()
    number = np.arange(1.0, len(names) + 1)
    simulated = number + np.random.default_rng(0).normal(0, 6, len(names))
    items = pl.DataFrame({"id": names, "value": number, "prediction": simulated, "std": 6.0})
    queries, references = items[0::2], items[1::2]
    queries.drop("value").write_csv("p.csv")
    references.write_csv("r.csv")

    command = [
        *("ask", "--predictions", "p.csv", "--references", "r.csv", "--description", "id"),
        *("--model", MODEL, "--base-url", f"http://127.0.0.1:{int(PORT)}/v1"),
        *("--property", "atomic number", "--max-tokens", "8", "--concurrency", "1"),
        *("--rounds", "3", "--budget", "120", "--save-comparisons", "c.csv", "--output", "out.csv"),
    ]
    run = CliRunner().invoke(app, command, catch_exceptions=False)
    assert run.exit_code == 0, run.stderr

    asked = pl.read_csv("c.csv")
    answered, result = asked.drop_nulls("outcome"), pl.read_csv("out.csv")
    truth = np.array(
        [names.index(a) > names.index(b) for a, b in answered.select("left", "right").rows()]
    )
    accuracy = np.mean(1 - np.abs(answered["outcome"].to_numpy() - truth))
    before, after = ((result[c] - queries["value"]).abs().mean() for c in ("prediction", "refined"))
    print(
        f"{run.stderr}\n{answered.height} of {asked.height} pairs answered, "
        f"{result['n_comparisons'].sum()} of them with a query; accuracy {accuracy:.3f}; "
        f"mean absolute error {before:.3f} before and {after:.3f} after"
    )
    assert answered.height >= asked.height / 2
    assert result["n_comparisons"].sum() >= queries.height
    assert after <= 1.05 * before
    assert "Made 0 calls" in CliRunner().invoke(app, command).stderr

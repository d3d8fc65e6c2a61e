"""Write sample calibrations and sheets, with the results that the imported package gives for them.

Run it once for each new format, with the release that introduces the format on `PYTHONPATH`:

    python tests/release/write_samples.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app

REFERENCES, QUERIES, MET, KEPT = 40, 60, 12, 8
LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
CASES = ("judges", "side-bias", "score-groups", "graded", "piled", "opinion")


def simulate(case, rng):
    """The three tables of a study. Items 0 to `REFERENCES - 1` are the references."""
    n = REFERENCES + QUERIES
    group = np.arange(n) // 5
    signal = 0.6 * rng.standard_normal(n)
    latent = signal + 0.8 * rng.standard_normal(n)
    if case == "score-groups":
        latent += 0.7 * rng.standard_normal(n)[group]
    value, prediction, std = 20 + 3 * latent, 20 + 3 * signal, rng.uniform(2, 2.8, n)
    if case == "graded":
        value = np.clip(np.round(3 + 1.2 * latent), 1, 5)
        prediction, std = 3 + 1.2 * signal, std / 3
    if case == "piled":
        value = np.maximum(value, 18.5)
    items = pl.DataFrame({"id": range(n), "value": value, "prediction": prediction, "std": std})
    if case == "score-groups":
        items = items.with_columns(group=group, dock=rng.normal(-latent, 0.6)).drop("std")
    items = items.with_columns(pl.col(pl.Float64).round(3))
    predictions, references = items[REFERENCES:].drop("value"), items[:REFERENCES]
    if case == "score-groups":
        return predictions.drop("group"), references, None
    if case == "opinion":
        references = references.drop("prediction", "std")
    return predictions, references, ask(case, value / value.std(), rng)


def ask(case, value, rng):
    own = [
        (query, reference)
        for query in range(REFERENCES, len(value))
        for reference in rng.permutation(REFERENCES)[:MET]
    ]
    pairs = rng.permutation(np.column_stack(np.triu_indices(REFERENCES, 1)))[:400]
    left, right = rng.permuted(np.concatenate([own, pairs]), axis=1).T
    if case == "judges":  # Some pairs go to two judges.
        left, right = (np.append(side, side[::4]) for side in (left, right))
    seen = value + rng.normal(0, 0.7 if case == "opinion" else 0.2, len(value))
    gap, noise = seen[left] - seen[right], rng.logistic(size=len(left))
    table = pl.DataFrame({"left": left, "right": right})
    if case == "judges":
        judge = rng.integers(3, size=len(left))
        names = np.array(["sharp", "vague", "reversed"])
        outcome = gap * np.array([5, 1, -3])[judge] > noise
        return table.with_columns(outcome=outcome.astype(int), judge=names[judge])
    if case == "side-bias":
        outcome = (3 * gap + 1 > noise) | (rng.random(len(left)) < 0.15)
    else:
        outcome = gap > (0 if case == "opinion" else noise / 4)
    tied = (value[left] == value[right]) & (case == "graded")
    return table.with_columns(outcome=np.where(tied, 0.5, outcome))


def as_arrays(calibration, predictions, references, comparisons):
    """The arguments of `posterior` for the first `MET` answers about each query."""
    if comparisons is None:
        met = np.tile(np.arange(MET), (QUERIES, 1))
        outcomes = predictions["dock"].to_numpy()[:, None] > references["dock"].to_numpy()[met]
        extras = {}
    else:
        own = {name: x.to_numpy()[: QUERIES * MET] for name, x in comparisons.to_dict().items()}
        own = {name: x.reshape(QUERIES, MET) for name, x in own.items()}
        on_left, met = own["left"] > own["right"], np.minimum(own["left"], own["right"])
        outcomes = np.where(on_left, own["outcome"], 1 - own["outcome"])
        extras = {"std": predictions["std"].to_numpy(), "query_on_left": on_left}
        if "judge" in own:
            extras["judges"] = np.vectorize(calibration.judges.index)(own["judge"])
            extras["weights"] = np.resize([1, 1, 0.5, 2, 1], met.shape)
    return extras | {
        "prediction": predictions["prediction"].to_numpy(),
        "ref_values": references["value"].to_numpy()[met],
        "outcomes": outcomes.astype(float),
    }


def steady_queries(calibration, tables, options, arguments):
    """The queries with no quantile beside a jump, where rounding could move it by a whole grade."""
    found = rr.posterior(calibration.model, **arguments)
    low, high = (found.quantile(np.add(LEVELS, step)) for step in (-0.01, 0.01))
    steady = np.all(high - low < 0.5 * found.std, axis=0) & (found.std > 0.1)
    narrow, wide = (rr.refine_table(*tables, level=level, **options) for level in (0.88, 0.92))
    centre = rr.refine_table(*tables, level=0.02, **options)
    std = centre["refined_std"].to_numpy()
    for step in (wide["upper"] - narrow["upper"], narrow["lower"] - wide["lower"]):
        steady &= step.to_numpy() < 0.5 * std
    steady &= ((centre["upper"] - centre["lower"]).to_numpy() < 0.5 * std) & (std > 0.1)
    return np.flatnonzero(steady)[:KEPT]


def write_calibration(case, folder):
    predictions, references, comparisons = tables = simulate(
        case, np.random.default_rng(CASES.index(case))
    )
    score = "dock" if comparisons is None else None
    folder.mkdir(parents=True)
    rr.calibrate_table(*tables, score=score).save(folder / "calibration.json")
    calibration = rr.TableCalibration.load(folder / "calibration.json")
    options = {"score": score, "calibration": folder / "calibration.json"}

    arguments = as_arrays(calibration, *tables)
    kept = steady_queries(calibration, tables, options, arguments)
    arguments = {name: x[kept] for name, x in arguments.items()}
    predictions = predictions[kept]
    predictions.write_csv(folder / "predictions.csv")
    references.write_csv(folder / "references.csv")
    if comparisons is not None:
        is_kept = pl.max_horizontal("left", "right").is_in(predictions["id"].to_list())
        comparisons = comparisons.filter(is_kept)
        comparisons.write_csv(folder / "comparisons.csv")

    threshold = 3.5 if case == "graded" else 21.0
    refined = rr.refine_table(predictions, references, comparisons, threshold=threshold, **options)
    refined.write_csv(folder / "refined.csv", float_precision=5)

    found = rr.posterior(calibration.model, **arguments)
    candidates = np.quantile(references["value"], [0.1, 0.3, 0.5, 0.7, 0.9], method="nearest")
    numbers = {
        "threshold": threshold,
        "levels": LEVELS,
        "candidates": candidates,
        **{name: getattr(found, name) for name in ("median", "mean", "std", "status", "count")},
        "quantiles": found.quantile(np.array(LEVELS)),
        "prob_above": found.prob_above(threshold),
        "gain": rr.information_gain(calibration.model, candidates=candidates, **arguments),
    }
    write_json(arguments, folder / "arguments.json")
    write_json(numbers | {"fit_status": calibration.status}, folder / "results.json")


def write_json(arrays, path):
    """One array to a line."""

    def plain(x):
        x = np.asarray(x)
        return (x.astype(float).round(6) if x.dtype.kind == "f" else x).tolist()

    lines = [f' "{name}": {json.dumps(plain(x))}' for name, x in arrays.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_sheets(folder):
    """An empty sheet in each format, for ids that a spreadsheet would alter."""
    folder.mkdir(parents=True, exist_ok=True)
    queries = pl.DataFrame({"id": ["007", "=A1", "1-2"], "prediction": 2.0, "std": 1.5})
    references = pl.DataFrame({"id": ["1e5", "é", "true", "7"], "value": [0.5, 1.5, 2.5, 3.5]})
    words = ["suggest", "--description=text", "--per-query=2"]
    for name, table in {"predictions": queries, "references": references}.items():
        table.with_columns(text=pl.format("+item, {}", "id")).write_csv(folder / f"{name}.csv")
        words.append(f"--{name}={folder / name}.csv")
    for suffix in ("csv", "tsv", "xlsx", "parquet"):
        output = f"--output={folder}/sheet.{suffix}"
        assert CliRunner().invoke(app, [*words, output], catch_exceptions=False).exit_code == 0


if __name__ == "__main__":
    for case in CASES:
        write_calibration(case, Path(sys.argv[1], "calibrations", f"v1-{case}"))
    write_sheets(Path(sys.argv[1], "sheets"))

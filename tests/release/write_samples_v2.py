"""Write the samples of the second release, with the results that the imported package gives.

Run it with that release, commit 40dae00, on `PYTHONPATH`:

    python tests/release/write_samples_v2.py FOLDER
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import polars as pl
from typer.testing import CliRunner
from write_samples import LEVELS, write_json

import rankrefine_jax as rr
from rankrefine_jax._cli import app

CASES = ("positive", "graded", "piled")
THRESHOLDS = {"positive": 25.0, "graded": 3.5, "piled": 21.0}
# Each simulated judge's share of the answers, skill and liking for the left. Three are busy enough
# to get voices, and the last is met only in the later batch.
JUDGES = {
    "sharp": (0.4, 4, 0),
    "leaning": (0.3, 2, 1),
    "reversed": (0.24, -3, 0),
    "rare": (0.06, 1, 0),
    "stranger": (0.08, 2, 0),
}


def simulate(case, rng, *, is_later):
    """The arguments of `fit_table`. A later batch has new groups beside the old ones."""
    references, n = (16, 40) if is_later else (60, 120)
    series, plate = rng.integers(7 + 2 * is_later, size=n), rng.integers(3 + is_later, size=n)
    signal, latent = 0.6 * rng.standard_normal(n), 0.7 * rng.standard_normal(n)
    latent += signal + (case != "graded") * (0.6 * np.sin(2 * series) + 0.4 * np.cos(2 * plate))
    value, prediction, std = {
        "positive": (20 * np.exp(0.7 * latent), 20 * np.exp(0.7 * signal), 12 * np.exp(signal / 2)),
        "graded": (np.clip(np.round(3 + 1.2 * latent), 1, 5), 3 + signal, rng.uniform(0.7, 1, n)),
        "piled": (np.maximum(20 + 3 * latent, 18.5), 20 + 3 * signal, rng.uniform(2, 2.8, n)),
    }[case]
    cells = [f"{x:.4g}" for x in value[:references]]
    if case == "positive":
        cells = [
            "<9" if x < 9 else ">45" if x > 45 else cell
            for x, cell in zip(value, cells, strict=False)
        ]

    def with_gaps(column, share):
        return np.where(rng.random(n) < share, np.nan, column)

    items = {"id": range(n), "value": cells + [None] * (n - references)}
    items |= {"prediction": prediction, "std": std}
    if case != "graded":
        items |= {
            "prediction": with_gaps(prediction, 0.1),
            "dock": with_gaps(rng.normal(-7 - latent, 0.9), 0.2),
            "assay": with_gaps(np.exp(rng.normal(latent, 1.2)), 0.4),
            "series": [f"s{x}" for x in series],
            "plate": [f"p{x}" for x in plate],
        }
    items = pl.DataFrame(items, nan_to_null=True).with_columns(pl.col(pl.Float64).round(3))
    tables = {"items": items, "comparisons": compare(case, latent, rng, is_later)}
    if case == "positive":
        tables["rankings"] = rank(latent, rng)
    return tables


def compare(case, latent, rng, is_later):
    n = len(latent)
    pairs = rng.permutation(np.column_stack(np.triu_indices(n, 1)))[: (6 - 2 * is_later) * n]
    # Some pairs are asked twice.
    left, right = rng.permuted(np.concatenate([pairs, pairs[::6]]), axis=1).T
    names = list(JUDGES)[: 1 if case == "graded" else 4 + is_later]
    share, skill, lean = np.array([JUDGES[name] for name in names]).T
    judge = rng.choice(len(names), len(left), p=share / share.sum())
    seen = latent + rng.normal(0, 0.3, n) + rng.normal(0, 0.4, (len(names), n))
    margin = skill[judge] * (seen[judge, left] - seen[judge, right]) + lean[judge]
    margin += rng.logistic(size=len(left))
    outcome = np.where(np.abs(margin) < 0.5, 0.5, margin > 0)
    if case == "piled":
        outcome = np.where(judge == 0, np.round(1 / (1 + np.exp(-margin)), 2), outcome)
    table = pl.DataFrame({"left": left, "right": right, "outcome": outcome})
    return table if case == "graded" else table.with_columns(judge=np.array(names)[judge])


def rank(latent, rng):
    """Lists of 6 with a few ties, and one that is long enough to be sampled."""
    lists = []
    for number, size in enumerate([6] * (len(latent) // 8) + [20]):
        ids = rng.permutation(len(latent))[:size]
        ranks = pl.Series(-rng.normal(latent[ids], 0.5).round(1)).rank("min")
        judge = "sharp" if number % 2 else "leaning"
        lists.append(pl.DataFrame({"list": number, "id": ids, "rank": ranks, "judge": judge}))
    return pl.concat(lists)


def study_arguments(saved, items, comparisons):
    """The arguments of `infer`, numbered as the file numbers them."""

    def numbers(names, known):
        order = [*known, *sorted(set(names) - set(known))]
        return [order.index(name) for name in names]

    cells = items["value"].fill_null("nan")
    arguments = {name: x.to_numpy() for name, x in comparisons["left", "right"].to_dict().items()}
    arguments |= {
        "outcomes": comparisons["outcome"].to_numpy(),
        "weights": np.resize([1, 1, 0.5, 2, 1], len(comparisons)),
        "values": cells.str.strip_chars("<>").cast(float).to_numpy(),
        "censored": np.array([{"<": -1, ">": 1}.get(cell[0], 0) for cell in cells]),
        "prediction": items["prediction"].to_numpy(),
        "std": items["std"].to_numpy(),
    }
    if saved["scores"]:
        arguments["judges"] = np.array(numbers(comparisons["judge"], saved["judges"]))
        arguments["scores"] = items[[entry["name"] for entry in saved["scores"]]].to_numpy()
        arguments["groups"] = np.column_stack(
            [numbers(items[entry["name"]], entry["measured"]) for entry in saved["groups"]]
        )
    return arguments


def query_arguments(study):
    """The arguments of `posterior`: each query's answers against exact values, padded to 12."""
    values, ends = study["values"], np.stack([study["left"], study["right"]])
    is_exact = np.isfinite(values) & (study["censored"] == 0)
    queries = np.flatnonzero(np.isnan(values) & np.isfinite(study["prediction"]))[:12]
    rows = []
    for query in queries:
        side, at = np.nonzero((ends == query) & is_exact[ends[::-1]])
        outcomes = np.where(side, 1 - study["outcomes"][at], study["outcomes"][at])
        row = {"ref_values": values[ends[1 - side, at]], "outcomes": outcomes}
        row |= {name: study[name][at] for name in ("weights", "judges") if name in study}
        row = {name: np.resize(x, 12) for name, x in (row | {"query_on_left": side == 0}).items()}
        row["outcomes"][len(at) :] = np.nan
        rows.append(row)
    arguments = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    return arguments | {name: study[name][queries] for name in ("prediction", "std")}


def is_steady(lower, upper, std):
    """Beside a jump, rounding could move a quantile by a whole grade, so it is not held."""
    return np.all(np.abs(np.subtract(upper, lower)) <= 0.5 * np.asarray(std), axis=0)


def summaries(found, threshold):
    low, high = (found.quantile(np.add(LEVELS, step)) for step in (-0.005, 0.005))
    return {
        "threshold": threshold,
        "levels": LEVELS,
        **{name: getattr(found, name) for name in ("median", "mean", "std", "status", "count")},
        "quantiles": found.quantile(np.array(LEVELS)),
        "prob_above": found.prob_above(threshold),
        "is_steady": is_steady(low, high, found.std),
    }


def write_table(fit, threshold, path):
    narrow, wide, centre = (fit.table(level=level) for level in (0.89, 0.91, 0.01))
    steady = is_steady(
        [wide["lower"], centre["lower"], narrow["upper"]],
        [narrow["lower"], centre["upper"], wide["upper"]],
        centre["refined_std"],
    )
    table = fit.table(threshold=threshold).with_columns(is_steady=steady)
    table.write_csv(path, float_precision=5)


def write_calibration(case, folder):
    rng, threshold = np.random.default_rng([2, CASES.index(case)]), THRESHOLDS[case]
    columns = {} if case == "graded" else {"scores": ["dock", "assay"]}
    groups = ["plate", "series"] if columns else []
    folder.mkdir(parents=True)
    path = folder / "calibration.json"
    rr.fit_table(**simulate(case, rng, is_later=False), **columns, groups=groups or None).save(path)

    later = simulate(case, rng, is_later=True)
    for name, table in later.items():
        table.write_csv(folder / f"{name}.csv")
    fit = rr.fit_table(**later, calibration=path)
    write_table(fit, threshold, folder / "refined.csv")
    for by in groups:
        fit.means(by).write_csv(folder / f"means-{by}.csv", float_precision=5)

    calibration = rr.TableCalibration.load(path)
    study = study_arguments(json.loads(path.read_text()), later["items"], later["comparisons"])
    found = rr.infer(**study, calibration=calibration.model)
    write_json(study, folder / "study.json")
    write_json(summaries(found.posterior, threshold), folder / "inferred.json")

    arguments = query_arguments(study)
    candidates = np.nanquantile(study["values"], [0.1, 0.3, 0.5, 0.7, 0.9], method="nearest")
    results = summaries(rr.posterior(calibration.model, **arguments), threshold) | {
        "candidates": candidates,
        "gain": rr.information_gain(calibration.model, candidates=candidates, **arguments),
        "fit_status": calibration.status,
    }
    write_json(arguments, folder / "arguments.json")
    write_json(results, folder / "results.json")


def write_sheets(folder):
    """An empty sheet in each format, from one table of items and under a question."""
    folder.mkdir(parents=True)
    ids, values = ["007", "=A1", "1-2", "1e5", "é", "true", "7"], [None] * 3 + [0.5, 1.5, 2.5, 3.5]
    items = pl.DataFrame({"id": ids, "value": values, "prediction": [2.0] * 3 + [1.0, 1, 3, 3]})
    items = items.with_columns(std=1.5, text=pl.format("+item, {}", "id"), note=pl.lit("1/2"))
    items.write_csv(folder / "items.csv")
    words = ["suggest", f"--items={folder}/items.csv", "--per-query=2", "--property=size, in µm"]
    words += ["--description=text", "--description=note"]
    for suffix in ("csv", "tsv", "xlsx", "parquet"):
        output = f"--output={folder}/sheet.{suffix}"
        assert CliRunner().invoke(app, [*words, output], catch_exceptions=False).exit_code == 0


def write_log(path):
    """A simulated model's replies under three settings, each of which has its own answers."""
    unclear = "It depends. " * 30
    replies = iter(["A", "B", "B", "Final answer: A", "B", "A", "A", "A", "A", "B", unclear, "B"])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            choice = {"message": {"content": next(replies)}, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

    tables = (
        pl.DataFrame({"id": ["007"], "prediction": 1.0, "text": "größe 2"}),
        pl.DataFrame({"id": ["a", "b"], "value": [1.0, 3.0], "text": ["size 1", "size 3"]}),
        pl.DataFrame({"left": ["007", "007"], "right": ["a", "b"]}),
    )
    # The address is part of each question's digest, so the port is fixed.
    with HTTPServer(("127.0.0.1", 18231), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for settings in ({}, {"temperature": 1}, {"temperature": 0.5, "reasoning_effort": "low"}):
            url = f"http://127.0.0.1:{server.server_port}/v1"
            model = rr.judges.LanguageModel("m", base_url=url, property="size", **settings)
            rr.judges.ask(model, *tables, description="text", log=path, concurrency=1)
        server.shutdown()
    Path(f"{path}.lock").unlink(missing_ok=True)


if __name__ == "__main__":
    for case in CASES:
        write_calibration(case, Path(sys.argv[1], "calibrations", f"v2-{case}"))
    write_sheets(Path(sys.argv[1], "sheets", "second"))
    write_log(Path(sys.argv[1], "answers.jsonl"))

"""The demo's three tables: real ligands and scores, a forest, and a simulated judge."""

from importlib.resources import files
from pathlib import Path

import jax
import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer

from rankrefine_jax import simulate
from rankrefine_jax._data.files.writing import write_table
from rankrefine_jax._data.messages import InputError

SCORES = ("docking", "docking_in_place", "MM-GBSA")
PAIRS_A_LIGAND, ACCURACY = 4, 0.7


def make() -> tuple[dict[str, pl.DataFrame], np.ndarray]:
    """The three tables, and the queries' true values."""
    ligands = pl.read_csv(files(__package__).joinpath("ligands.csv").read_bytes())
    values, rng = ligands["value"].to_numpy(), np.random.default_rng(0)
    is_known = np.arange(len(values)) % 4 == 0

    # Pieces of the SMILES stand in for a fingerprint, so that the demo needs no RDKit.
    pieces = CountVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False)
    counts = pieces.fit_transform(ligands["SMILES"])
    forest = RandomForestRegressor(oob_score=True, random_state=0)
    predictions = forest.fit(counts[is_known], values[is_known]).predict(counts)
    predictions[is_known] = forest.oob_prediction_
    ligands = ligands.with_columns(prediction=predictions.round(2))

    tables = {
        "predictions": ligands.filter(~is_known).drop("value"),
        "references": ligands.filter(is_known),
        "comparisons": pl.concat(
            _answers(series, seed, rng) for seed, series in enumerate(ligands.partition_by("group"))
        ),
    }
    return tables, values[~is_known]


def _answers(series: pl.DataFrame, seed: int, rng: np.random.Generator) -> pl.DataFrame:
    """About ligands of one target, by a judge who has fixed opinions."""
    pairs = rng.permutation(np.column_stack(np.triu_indices(series.height, 1)))
    left, right = rng.permuted(pairs[: PAIRS_A_LIGAND * series.height], axis=1).T
    values, key = series["value"].to_numpy(), jax.random.key(seed)
    outcomes = np.asarray(simulate.opinion(key, values, left, right, accuracy=ACCURACY), int)
    ids = series["id"]
    return pl.DataFrame(
        {"left": ids[left], "right": ids[right], "outcome": outcomes, "judge": "simulated"}
    )


def save(tables: dict[str, pl.DataFrame], folder: Path) -> dict[str, Path]:
    """Write the templates, but not over any that the user has since filled with their own data."""
    paths = {role: folder / f"{role}.csv" for role in tables}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for role, path in paths.items():
            if path.exists() and path.read_bytes() != tables[role].write_csv().encode():
                raise InputError(
                    f"{path} differs from the demo's own file, and was left as it is. "
                    "Move it, or choose another --folder."
                )
    except OSError as error:
        raise InputError(
            f"{folder} cannot be used: {error.strerror}. Choose another --folder."
        ) from None
    for role, path in paths.items():
        write_table(tables[role], path)
    return paths

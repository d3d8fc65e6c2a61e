"""The twelve public data sets, as features and true values."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
from joblib import Memory
from rdkit import Chem, rdBase
from rdkit.Chem import rdFingerprintGenerator

MOLECULE_SETS = (
    "caco2_wang",
    "clearance_hepatocyte_az",
    "clearance_microsome_az",
    "half_life_obach",
    "hydrationfreeenergy_freesolv",
    "lipophilicity_astrazeneca",
    "ppbr_az",
    "solubility_aqsoldb",
    "vdss_lombardo",
)
# Each table's target, then the columns that name a row or give the target away.
TABULAR_SETS = {
    "international_education_costs": ("Tuition_USD", ["City", "University", "Program"]),
    "smart_farming_crop_yield": (
        "yield_kg_per_hectare",
        ["farm_id", "sensor_id", "timestamp", "sowing_date", "harvest_date"],
    ),
    "student_mat": ("G3", ["G1", "G2"]),
}
NAMES = (*MOLECULE_SETS, *TABULAR_SETS)
MAX_ROWS = 1500

disk_cache = Memory(Path(__file__).parents[1] / ".cache", verbose=0, compress=True).cache


class Dataset(NamedTuple):
    features: np.ndarray  # (items, features)
    values: np.ndarray  # (items,)


class Molecules(NamedTuple):
    smiles: np.ndarray  # (items,), canonical and distinct
    values: np.ndarray  # (items,)


@disk_cache
def load_dataset(data: Path, name: str) -> Dataset:
    """Read one of `NAMES` from the folder `data`, and keep a fixed sample of its rows."""
    if name in TABULAR_SETS:
        target, dropped = TABULAR_SETS[name]
        table = pl.read_csv(data / "tabular" / f"{name}.csv", infer_schema_length=None)
        table = table[_sample_rows(table.height)]
        features = table.drop(target, *dropped).to_dummies(cs.string())
        return Dataset(features.to_numpy().astype(float), table[target].to_numpy().astype(float))
    molecules = load_molecules(data, name)
    rows = _sample_rows(len(molecules.values))
    return Dataset(fingerprints(molecules.smiles[rows]), molecules.values[rows])


@disk_cache
def load_molecules(data: Path, name: str) -> Molecules:
    """Read every molecule that RDKit accepts, with the labels of a repeated one averaged."""
    table = pl.read_csv(data / "tdc" / f"{name}.csv", schema_overrides={"y": pl.Float64})
    with rdBase.BlockLogs():
        parsed = map(Chem.MolFromSmiles, table["smiles"])
        canonical = [
            None if molecule is None else Chem.MolToSmiles(molecule) for molecule in parsed
        ]
    table = (
        table.with_columns(smiles=pl.Series(canonical))
        .drop_nulls("smiles")
        .group_by("smiles", maintain_order=True)
        .agg(pl.col("y").mean())
    )
    return Molecules(table["smiles"].to_numpy(), table["y"].to_numpy())


def fingerprints(smiles: Iterable[str]) -> np.ndarray:
    """Morgan fingerprints of radius 2, shape `(items, 2048)`."""
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    with rdBase.BlockLogs():
        return np.stack([morgan.GetFingerprintAsNumPy(Chem.MolFromSmiles(text)) for text in smiles])


def _sample_rows(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:MAX_ROWS]

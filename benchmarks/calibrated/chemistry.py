"""A chemist's situations: 60 measured compounds, 2,000 candidates and Crippen logP as the judge."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from benchmarks.datasets import Dataset, disk_cache, fingerprints, load_molecules
from benchmarks.splits import Split, fit_split, forest

N_MEASURED, N_CANDIDATES, N_SCAFFOLDS = 60, 2000, 6

_DESCRIPTORS = (
    "MolLogP",
    "MolWt",
    "TPSA",
    "NumHDonors",
    "NumHAcceptors",
    "NumRotatableBonds",
    "NumAromaticRings",
    "FractionCSP3",
)


class Campaign(NamedTuple):
    split: Split
    logp: np.ndarray  # of the candidates, then of the measured compounds
    groups: np.ndarray | None = None


class _Library(NamedTuple):
    values: np.ndarray
    descriptors: np.ndarray
    fingerprints: np.ndarray
    scaffolds: np.ndarray


@disk_cache
def solubility(data: Path, seed: int, *, descriptors: bool, lowest: float = 1.0) -> Campaign:
    """The measured compounds come from the share `lowest` of the labels, the others from all."""
    library = _library(data, "solubility_aqsoldb")
    candidates, rest = np.split(
        np.random.default_rng(seed).permutation(len(library.values)), [N_CANDIDATES]
    )
    measured = rest[library.values[rest] <= np.quantile(library.values, lowest)][:N_MEASURED]
    features = library.descriptors if descriptors else library.fingerprints
    split = fit_split(Dataset(features, library.values), measured, candidates, seed)
    return Campaign(split, library.descriptors[np.append(candidates, measured), 0])


@disk_cache
def new_scaffolds(data: Path, seed: int, *, leave_out: bool) -> Campaign:
    """Lipophilicity, measured on a few scaffolds and wanted on all the others.

    With `leave_out`, each measured compound is predicted by a forest that never saw its scaffold.
    """
    library, rng = _library(data, "lipophilicity_astrazeneca"), np.random.default_rng(seed)
    each = N_MEASURED // N_SCAFFOLDS
    series = rng.permutation(np.flatnonzero(np.bincount(library.scaffolds) >= each))[:N_SCAFFOLDS]
    members = [rng.permutation(np.flatnonzero(library.scaffolds == one))[:each] for one in series]
    measured, groups = np.concatenate(members), np.repeat(np.arange(N_SCAFFOLDS), each)
    candidates = rng.permutation(np.flatnonzero(~np.isin(library.scaffolds, series)))[:N_CANDIDATES]
    split = fit_split(Dataset(library.fingerprints, library.values), measured, candidates, seed)
    for group in range(N_SCAFFOLDS) if leave_out else ():
        others = measured[groups != group]
        features = library.fingerprints[np.append(others, members[group])]
        trees = forest(features, library.values[others], seed).predictions[:, len(others) :]
        split.ref_prediction[groups == group] = trees.mean(axis=0)
        split.ref_std[groups == group] = trees.std(axis=0, ddof=1)
    return Campaign(split, library.descriptors[np.append(candidates, measured), 0], groups)


@disk_cache
def _library(data: Path, name: str) -> _Library:
    smiles, values = load_molecules(data, name)
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(text) for text in smiles]
        descriptors = [[getattr(Descriptors, d)(mol) for d in _DESCRIPTORS] for mol in molecules]
        scaffolds = [MurckoScaffoldSmiles(mol=molecule) for molecule in molecules]
    codes = np.unique(scaffolds, return_inverse=True)[1]
    return _Library(values, np.array(descriptors), fingerprints(smiles), codes)

"""The rival for items with content: an exact Gaussian process on the references.

Its kernel is a fitted sum of the content's, the groups', the noise's, and a linear one on the
scores and on Bradley-Terry strengths. Everything is dense, so it suits up to about 2,000 items.
"""

import numpy as np
import polars as pl
from rdkit import Chem, DataStructs
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from scipy import optimize, sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer, scale

from benchmarks.datasets import disk_cache
from rankrefine_jax._data.features.texts import text_features
from rankrefine_jax._data.study import Content

_SLOW_OR_SPARSE = (
    *("AvgIpc", "BCUT", "Balaban", "Bertz", "Chi", "EState", "Fp", "Ipc", "Kappa", "Max", "Min"),
    *("PEOE", "SPS", "VSA_E", "fr_", "qed"),
)
_AXES, _OWN_STRENGTH = 256, 0.7


@disk_cache
def of_molecules(smiles: list[str]) -> np.ndarray:
    """Tanimoto's on Morgan counts, and a linear and a Gaussian one on ranked descriptors."""
    molecules = list(map(Chem.MolFromSmiles, smiles))
    counts = rdFingerprintGenerator.GetMorganGenerator(2).GetSparseCountFingerprints(molecules)
    tanimoto = np.array([DataStructs.BulkTanimotoSimilarity(one, [*counts]) for one in counts])
    functions = [f for name, f in Descriptors.descList if not name.startswith(_SLOW_OR_SPARSE)]
    columns = np.nan_to_num([list(map(function, molecules)) for function in functions])
    ranks = stats.rankdata(columns[np.ptp(columns, axis=1) > 0], axis=1).T
    points = scale(stats.norm.ppf((ranks - 0.5) / len(ranks))) / np.sqrt(ranks.shape[1])
    parts = tanimoto, points @ points.T, rbf_kernel(points, gamma=0.5)
    return np.mean([normalised(part) for part in parts], axis=0)


@disk_cache
def of_texts(texts: list[str]) -> np.ndarray:
    embeddings = text_features(texts, Content().text_model)["embedding"].astype(float)
    return normalised(embeddings @ embeddings.T)


def normalised(kernel: np.ndarray) -> np.ndarray:
    centred = KernelCenterer().fit_transform(kernel)
    return centred * len(centred) / np.trace(centred)


def predict(
    items: pl.DataFrame, kernel: np.ndarray, pairs: pl.DataFrame | None, scores: list[str]
) -> np.ndarray:
    """Each item's estimate and the ends of its 90% interval, `(3, items)`."""
    columns = [items[name].cast(float).to_numpy() for name in ("prediction", *scores)]
    if pairs is not None:
        columns.append(_strengths(items, kernel, pairs))
    varying = [x for x in columns if np.nanstd(x) > 1e-12] or [np.zeros(items.height)]
    points = np.nan_to_num(scale(np.column_stack(varying)))
    parts = [kernel, points @ points.T / len(varying), np.eye(items.height)]
    if "group" in items.columns:
        parts.append(np.equal.outer(*[items["group"].to_numpy()] * 2).astype(float))

    known = np.flatnonzero(items["value"].is_not_null())
    values = items["value"].drop_nulls().to_numpy()
    target, among = scale(values), np.array([part[np.ix_(known, known)] for part in parts])

    def cost(logs: np.ndarray) -> float:
        covariance = 1 + np.tensordot(np.exp(logs), among, 1)
        misfit = target @ np.linalg.solve(covariance, target) + np.linalg.slogdet(covariance)[1]
        return misfit / 2 - stats.norm.logpdf(logs, -1, 3).sum()

    weights = np.exp(optimize.minimize(cost, [-1.0] * len(parts), bounds=[(-9, 5)]).x)
    across = 1 + np.tensordot(weights, [part[known] for part in parts], 1)
    solved = np.linalg.solve(across[:, known], across)
    var = 1 + weights @ list(map(np.diag, parts)) - np.sum(solved * across, axis=0)
    ends = stats.norm.ppf([[0.5], [0.05], [0.95]]) * np.sqrt(np.maximum(var, 0))
    return values.mean() + values.std() * (target @ solved + ends)


def _strengths(items: pl.DataFrame, kernel: np.ndarray, pairs: pl.DataFrame) -> np.ndarray:
    """Bradley-Terry, where a strength is a Gaussian process plus a part of the item's own."""
    spectrum, axes = (x[..., -_AXES:] for x in np.linalg.eigh(kernel))
    basis = sparse.hstack(
        [axes * np.sqrt(np.abs(spectrum)), _OWN_STRENGTH * sparse.identity(len(kernel))], "csr"
    )
    rows = {name: row for row, name in enumerate(items["id"])}
    left, right = (pairs[side].replace_strict(rows).to_numpy() for side in ("left", "right"))
    gaps, won = basis[left] - basis[right], pairs["outcome"].to_numpy()
    model = LogisticRegression(fit_intercept=False, tol=1e-6, max_iter=2000)
    model.fit(sparse.vstack([gaps, gaps]), np.repeat([1, 0], len(won)), np.append(won, 1 - won))
    return basis @ model.coef_[0]

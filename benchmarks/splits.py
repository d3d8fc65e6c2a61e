"""One seed's references and queries, with a regressor's predictions for both."""

import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import RepeatedKFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.datasets import Dataset, disk_cache, load_dataset

N_LABELLED = 50
N_QUERIES = 200


class Split(NamedTuple):
    """What a method may see, and `truth`, which only the simulated judge and the score may."""

    ref_values: np.ndarray  # (references,)
    ref_prediction: np.ndarray  # from the members that did not train on the reference
    ref_std: np.ndarray
    truth: np.ndarray  # (queries,)
    prediction: np.ndarray
    std: np.ndarray
    seed: int  # of this data set and repeat; the simulated judges draw from it too


class Ensemble(NamedTuple):
    predictions: np.ndarray  # (members, items)
    trained_on: list[np.ndarray]  # each member's rows


def forest(features: np.ndarray, labels: np.ndarray, seed: int) -> Ensemble:
    """Train 100 trees on the first `len(labels)` rows, and predict every row."""
    model = RandomForestRegressor(100, random_state=seed).fit(features[: len(labels)], labels)
    features = features.astype(np.float32)
    predictions = np.stack([tree.predict(features) for tree in model.estimators_])
    return Ensemble(predictions, model.estimators_samples_)


def mlp(features: np.ndarray, labels: np.ndarray, seed: int) -> Ensemble:
    """Train 15 networks, each on four fifths of the first `len(labels)` rows."""
    folds = RepeatedKFold(n_splits=5, n_repeats=3, random_state=seed)
    trained_on = [rows for rows, _ in folds.split(labels)]
    predictions = []
    for member, rows in enumerate(trained_on):
        network = MLPRegressor(
            hidden_layer_sizes=(64,),
            learning_rate_init=3e-3,
            max_iter=100,
            random_state=seed + member,
        )
        model = TransformedTargetRegressor(
            make_pipeline(VarianceThreshold(), MinMaxScaler(clip=True), network),
            transformer=StandardScaler(),
            check_inverse=False,
        )
        # The fixed number of epochs is the regularisation.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(features[rows].astype(np.float32), labels[rows].astype(np.float32))
        predictions.append(model.predict(features.astype(np.float32)))
    return Ensemble(np.stack(predictions).astype(float), trained_on)


REGRESSORS: dict[str, Callable[[np.ndarray, np.ndarray, int], Ensemble]] = {
    "forest": forest,
    "mlp": mlp,
}


@disk_cache
def load_split(
    data: Path, name: str, seed: int, *, regressor: str = "forest", n_references: int = N_LABELLED
) -> Split:
    """Draw the queries and references of one repeat, and train the regressor.

    The queries do not depend on `regressor` or `n_references`. References beyond the first 50 are
    not trained on, so that a larger pool changes the comparisons and nothing else.
    """
    dataset = load_dataset(data, name)
    seed = zlib.crc32(f"{name} {seed}".encode()) >> 1
    order = np.random.default_rng(seed).permutation(len(dataset.values))
    queries, references = order[:N_QUERIES], order[N_QUERIES : N_QUERIES + n_references]
    return fit_split(dataset, references, queries, seed, regressor=regressor, n_trained=N_LABELLED)


def fit_split(
    dataset: Dataset,
    references: np.ndarray,
    queries: np.ndarray,
    seed: int,
    *,
    regressor: str = "forest",
    n_trained: int | None = None,
) -> Split:
    """Train on the rows `references`, or the first `n_trained`, and predict them and `queries`."""
    ref_values = dataset.values[references]
    features = dataset.features[np.concatenate([references, queries])]
    ensemble = REGRESSORS[regressor](features, ref_values[:n_trained], seed)
    out_of_sample = ensemble.predictions.copy()
    for member, rows in enumerate(ensemble.trained_on):
        out_of_sample[member, rows] = np.nan
    ref_prediction, prediction = np.split(np.nanmean(out_of_sample, axis=0), [len(references)])
    ref_std, std = np.split(np.nanstd(out_of_sample, axis=0, ddof=1), [len(references)])
    truth = dataset.values[queries]
    return Split(ref_values, ref_prediction, ref_std, truth, prediction, std, seed)

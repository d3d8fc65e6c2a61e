import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor

from rankrefine_jax import DataWarning
from rankrefine_jax._data.in_sample import warn_if_in_sample
from rankrefine_jax._data.study import Comparisons, Pairs, Study

pytestmark = pytest.mark.filterwarnings("error::rankrefine_jax.DataWarning")

KNOWN = 50


def judged(values, predicted, std=None):
    """A study of the items, the first of which are references, with a judge who is 90% right."""
    rng = np.random.default_rng(1)

    def ask(gaps):
        return (gaps > 0) == (rng.random(gaps.shape) < 0.9)

    left, right = np.triu_indices(KNOWN, 1)
    outcomes = ask(values[KNOWN:, None] - values[:KNOWN])
    return Study(
        prediction=predicted[KNOWN:],
        std=std,
        reference_value=values[:KNOWN],
        reference_prediction=predicted[:KNOWN],
        comparisons=Comparisons.of(*np.indices(outcomes.shape), outcomes),
        pairs=Pairs.of(left, right, ask(values[left] - values[right])),
    )


def test_a_forest_is_told_from_its_out_of_bag_self():
    features, values = load_diabetes(return_X_y=True)
    forest = RandomForestRegressor(oob_score=True, random_state=0)
    predicted = forest.fit(features[:KNOWN], values[:KNOWN]).predict(features)
    std = np.std([tree.predict(features[KNOWN:]) for tree in forest.estimators_], axis=0)
    with pytest.warns(DataWarning, match="look in-sample"):
        warn_if_in_sample(judged(values, predicted, std))
    predicted[:KNOWN] = forest.oob_prediction_
    warn_if_in_sample(judged(values, predicted, std))


@pytest.mark.parametrize("seed", range(5))
def test_the_comparisons_tell_a_fine_regressor_from_a_memorising_one(seed):
    values, noise = np.random.default_rng(seed).normal(size=(2, 250))
    fine = values + 0.001**0.5 * noise
    warn_if_in_sample(judged(values, fine))
    memorising = np.concatenate([fine[:KNOWN], (values + 0.7 * noise)[KNOWN:]])
    with pytest.warns(DataWarning, match="the judge contradicts"):
        warn_if_in_sample(judged(values, memorising))


@pytest.mark.parametrize(("error", "sign"), [(0, "equal the values"), (0.01, "nothing shows")])
def test_a_near_perfect_fit_that_nothing_vouches_for(error, sign):
    values, noise = np.random.default_rng(0).normal(size=(2, KNOWN))
    study = Study(
        prediction=noise, reference_value=values, reference_prediction=values + error * noise
    )
    with pytest.warns(DataWarning, match=sign):
        warn_if_in_sample(study)

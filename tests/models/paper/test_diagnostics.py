import numpy as np
import pytest
from scipy.special import expit

import rankrefine_jax as rr
from rankrefine_jax import diagnostics

RNG = np.random.default_rng(0)
N, K = 40, 12
REFS = RNG.normal(size=(N, K))
TRUTH = RNG.uniform(REFS.min(axis=1), REFS.max(axis=1))
PREDICTION = TRUTH + RNG.normal(size=N)
OUTCOMES = (TRUTH[:, None] > REFS).astype(float)


def test_counts_follow_their_formula_and_agree_at_the_rank_only_estimate():
    outcomes = np.where(np.arange(K) == 0, np.nan, OUTCOMES)
    weights = np.random.default_rng(1).uniform(size=(N, K))
    found = diagnostics.counts(TRUTH, REFS, outcomes, temperature=0.7, weights=weights)
    soft = (weights * expit((TRUTH[:, None] - REFS) / 0.7))[:, 1:].sum(axis=1)
    np.testing.assert_allclose(found, [soft, np.nansum(weights * outcomes, axis=1)], rtol=1e-5)

    target = diagnostics.rank_target(REFS, OUTCOMES, temperature=0.7).value
    np.testing.assert_allclose(*diagnostics.counts(target, REFS, OUTCOMES, temperature=0.7), 1e-5)


def test_a_temperature_above_the_spacing_biases_a_faultless_judges_target():
    warm, cold = (diagnostics.rank_target(REFS, OUTCOMES, temperature=t) for t in (3.0, 1e-4))
    np.testing.assert_allclose(warm.lower, np.where(OUTCOMES, REFS, -np.inf).max(axis=1), 1e-6)
    np.testing.assert_allclose(warm.upper, np.where(OUTCOMES, np.inf, REFS).min(axis=1), 1e-6)
    assert np.mean(np.asarray(warm.feasible)) < 0.3
    assert cold.feasible.all()


def test_the_interval_with_a_tie_a_missing_answer_all_wins_and_bad_input():
    outcomes = [[1, 0.5, 0, 0], [np.nan, 1, np.nan, 0], [1, 1, 1, 1], [1, 1, 0, 70]]
    found = diagnostics.rank_target([1.0, 2.0, 3.0, 4.0], outcomes, temperature=0.1)
    np.testing.assert_array_equal(found.lower, [1, 2, 4, np.nan])
    np.testing.assert_array_equal(found.upper, [3, 4, np.inf, np.nan])
    assert found.feasible.tolist() == [True, True, False, False]


@pytest.mark.parametrize("link", ["logistic", "probit"])
def test_the_diagnostics_explain_the_refined_value(link):
    given, options = (0.8, REFS, OUTCOMES), {"temperature": 0.7, "link": link}
    refined = rr.refine(PREDICTION, *given, **options)
    information = diagnostics.information(refined.value, *given, **options)
    np.testing.assert_allclose(information.regressor + information.ranking, refined.std**-2, 1e-5)
    np.testing.assert_allclose(information.share, 1 - (refined.std / 0.8) ** 2, atol=1e-5)
    step = diagnostics.newton_step(refined.value, PREDICTION, *given, **options)
    np.testing.assert_allclose(step.value, refined.value, atol=1e-5)


def test_a_newton_step_is_an_information_weighted_mean():
    v = expit((TRUTH[:, None] - REFS) / 0.7)
    slope = (PREDICTION - TRUTH) / 0.8**2 + (OUTCOMES - v).sum(axis=1) / 0.7
    expected = TRUTH + slope / (1 / 0.8**2 + (v * (1 - v)).sum(axis=1) / 0.7**2)
    step = diagnostics.newton_step(TRUTH, PREDICTION, 0.8, REFS, OUTCOMES, temperature=0.7)
    value, target, share = map(np.asarray, step)
    np.testing.assert_allclose(value, expected, atol=1e-5)
    np.testing.assert_allclose((1 - share) * PREDICTION + share * target, expected, atol=1e-5)


def test_the_ranking_has_no_share_without_comparisons_or_doubt():
    outcomes, std = [[np.nan, np.nan], [1, 0]], [1.0, 0.0]
    step = diagnostics.newton_step(0.5, 3.0, std, [0.0, 1.0], outcomes, temperature=1.0)
    np.testing.assert_allclose(step, [[3, 3], [0.5, 0.5], [0, 0]], atol=1e-6)

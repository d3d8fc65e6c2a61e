"""How often `mcmc.check_study` converges and agrees, and whether it flags wrong posteriors.

python -m benchmarks.study_check
"""

import time

import jax
import numpy as np

import rankrefine_jax as rr

ITEMS, REFERENCES, ANSWERS, SEEDS = 250, 50, 2500, 10


def studies(seed: int) -> dict[str, dict[str, np.ndarray]]:
    """The arguments of `infer`, for each kind of evidence about the same items."""
    rng = np.random.default_rng(seed)
    prediction = rng.normal(size=ITEMS)
    truth = prediction + rng.normal(size=ITEMS)
    values = np.where(np.arange(ITEMS) < REFERENCES, truth, np.nan)
    left, right = rng.integers(0, ITEMS, (2, ANSWERS))
    outcomes = truth[left] - truth[right] > rng.normal(0, 0.5, ANSWERS)
    answers = {"left": left, "right": right, "outcomes": outcomes}
    return {
        "comparisons": {"values": values, "prediction": prediction, **answers},
        "scores alone": {"values": values, "scores": truth + rng.normal(size=ITEMS)},
    }


def main() -> None:
    print("evidence, seed, converged, agree, agree when wrong, least ess, seconds")
    for seed in range(SEEDS):
        for name, study in studies(seed).items():
            found = rr.infer(**study)
            median, std = found.posterior.median, found.posterior.std
            # Every other query is checked as it is. The rest are moved, narrowed or widened.
            kind = np.arange(ITEMS) % 6
            wrong = median + (kind == 1) * std, std * np.array([1, 1, 1, 0.5, 1, 2])[kind]
            started = time.perf_counter()
            check = rr.mcmc.check_study(
                jax.random.key(seed), **study, calibration=found.calibration, estimate=wrong
            )
            agrees, is_wrong = np.asarray(check.agrees), kind[REFERENCES:] % 2 == 1
            print(
                f"{name}, {seed}, {check.converged.mean():.3f}, {agrees[~is_wrong].mean():.3f}, "
                f"{agrees[is_wrong].mean():.3f}, {check.ess.min():.0f}, "
                f"{time.perf_counter() - started:.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()

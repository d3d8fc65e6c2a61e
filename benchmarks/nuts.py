"""Time `mcmc.check` on 1,000 queries, and hold its verdicts against dense quadrature."""

import argparse
import resource
import sys
import time

import jax
import numpy as np
from scipy.special import log_expit, ndtri, softmax

import rankrefine_jax as rr
from rankrefine_jax._models.sampling.nuts import Settings

N_QUERIES, K = 1000, 30


def exact_verdicts(
    prediction: np.ndarray,
    ref_values: np.ndarray,
    outcomes: np.ndarray,
    temperature: float,
    refined: rr.Refined,
) -> np.ndarray:
    """Whether each Newton result is truly within the check's tolerance, for a std of 1."""
    verdicts = []
    for centre, refs, wins, value, width in zip(
        prediction, ref_values, outcomes, *jax.device_get(refined[:2]), strict=True
    ):
        grid = value + np.linspace(-8, 8, 2001)
        gaps = (grid[:, None] - refs) / temperature * (2 * wins - 1)
        mass = softmax(log_expit(gaps).sum(axis=1) - (grid - centre) ** 2 / 2)
        mean = mass @ grid
        std = np.sqrt(mass @ (grid - mean) ** 2)
        error = max(abs(value - mean) / std, width / std - 1, std / width - 1)
        verdicts.append(error <= Settings.tolerance)
    return np.array(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nuts", description=__doc__)
    parser.add_argument("--judge", choices=rr.simulate.__all__, default="gap")
    parser.add_argument("--accuracy", type=float, default=0.8)
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    values = rng.normal(size=50 + N_QUERIES)
    truth, prediction = values[50:], rng.normal(values[50:], 1)
    met = rng.random((N_QUERIES, 50)).argsort()[:, :K]
    left, right = np.triu_indices(50, 1)
    answers = getattr(rr.simulate, arguments.judge)(
        jax.random.key(0),
        values,
        np.append(np.arange(50, len(values)).repeat(K), left),
        np.append(met, right),
        accuracy=arguments.accuracy,
    )
    outcomes, pair_outcomes = np.split(np.asarray(answers), [met.size])
    outcomes = outcomes.reshape(met.shape)
    temperature = float(rr.fit_temperature(values[left], values[right], pair_outcomes).temperature)
    given = prediction, 1.0, values[met], outcomes

    seconds = []
    for seed in (1, 2):
        start = time.perf_counter()
        check = jax.device_get(rr.mcmc.check(jax.random.key(seed), *given, temperature=temperature))
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else 1024 * peak

    refined = rr.refine(*given, temperature=temperature)
    sound = exact_verdicts(prediction, values[met], outcomes, temperature, refined)
    covered = np.abs(truth - refined.value) <= ndtri(0.95) * refined.std
    report = {
        "first call, with compilation": f"{seconds[0]:.1f} s",
        "second call": f"{seconds[1]:.1f} s",
        "peak memory of the process": f"{peak_bytes / 1e9:.2f} GB",
        "effective sample size": f"median {np.median(check.ess):.0f}, least {check.ess.min():.0f}",
        "converged": check.converged.sum(),
        "agree": check.agrees.sum(),
        "beyond the tolerance, by quadrature": np.sum(~sound),
        "flagged, though within the tolerance": np.sum(sound & ~check.agrees),
        "passed, though beyond it": np.sum(~sound & check.agrees),
        "90% intervals that hold the truth": f"{covered.mean():.1%}",
    }
    print(f"{N_QUERIES} queries, k = {K}, simulated {arguments.judge} judge {arguments.accuracy}")
    for name, figure in report.items():
        print(f"{name:40}{figure}")


if __name__ == "__main__":
    main()

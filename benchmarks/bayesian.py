"""Times `fit_table(...).table()` beside two other ways to a posterior: choix's EP, and NUTS.

python -m benchmarks.bayesian [--items N]
"""

import argparse

import choix
import jax
import numpy as np
import polars as pl
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_median

import rankrefine_jax as rr
from benchmarks.calibrated import stack
from benchmarks.calibrated.scoring import markdown
from benchmarks.scale import REFERENCES, simulated, timed

_WARM_UP, _DRAWS = 500, 1000


def calibrated(items: pl.DataFrame, pairs: pl.DataFrame) -> np.ndarray:
    """Each item's estimate and the ends of its 90% interval, as from all the methods here."""
    return rr.fit_table(items, pairs).table()["refined", "lower", "upper"].to_numpy().T


def by_choix(items: pl.DataFrame, pairs: pl.DataFrame) -> np.ndarray:
    """Its strengths have no unit, so the stack's ridge regression turns them into values."""
    left, right, won = (pairs[name].to_numpy() for name in ("left", "right", "outcome"))
    winner_first = np.where(won == 1, [left, right], [right, left]).T
    strength, _ = choix.ep_pairwise(items.height, winner_first.tolist(), alpha=1.0)
    return stack.predict(items.with_columns(strength=strength), None, ["strength"])


def by_nuts(items: pl.DataFrame, pairs: pl.DataFrame) -> np.ndarray:
    """One chain on the same model, which samples the parameters too."""
    kernel = NUTS(rr.mcmc.study_model, init_strategy=init_to_median)
    sampler = MCMC(kernel, num_warmup=_WARM_UP, num_samples=_DRAWS, progress_bar=False)
    study = items["value"], pairs["left"], pairs["right"], pairs["outcome"]
    prediction = items["prediction"].to_numpy()
    sampler.run(jax.random.key(0), *(x.to_numpy() for x in study), prediction=prediction)
    draws = np.asarray(sampler.get_samples()["y"])
    effective = effective_sample_size(draws[None, :, REFERENCES:])
    print(f"NUTS has {np.median(effective):.0f} effective draws of the median query.\n")
    return np.quantile(draws, [0.5, 0.05, 0.95], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1000)
    items, pairs, truth = simulated(parser.parse_args().items)
    calibrated(items, pairs)  # Compiles it.
    methods = {"`fit_table`": calibrated, "choix's `ep_pairwise`": by_choix, "NUTS": by_nuts}
    runs = {name: timed(method, items, pairs) for name, method in methods.items()}
    rows = [
        {
            "method": name,
            "seconds": seconds,
            "time over `fit_table`'s": seconds / runs["`fit_table`"][1],
            "error": np.abs(estimate - truth)[REFERENCES:].mean(),
            "coverage": np.mean(((lower <= truth) & (truth <= upper))[REFERENCES:]),
        }
        for name, ((estimate, lower, upper), seconds) in runs.items()
    ]
    print(markdown(pl.DataFrame(rows)))


if __name__ == "__main__":
    main()

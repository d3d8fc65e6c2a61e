"""The gradient of `log_evidence` against central differences, with a new fit on each side.

python -m benchmarks.evidence
"""

import jax
import numpy as np

import rankrefine_jax as rr

ITEMS, REFERENCES, ANSWERS, SEEDS = 250, 50, 2500, 4
# A fit stops a little short of its top, so new fits need a step whose effect outweighs that.
HELD_STEP, STEP = 0.002, 0.05
COLUMNS = "prediction", "scores", "features"


def drawn(seed: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The truth, and the arguments of `infer`. The simulated judge has opinions, and errs too."""
    rng = np.random.default_rng(seed)
    prediction, score, error, opinion = rng.normal(size=(4, ITEMS))
    features = rng.normal(size=(ITEMS, 3))
    truth = prediction + 0.6 * score + np.sin(features[:, 0]) + 0.5 * features[:, 1] + 0.7 * error
    seen, (left, right) = truth + 0.5 * opinion, rng.integers(0, ITEMS, (2, ANSWERS))
    return truth, {
        "values": np.where(np.arange(ITEMS) < REFERENCES, truth, np.nan),
        "left": left,
        "right": right,
        "outcomes": seen[left] - seen[right] > rng.normal(0, 0.5, ANSWERS),
        "prediction": prediction,
        "scores": score[:, None],
        "features": features,
    }


def directions(column: np.ndarray, truth: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Each moves the column by about its own standard deviation."""
    towards = (truth / truth.std()).reshape(-1, *[1] * (column.ndim - 1)) + 0 * column
    noise = np.random.default_rng([seed, 1]).normal(size=column.shape)
    return {"towards the truth": towards, "at random": noise, "rescaled": column}


@jax.jit
def evaluated(study: dict, calibration: rr.Calibration) -> tuple[jax.Array, dict]:
    """The log evidence, and its gradient in the columns."""
    columns = {name: study[name] for name in COLUMNS}
    return jax.value_and_grad(lambda x: rr.log_evidence(**study | x, calibration=calibration))(
        columns
    )


def difference(
    study: dict, name: str, direction: np.ndarray, step: float, fit: rr.Calibration | None = None
) -> float:
    """Without a `fit`, each side gets a new one."""
    sides = (study | {name: study[name] + x * direction} for x in (step, -step))
    ahead, behind = (evaluated(x, fit or rr.infer(**x).calibration)[0] for x in sides)
    return float(ahead - behind) / (2 * step)


def main() -> None:
    found: dict[tuple[str, str], list] = {}
    for seed in range(SEEDS):
        truth, study = drawn(seed)
        fit = rr.infer(**study).calibration
        gradient = jax.device_get(evaluated(study, fit)[1])
        for name in COLUMNS:
            for way, direction in directions(study[name], truth, seed).items():
                held = difference(study, name, direction, HELD_STEP, fit)
                new = difference(study, name, direction, STEP)
                slope = np.sum(gradient[name] * direction)
                found.setdefault((name, way), []).append((slope, held, new))

    print("Root mean squares over the seeds, in nats for a step of 1")
    print("column, direction, gradient, less the difference with the fit held, and with new fits")
    for (name, way), rows in found.items():
        slope, held, new = np.array(rows).T
        sizes = (np.sqrt(np.mean(x**2)) for x in (slope, slope - held, slope - new))
        print(name, way, *(f"{x:.2f}" for x in sizes), sep=", ")


if __name__ == "__main__":
    main()

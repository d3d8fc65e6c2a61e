"""An independent float64 solver for the paper's posterior, and random problems to put to it."""

import numpy as np
from scipy.special import erfcx, expit


def _hazard(x):
    return np.sqrt(2 / np.pi) / erfcx(-x / np.sqrt(2))


def _terms(x, r, link):
    if link == "logistic":
        return r * expit(-x) - (1 - r) * expit(x), expit(x) * expit(-x)
    win, loss = _hazard(x), _hazard(-x)
    # Far in the tail the product cancels, and its series takes over.
    far = 1 - 1 / np.maximum(x * x, 1)
    bend_win = np.where(x < -1e3, far, win * (win + x))
    bend_loss = np.where(x > 1e3, far, loss * (loss - x))
    return r * win - (1 - r) * loss, r * bend_win + (1 - r) * bend_loss


def solve(
    prediction, std, ref_values, outcomes, *, temperature, weights=None, prior=None, link="logistic"
):
    """The mode and its std, by bisection on the slope."""
    asked = ~np.isnan(np.float64(outcomes))
    r, refs = np.where(asked, np.float64(outcomes), 0), np.where(asked, np.float64(ref_values), 0)
    w = asked * np.float64(1 if weights is None else weights)
    zero = np.zeros(r.shape[:-1])
    mu, sigma, tau = (np.float64(x) + zero for x in (prediction, std, temperature))
    prior_mean, prior_std = (0, np.inf) if prior is None else map(np.float64, prior)

    def derivatives(y):
        score, bend = _terms((y[..., None] - refs) / tau[..., None], r, link)
        slope = (mu - y) / sigma**2 + (prior_mean - y) / prior_std**2
        slope += (w * score).sum(-1, dtype=np.longdouble).astype(float) / tau
        return slope, 1 / sigma**2 + 1 / prior_std**2 + (w * bend).sum(-1) / tau**2

    far = mu + sigma**2 * derivatives(mu)[0]
    low, high = np.minimum(mu, far), np.maximum(mu, far)
    for _ in range(130):
        middle = (low + high) / 2
        if np.all((middle == low) | (middle == high)):
            break
        rising = derivatives(middle)[0] > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    return middle, derivatives(middle)[1] ** -0.5


def random_problem(seed, n, k, dtype, *, extras=False, shared=False):
    """Queries of every label scale, sharpness, offset and judge, with missing answers."""
    rng = np.random.default_rng(seed)
    own = 1 if shared else n

    def decades(low, high, size):
        return 10 ** rng.uniform(low, high, size)

    scale = decades(-6, 6, own)
    centre = scale * rng.choice([0, 1, 30, 1e4], own, p=[0.4, 0.4, 0.1, 0.1])
    temperature = scale * (decades(-1.5, 0.5, 1) if shared else decades(-4, 1, n))
    std = temperature * np.where(rng.random(n) < 0.3, decades(-1, 1, n), decades(-3, 4, n))
    spread = rng.normal(size=(own, k))
    spread = np.where(rng.random((own, 1)) < 0.2, spread.round(), spread)
    ref_values = centre[:, None] + scale[:, None] * spread
    truth = centre + scale * rng.normal(size=n)
    prediction = truth + rng.normal(size=n) * std * rng.choice([1, 10], n)

    gaps = (truth[:, None] - ref_values) / temperature[:, None]
    draw = rng.random((n, k))
    judges = [gaps > 0, draw < expit(gaps), (gaps > 0) ^ (draw < 0.35), draw >= 0, draw < 0]
    judges += [draw, np.round(2 * draw) / 2]
    judge = rng.integers(len(judges), size=(n, 1))
    outcomes = np.choose(judge, judges)
    unasked = rng.random((n, k)) < rng.choice([0, 0, 0.3, 0.9], (n, 1))
    outcomes[unasked] = np.nan
    if not shared:
        ref_values[unasked] = np.nan

    problem = {
        "prediction": prediction,
        "std": std,
        "ref_values": ref_values[0] if shared else ref_values,
        "outcomes": outcomes,
        "temperature": temperature[0] if shared else temperature,
    }
    problem = {name: np.asarray(value, dtype) for name, value in problem.items()}
    if extras:
        problem["weights"] = (decades(-1, 1, (n, k)) * (rng.random((n, k)) < 0.9)).astype(dtype)
        prior_std = std * decades(-1, 3, n)
        prior_mean = truth + prior_std * rng.normal(size=n)
        problem["prior"] = prior_mean.astype(dtype), prior_std.astype(dtype)
    return problem


def errors(refined, problem, link="logistic"):
    """Each query's error in `value` and in `std`, as fractions of the promised tolerances."""
    value, std = solve(**problem, link=link)
    outcomes, temperature = problem["outcomes"], problem["temperature"]
    dtype = outcomes.dtype
    ulp = np.float64(np.spacing(np.abs(value).astype(dtype)))
    fractional = np.any((outcomes > 0) & (outcomes < 1), axis=-1)
    plateau = fractional * np.finfo(dtype).eps * outcomes.shape[-1] * problem["std"] / temperature
    tolerance = ((1e-3 if dtype == np.float32 else 1e-8) + plateau) * std + 2 * ulp
    resolved = ulp + plateau * std < 1e-3 * temperature
    return (
        np.abs(np.float64(refined.value) - value) / tolerance,
        np.where(resolved, np.abs(np.float64(refined.std) / std - 1) / 0.01, 0),
    )

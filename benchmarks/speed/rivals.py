"""Other ways to find the same modes and stds, each to 0.001 posterior standard deviations."""

import jax
import jax.numpy as jnp
import numba
import numpy as np
from jax import Array
from scipy.optimize import brentq
from scipy.special import expit

from benchmarks.speed.problems import Problem

Answer = tuple[np.ndarray, np.ndarray]
TOLERANCE = 1e-3
f32 = np.float32
_ABOVE = tuple(
    map(f32, (2.46652683e-10, 2.37403208e-07, 5.81163053e-05, 0.0049689441, 0.144927536, 1))
)
_BELOW = tuple(
    map(
        f32,
        (
            3.16221389e-12,
            9.49612831e-09,
            4.27325774e-06,
            0.000610221205,
            0.0310559006,
            0.47826087,
            1,
        ),
    )
)


@jax.jit
def one_sweep(problem: Problem) -> Array:
    """No solver: one fused `tanh` sweep, the least that any of them must do."""
    return jnp.tanh(problem.prediction[:, None] - problem.ref_values).sum(axis=-1)


def scipy_loop(problem: Problem, tolerance: float = TOLERANCE) -> Answer:
    tau = float(problem.temperature)

    def solve(mean: float, std: float, refs: np.ndarray, outcomes: np.ndarray) -> list[float]:
        wins, k = outcomes.sum(), len(refs)

        def slope(y: float) -> float:
            return (mean - y) / std**2 + (wins - expit((y - refs) / tau).sum()) / tau

        ends = (mean + std**2 * surplus / tau for surplus in (wins - k - 1, wins + 1))
        y = brentq(slope, *ends, xtol=tolerance * (std**-2 + k / (4 * tau**2)) ** -0.5)
        v = expit((y - refs) / tau)
        return [y, (std**-2 + (v * (1 - v)).sum() / tau**2) ** -0.5]

    value, std = np.transpose([*map(solve, *(x.astype(float) for x in problem[:4]))])
    return value, std


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def _tanh(x: f32) -> f32:
    """Part of Lambert's continued fraction. Unlike a call to libm, it lets the loop vectorise."""
    x = min(max(x, f32(-7.5)), f32(7.5))
    s, a, b = x * x, _ABOVE, _BELOW
    above = ((((a[0] * s + a[1]) * s + a[2]) * s + a[3]) * s + a[4]) * s + a[5]
    below = (((((b[0] * s + b[1]) * s + b[2]) * s + b[3]) * s + b[4]) * s + b[5]) * s + b[6]
    return x * above / below


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def numba_loop(
    mean: np.ndarray, std: np.ndarray, refs: np.ndarray, outcomes: np.ndarray, tau: f32
) -> Answer:
    """Safeguarded Newton from a closed-form start. It has no masks, checks or derivatives."""
    n, k = outcomes.shape
    value, spread = np.empty_like(mean), np.empty_like(mean)
    half_rate = f32(0.5) / tau
    for i in numba.prange(n):
        row = np.int64(i) if len(refs) == n else 0
        wins, first, second = f32(0), f32(0), f32(0)
        for j in range(k):
            wins += outcomes[i, j]
            first += refs[row, j]
            second += refs[row, j] * refs[row, j]
        precision, rate = 1 / std[i] ** 2, (wins + 0.25) / (k + 0.5)
        width = np.sqrt(tau**2 + np.pi / 8 * abs(second / k - (first / k) ** 2))
        information = k * rate * (1 - rate) / (width * tau)
        estimate = first / k + width * np.log(rate / (1 - rate))
        y = (precision * mean[i] + information * estimate) / (precision + information)
        low, high = mean[i] + (wins - k) / (precision * tau), mean[i] + wins / (precision * tau)
        last = high - low
        for _ in range(100):
            total, squares, point = f32(0), f32(0), f32(y)
            for j in range(k):
                t = _tanh((point - refs[row, j]) * half_rate)
                total += t
                squares += t * t
            slope = (mean[i] - y) * precision + (2 * wins - k - total) * half_rate
            information = precision + (k - squares) * half_rate * half_rate
            step = slope / information
            if abs(step) < 0.01 * tau:
                y += step
                break
            low, high = (y, high) if slope > 0 else (low, y)
            if not low <= y + step <= high or abs(step) > last / 2:
                step = (low + high) / 2 - y
            y, last = y + step, abs(step)
        value[i], spread[i] = y, 1 / np.sqrt(information)
    return value, spread

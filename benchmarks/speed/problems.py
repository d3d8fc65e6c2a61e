"""The timed problems: labels of unit spread, a fair regressor and a simulated logistic judge."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Problem(NamedTuple):
    prediction: np.ndarray
    std: np.ndarray
    ref_values: np.ndarray
    outcomes: np.ndarray
    temperature: np.ndarray

    def head(self, n: int) -> "Problem":
        """The first `n` queries, each with its own copy of the references."""
        refs = np.broadcast_to(self.ref_values, self.outcomes.shape)
        rows = (self.prediction, self.std, refs, self.outcomes)
        return Problem(*(np.ascontiguousarray(x[:n]) for x in rows), self.temperature)


def make(n: int, k: int, *, shared: bool = False, temperature: float = 0.5) -> Problem:
    rng = np.random.default_rng(0)
    truth, error = rng.standard_normal((2, n), np.float32)
    std = 0.4 + 0.4 * rng.random(n, np.float32)
    refs = rng.standard_normal(k if shared else (n, k), np.float32)
    wins = rng.random((n, k), np.float32) < expit((truth[:, None] - refs) / temperature)
    return Problem(truth + std * error, std, refs, np.float32(wins), np.float32(temperature))

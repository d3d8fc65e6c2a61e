"""Small simulated jobs whose true values are known. Most fit the same compiled shapes."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

import rankrefine_jax as rr

COLUMNS = {"scores": ["dock", "noise"], "groups": ["series"]}


@dataclass(frozen=True)
class World:
    """References have the ids 0 to n - 1, and the queries follow."""

    values: np.ndarray
    prediction: np.ndarray
    std: float
    n: int = 50

    @classmethod
    def normal(cls, seed=0, n=50, queries=200, r2=0.3):
        rng = np.random.default_rng(seed)
        prediction = np.sqrt(r2) * rng.standard_normal(n + queries)
        values = prediction + np.sqrt(1 - r2) * rng.standard_normal(n + queries)
        return cls(values, prediction, np.sqrt(1 - r2), n)

    @classmethod
    def around(cls, values, r2, n=50):
        std = values.std() * np.sqrt(1 - r2)
        return cls(
            values, values + std * np.random.default_rng(1).standard_normal(len(values)), std, n
        )

    @property
    def truth(self):
        return self.values[self.n :]

    @property
    def items(self):
        frame = pl.DataFrame({"value": self.values, "prediction": self.prediction, "std": self.std})
        frame = frame.with_row_index("id").cast({"id": int})
        return frame[self.n :].drop("value"), frame[: self.n]

    def ask(self, judge, k=30, pairs=None, seed=0):
        """`k` references a query and some pairs of them, with the sides shuffled."""
        rng = np.random.default_rng([seed, 7])
        queries = np.arange(self.n, len(self.values))
        met = rng.permuted(np.tile(np.arange(self.n), (len(queries), 1)), axis=1)[:, :k]
        own = np.column_stack([queries.repeat(met.shape[1]), met.ravel()])
        paired = rng.permutation(np.column_stack(np.triu_indices(self.n, 1)))[:pairs]
        left, right = rng.permuted(np.concatenate([own, paired]), axis=1).T
        return self.answer(judge, pl.DataFrame({"left": left, "right": right}), seed)

    def answer(self, judge, pairs, seed=0):
        left, right = pairs["left"].to_numpy(), pairs["right"].to_numpy()
        outcome = judge(self.values, left, right, np.random.default_rng([seed, 8]))
        return pairs.with_columns(outcome=outcome.astype(float))

    def refine(self, comparisons, tables=None, **options):
        """The result, and the text of the warnings."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = rr.refine_table(*(tables or self.items), comparisons, **options)
        return result, " ".join(str(warning.message) for warning in caught)

    def beta(self, result):
        before = np.abs(result["prediction"].to_numpy() - self.truth).mean()
        return np.abs(result["refined"].to_numpy() - self.truth).mean() / before

    def coverage(self, result):
        lower, upper = result["lower"].to_numpy(), result["upper"].to_numpy()
        return np.mean((lower <= self.truth) & (self.truth <= upper))

    def sheet(self, **columns):
        """With two scores and a grouping, as in `COLUMNS`. Those not given say nothing."""
        known = np.where(np.arange(len(self.values)) < self.n, self.values, np.nan)
        given = {"id": range(len(known)), "value": known, "prediction": self.prediction}
        given |= {"dock": np.ones(len(known)), "noise": np.ones(len(known))}
        return pl.DataFrame(
            given | {"series": np.zeros(len(known), int)} | columns, nan_to_null=True
        )

    def rescaled(self, factor, offset):
        values, prediction = (offset + factor * x for x in (self.values, self.prediction))
        return replace(self, values=values, prediction=prediction, std=factor * self.std)


def flip(accuracy):
    def judge(values, left, right, rng):
        gap = values[left] - values[right]
        return np.where(
            gap == 0, rng.random(len(gap)) < 0.5, (gap > 0) ^ (rng.random(len(gap)) > accuracy)
        )

    return judge


def opinion(noise, seed=5):
    def judge(values, left, right, _):
        seen = values + noise * np.random.default_rng(seed).standard_normal(len(values))
        return seen[left] > seen[right]

    return judge


def gap(temperature):
    def judge(values, left, right, rng):
        return values[left] - values[right] > rng.normal(0, temperature, len(left))

    return judge

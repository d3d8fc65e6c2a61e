"""Numbers and users' texts as a page shows them, and the axes that it draws along."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rankrefine_jax._data.messages import counted

_MINUS, _UNKNOWN = "\N{MINUS SIGN}", "\N{EN DASH}"
# Control characters, lone surrogates, and the marks that would reverse the text after them.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def shortened(text: str, most: int = 60) -> str:
    """On one line, with what cannot be shown spelled out."""
    plain = _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], " ".join(text.split()))
    return plain if len(plain) <= most else plain[: most - 1].rstrip() + "…"


def percent(share: float | None) -> str:
    return _UNKNOWN if share is None else f"{share:z.0%}".replace("-", _MINUS)


def correlation(number: float | None) -> str:
    return _UNKNOWN if number is None else Digits(2)(number)


def as_given(number: float) -> str:
    """One of the user's own numbers, whose scale is unknown."""
    text = f"{number:,.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:z.3g}"
    return text.replace("-", _MINUS)


def chance(probability: float) -> str:
    """An estimate is never shown as a certainty."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else percent(probability)


def significant(number: float) -> str:
    """To three digits."""
    return Digits.showing(abs(number) / 3.2)(number)


@dataclass(frozen=True)
class Digits:
    """Writes numbers to one decimal place, so that a column of them lines up."""

    decimals: int
    is_relative: bool = False  # each number has three digits instead, as along a logarithm

    @classmethod
    def showing(cls, width: float) -> Self:
        """Enough digits to tell thirty places apart along this width."""
        return cls(math.ceil(1.5 - math.log10(width)) if 0 < width < math.inf else 2)

    @classmethod
    def of_intervals(cls, lower: np.ndarray, upper: np.ndarray, labels: np.ndarray) -> Self:
        """Relative, if the labels are positive and an end would otherwise lose its digits."""
        ends = np.append(lower, upper)
        decimals = cls.showing(np.median(upper - lower) or np.ptp(np.append(labels, ends))).decimals
        is_lost = (ends > 0) & (ends < 10.0 ** (1 - decimals))
        return cls(decimals, bool(is_lost.any() and np.append(labels, ends).min() >= 0))

    def rounded(self, number: float) -> float:
        return round(float(number), max(self.decimals, 0))

    def __call__(self, number: float, sign: str = "") -> str:
        if self.is_relative:
            return significant(number) if number else "0"
        number = self.rounded(number)
        if number and math.isfinite(number) and (self.decimals > 6 or self.decimals < -5):
            digits = math.floor(math.log10(abs(number))) + self.decimals
            text = f"{number:{sign}.{max(digits, 0)}e}"
        elif self.decimals > 6:
            text = f"{number:z.0f}"
        else:
            text = f"{number:{sign if number else ''}z,.{max(self.decimals, 0)}f}"
        return text.replace("-", _MINUS)


@dataclass(frozen=True)
class Axis:
    """Places are percentages, so that a figure stretches and its text does not."""

    low: float
    high: float
    is_log: bool = False  # the ends are then powers of ten

    @classmethod
    def over(cls, *parts: ArrayLike | None) -> Self:
        numbers = np.concatenate([np.array(part, float).ravel() for part in parts])
        numbers = numbers[np.isfinite(numbers)]
        low, high = (numbers.min(), numbers.max()) if len(numbers) else (0, 0)
        # Values such as potencies would otherwise crowd into one end.
        is_log = bool(0 < 100 * low < high and 8 * np.median(numbers) < high)
        if is_log:
            low, high = np.log10([low, high])
        margin = 0.05 * (high - low) or 0.05 * abs(high) or 1
        return cls(float(low - margin), float(high + margin), is_log)

    def share(self, number: float) -> float:
        """Whatever lies beyond an end is placed at that end."""
        if self.is_log:
            number = math.log10(number) if number > 0 else self.low
        return min(max((number - self.low) / (self.high - self.low), 0), 1)

    def x(self, number: float) -> str:
        return f"{self.share(number):.1%}"

    def y(self, number: float) -> str:
        return f"{1 - self.share(number):.1%}"

    def ticks(self, most: int = 7) -> list[tuple[float, str]]:
        """Round numbers and their labels. Long labels get fewer ticks, but there are two."""
        choices = [x for x in map(self._ticks, range(most + 3, 1, -1)) if len(x) >= 2]
        roomy = (x for x in choices if len(x) * max(4, *(len(y) for _, y in x)) <= 4 * most)
        return next(roomy, choices[-1] if choices else self._ticks(most))

    def _ticks(self, most: int) -> list[tuple[float, str]]:
        least = max((self.high - self.low) / most, self.is_log)
        power = math.floor(math.log10(least))
        multiple = next(x for x in (1, 2, 5, 10) if x * 10.0**power >= least)
        step, digits = multiple * 10.0**power, Digits(-power - (multiple == 10))
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        places = [10 ** (count * step) if self.is_log else count * step for count in counts]
        return [
            (at, _short(at, at, as_given) if self.is_log else _short(at, step, digits))
            for at in places
        ]


def _short(number: float, step: float, in_full: Callable[[float], str]) -> str:
    """In thousands, millions or billions, if the ticks are at least ten thousand apart."""
    if step < 1e4 or not 0 < abs(number) < 1e12:
        return in_full(number)
    power = int(math.log10(abs(number)) // 3)
    return f"{number / 1000**power:.9g}".replace("-", _MINUS) + " kMB"[power]


FILTERS = {x.__name__: x for x in (shortened, percent, correlation, chance, significant, counted)}

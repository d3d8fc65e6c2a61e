"""The methods' names, and the options that each of them takes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from rankrefine_jax._data.messages import InputError, option, quote_all

_INTERVAL = {"level", "std", "score", "threshold", "top", "lower_is_better"}
_TEMPERATURE = {"temperature", "temperature_from"}
_CONTENT = {"features", "smiles", "text", "text_model"}

METHOD_OPTIONS = {
    "calibrated": _INTERVAL | _CONTENT | {"calibration", "groups", "bounds"},
    "gated": _INTERVAL | _TEMPERATURE | {"accuracy", "gamma", "unit"},
    "temp": _INTERVAL | _TEMPERATURE,
    "mle": _INTERVAL,
    "map": _INTERVAL,
    "rankrefine": _INTERVAL,
    "projection": {"score"},
}
TEMPERATURE_SOURCES = ("judge", "labels")

_RANGES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "level": ("between 0 and 1, such as 0.9", lambda x: 0 < x < 1),
    "std": ("of 0 or more", lambda x: x >= 0),
    "threshold": ("on the labels' scale", lambda x: True),
    "top": ("that is whole and above 0", lambda x: x >= 1 and x.is_integer()),
    "temperature": ("above 0", lambda x: x > 0),
    "accuracy": ("from 0 to 1, such as 0.65", lambda x: 0 <= x <= 1),
    "gamma": ("of 1 or more", lambda x: x >= 1),
    "unit": ("above 0", lambda x: x > 0),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """A method and its options, checked on creation. `refine_table` describes each."""

    method: str = "calibrated"
    calibration: object = None
    level: float = 0.9
    threshold: float | None = None
    top: int | None = None
    lower_is_better: bool = False
    score: Any = None  # any of the names of columns, as a tuple once checked
    groups: Any = None  # the same; `None` for the column `group`, if there is one
    features: Any = None  # the same, or patterns
    smiles: str | None = None
    text: str | None = None
    text_model: Any = None  # a name on the hub, or a folder
    bounds: Any = None
    std: float | None = None
    temperature: float | None = None
    temperature_from: str | None = None
    accuracy: float | None = None
    gamma: float | None = None
    unit: float | None = None

    def __post_init__(self) -> None:
        if self.method not in METHOD_OPTIONS:
            raise InputError(
                f"There is no method {self.method!r}. Choose from {quote_all(METHOD_OPTIONS)}."
            )
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            if value is not None and (field.default is None or value != field.default):
                self._check(field.name, value)
        for name in ("score", "groups", "features"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, column_names(name, getattr(self, name)))
        for name in ("smiles", "text"):
            if not isinstance(column := getattr(self, name), str | None):
                raise InputError(f"{option(name)} takes the name of one column, not {column!r}.")
        if self.text_model is not None and self.text is None and self.calibration is None:
            raise InputError(f"{option('text_model')} applies to {option('text')}. Give that too.")
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _bounds(self.bounds))
            if self.calibration is not None:
                raise InputError(
                    f"{option('bounds')} belongs to a fit, and the calibration has its own. "
                    "Leave one of them out."
                )
        if self.top is not None:
            object.__setattr__(self, "top", int(self.top))
        if self.lower_is_better and self.top is None and self.threshold is None:
            raise InputError(
                f"{option('lower_is_better')} applies to {option('top')} and "
                f"{option('threshold')}. Give one of them, or leave it out."
            )
        if self.temperature_from not in (None, *TEMPERATURE_SOURCES):
            raise InputError(
                f"{option('temperature_from')} must be 'judge' or 'labels', "
                f"not {self.temperature_from!r}."
            )
        if self.temperature is not None and self.temperature_from is not None:
            raise InputError(
                f"Give either {option('temperature')} or {option('temperature_from')}: "
                "a temperature that is given is not fitted."
            )

    def with_group(self, name: str, *, has_default: bool) -> "Options":
        """With this column among the groups, beside the column `group` if that is the default."""
        if self.calibration is not None:
            return self
        groups = ("group",) * has_default if self.groups is None else self.groups
        return replace(self, groups=tuple(dict.fromkeys([*groups, name])))

    def _check(self, name: str, value: object) -> None:
        if name not in METHOD_OPTIONS[self.method]:
            takers = [method for method, names in METHOD_OPTIONS.items() if name in names]
            raise InputError(
                f"{option(name)} does not apply to the method {self.method!r}. "
                f"Leave it out, or choose {'one of ' * (len(takers) > 1)}{quote_all(takers)}."
            )
        if name in _RANGES:
            rule, holds = _RANGES[name]
            number = float(value) if isinstance(value, Real) else math.nan
            if not (math.isfinite(number) and holds(number)):
                raise InputError(f"{option(name)} must be a number {rule}, not {value!r}.")


def check_counts(**counts: object) -> None:
    for name, number in counts.items():
        if not isinstance(number, Integral) or int(number) < 0:
            raise InputError(f"{option(name)} must be a whole number from 0, not {number!r}.")


def column_names(name: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(column, str) for column in names):
        raise InputError(f"{option(name)} takes the names of columns, not {given!r}.")
    if len({column.casefold() for column in names}) < len(names):
        raise InputError(f"{option(name)} names a column twice: {quote_all(names)}.")
    return names


def _bounds(given: Any) -> tuple[float | None, float | None]:
    try:
        low, high = (
            far if end is None else float(end)
            for end, far in zip(given, (-math.inf, math.inf), strict=True)
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if isinstance(given, str) or not low < high:
        raise InputError(
            f"{option('bounds')} must be a low and a higher number, of which either may be left "
            f"open, not {given!r}."
        )
    return (low if math.isfinite(low) else None), (high if math.isfinite(high) else None)

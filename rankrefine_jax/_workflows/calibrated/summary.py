"""`Report`: whether the evidence was worth having and what to get next, as numbers and as text."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rankrefine_jax._workflows.calibrated.forecast import Forecast

_MOST_ROWS = 30
_WIDEST_NAME = 40


class Scores(NamedTuple):
    """How one way of predicting did on the held-out references."""

    error: float  # mean absolute
    spearman: float | None
    coverage: float


class Source(NamedTuple):
    """One judge, one score, or all the features."""

    kind: str  # "judge", "score" or "features"
    name: str
    count: int  # type: ignore[assignment]  # its answers, or the items that have it
    agreement: float | None  # a judge's accuracy, or a score's rank correlation, on the references
    adds: float | None  # the share by which the held-out error is lower with it than without


@dataclass(frozen=True)
class Report:
    """What the references say to expect. `str` gives it as text.

    Attributes:
        accuracy: the share of reference pairs that the judges ordered correctly, or None.
        accuracy_interval: its 95% interval, which allows for pairs that share a reference.
        held_out: `error`, `spearman` and `coverage` for `"regressor"`, `"recalibrated"`, `"judge"`
            and `"both"`, as far as the references can measure each. The error is the mean absolute.
        level: the probability of the intervals whose coverage is given.
        by_group: whether whole groups, or references with their duplicates, were held out.
        helps: whether the comparisons, scores and features together clearly lower the error, or
            None.
        verdict: what each of those kinds does by itself, in words.
        gain: the share by which the result's held-out error is below the regressor's, or None.
        gain_interval: its 90% interval.
        sources: `kind`, `name`, `count`, `agreement` and `adds`, for the features, each score and
            each judge.
        forecasts: `kind`, `count` and `gain`, for more labels and for more comparisons.
        forecasts_of_means: for each grouping, the same for the error of its groups' means.
    """

    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    held_out: dict[str, Scores]
    level: float
    by_group: bool
    helps: bool | None
    verdict: str
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None
    sources: tuple[Source, ...] = ()
    forecasts: tuple[Forecast, ...] = ()
    forecasts_of_means: dict[str, tuple[Forecast, ...]] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = self._errors(), self._sources(), self._forecasts(), [self.verdict]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _errors(self) -> list[str]:
        lines = []
        if self.accuracy is not None and self.accuracy_interval:
            low, high = self.accuracy_interval
            lines.append(f"Judge's accuracy: {self.accuracy:.3f} (95%: {low:.3f} to {high:.3f})")
        if self.held_out:
            title = "Held-out groups" if self.by_group else "Held-out references"
            lines.append(
                f"{title:<20}{'mean absolute error':>20}{'Spearman':>10}{self.level:>6.0%} coverage"
            )
        names = {"judge": "no regressor" if "both" in self.held_out else "result", "both": "result"}
        for name, (error, rank, coverage) in self.held_out.items():
            correlation = "-" if rank is None else f"{rank:.2f}"
            label = names.get(name, name)
            lines.append(f"  {label:<18}{error:>20.4g}{correlation:>10}{coverage:>15.2f}")
        if self.gain is not None and self.gain_interval:
            least, most = map(_change, self.gain_interval)
            lines.append(
                f"The result's error is {_change(self.gain)} than the regressor's "
                f"(90% interval: {least} to {most})."
            )
        return lines

    def _sources(self) -> list[str]:
        rows = [("Source", "count", "on the references", "error with it")]
        for kind, name, count, agreement, adds in self.sources[:_MOST_ROWS]:
            form = "right on {:.0%}" if kind == "judge" else "Spearman {:+.2f}"
            label = f"  {kind} {name[:_WIDEST_NAME]!r}" if name else f"  {kind}"
            found = "-" if agreement is None else form.format(agreement)
            rows.append((label, f"{count:,}", found, "-" if adds is None else _change(adds)))
        width = max(len(row[0]) for row in rows)
        lines = [f"{a:<{width}}{b:>11}{c:>19}{d:>15}" for a, b, c, d in rows if self.sources]
        if len(self.sources) > _MOST_ROWS:
            lines.append(f"  and {len(self.sources) - _MOST_ROWS:,} more")
        return lines

    def _forecasts(self) -> list[str]:
        aims = {" for single items" * bool(self.forecasts_of_means): self.forecasts}
        aims |= {f" for the means by {by!r}": x for by, x in self.forecasts_of_means.items()}
        return [
            f"With {count:,} more {kind}, expect "
            + (f"an error about {_change(gain)}" if gain >= 0.005 else "about the same error")
            + f"{aim}."
            for aim, forecasts in aims.items()
            for kind, count, gain in forecasts
        ]


def _change(gain: float) -> str:
    return f"{abs(gain):.0%} {'higher' if gain < -0.005 else 'lower'}"

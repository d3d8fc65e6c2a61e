"""A table's calibration with its report, and the JSON file that keeps them."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, get_type_hints

import jax
import numpy as np

from rankrefine_jax._data.files.atomic import check_destination, replacing
from rankrefine_jax._data.messages import InputError
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._models.calibrated.scale import KNOTS
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.report import Report, Scores

_FORMAT, _VERSION = "rankrefine-calibration", 1
_LARGEST_FILE = 2**24


@dataclass(frozen=True, eq=False)
class TableCalibration:
    """What `calibrate_table` returns, for the `calibration=` of later batches.

    Attributes:
        report: what the references say to expect: `accuracy`, `accuracy_interval`, `held_out`,
            `helps` and `verdict`. Print it.
    """

    report: Report
    _fit: Fit = field(repr=False)

    @property
    def status(self) -> Status:
        """The gravest warning that applies to the fit, or `Status.OK`."""
        return Status(int(self._fit.model.status))

    @property
    def judges(self) -> tuple[str, ...]:
        """The judges' names, in the order in which `model` numbers them."""
        return self._fit.judges or ()

    @property
    def model(self) -> Calibration:
        """The fit in the labels' own unit, for `posterior` and the other array functions."""
        model, origin, unit = self._fit.model, self._fit.origin, self._fit.unit

        def mapped(part: Any, places: tuple[str, ...], lengths: tuple[str, ...] = ()) -> Any:
            shifts = dict.fromkeys(places, origin) | dict.fromkeys(lengths, 0.0)
            return part._replace(
                **{
                    k: shift + unit * np.asarray(getattr(part, k), float)
                    for k, shift in shifts.items()
                }
            )

        model = model._replace(
            scale=mapped(model.scale, ("label", "latent")),
            regressor=mapped(
                model.regressor,
                ("pivot", "predictions", "lowest", "highest"),
                ("offset", "shift", "direct_std", "typical_std"),
            ),
        )
        return jax.tree.map(jax.numpy.asarray, model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration and its report as versioned JSON, whole or not at all."""
        check_destination(Path(path))
        with replacing(Path(path)) as partial:
            partial.write_text(self._json(), "utf-8")

    def _json(self) -> str:
        report = asdict(self.report)
        report["held_out"] = {name: row._asdict() for name, row in self.report.held_out.items()}
        content = {
            "format": _FORMAT,
            "version": _VERSION,
            "report": report,
            "judges": self.judges,
            "origin": self._fit.origin,
            "unit": self._fit.unit,
            "model": _to_plain(self._fit.model),
        }
        return json.dumps(content, indent=1, allow_nan=False) + "\n"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` or `rankrefine calibrate` wrote."""
        remedy = "Give a file that `rankrefine calibrate` or `save` wrote, unedited."
        try:
            if Path(path).stat().st_size > _LARGEST_FILE:
                raise InputError(f"{path} is too large to be a calibration. {remedy}")
            content = json.loads(Path(path).read_bytes())
            if not isinstance(content, dict) or content.get("format") != _FORMAT:
                raise InputError(f"{path} is not a calibration. {remedy}")
            if content["version"] != _VERSION:
                raise InputError(
                    f"{path} has format version {content['version']!r}, and this release reads "
                    f"version {_VERSION}. Upgrade rankrefine-jax."
                )
            return cls(_read_report(content["report"]), _read_fit(content))
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except KeyError as error:
            raise InputError(f"{path} lacks the entry {error}. {remedy}") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error}. {remedy}") from None


def _to_plain(part: Any) -> Any:
    if isinstance(part, tuple):
        return {name: _to_plain(value) for name, value in part._asdict().items()}  # type: ignore[attr-defined]
    return np.asarray(part).tolist()


def _from_plain(kind: Any, plain: Any) -> Any:
    if issubclass(kind, tuple):
        return kind(**{k: _from_plain(part, plain[k]) for k, part in get_type_hints(kind).items()})
    return np.array(plain, float)


def _read_report(plain: dict[str, Any]) -> Report:
    interval = plain["accuracy_interval"]
    held_out = {name: Scores(**row) for name, row in plain["held_out"].items()}
    parsed: dict[str, Any] = {"accuracy_interval": interval and tuple(interval)}
    parsed["held_out"] = held_out
    return Report(**plain | parsed)


def _read_fit(content: dict[str, Any]) -> Fit:
    model = _from_plain(Calibration, content["model"])
    origin, unit, judges = float(content["origin"]), float(content["unit"]), content["judges"]
    if not all(np.isfinite(x).all() for x in (origin, unit, *jax.tree.leaves(model))) or unit <= 0:
        raise ValueError("a number is missing or out of range")
    tables = {
        (len(KNOTS),): model.scale,
        (len(model.judges.skill),): model.judges,
        (len(model.regressor.standings),): (model.regressor.predictions,),
    }
    sized = [(column, shape) for shape, table in tables.items() for column in table]
    if any(column.shape != shape for column, shape in sized):
        raise ValueError("a table has the wrong length")
    model = model._replace(status=np.int32(Status(model.status)), findings=np.int32(model.findings))
    return Fit(model, origin, unit, tuple(map(str, judges)))

"""A table's calibration with its report, and the JSON file that keeps them."""

import json
import os
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from rankrefine_jax._data.files.atomic import check_destination, replacing
from rankrefine_jax._data.messages import InputError
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated import formats, legacy
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.forecast import Forecast
from rankrefine_jax._workflows.calibrated.summary import Report, Scores, Source

_FORMAT = "rankrefine-calibration"
_READERS = legacy.READERS | {formats.VERSION: formats.read}
_LARGEST_FILE = 2**30


@dataclass(frozen=True, eq=False)
class TableCalibration:
    """What `calibrate_table` returns, for the `calibration=` of later batches.

    Attributes:
        report: what the references say to expect: `accuracy`, `accuracy_interval`, `held_out`,
            `helps`, `verdict`, `gain`, `sources` and `forecasts`. Print it.
    """

    report: Report
    _fit: Fit = field(repr=False)

    @property
    def status(self) -> Status:
        """The gravest warning that applies to the fit, or `Status.OK`."""
        return Status(int(self._fit.calibration.status))

    @property
    def judges(self) -> tuple[str, ...]:
        """The judges' names, in the order in which `model` numbers them."""
        return self._fit.judges

    @property
    def model(self) -> Calibration:
        """The fit in the labels' own unit, for `posterior` and the other array functions."""
        fit = self._fit
        origins, units = np.array(
            [(x.origin, x.unit) for x in (fit.labels, *fit.scores.values())]
        ).T
        model = fit.calibration.model.in_units(origins, units)
        if fit.features:
            origins, units = np.array([(x.origin, x.unit) for x in fit.features]).T
            basis = model.standards.basis.in_units(origins, units)
            model = model._replace(standards=model.standards._replace(basis=basis))
        return jax.tree.map(jax.numpy.asarray, fit.calibration._replace(model=model))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration and its report as versioned JSON, whole or not at all."""
        check_destination(Path(path))
        with replacing(Path(path)) as partial:
            partial.write_text(self._json(), "utf-8")

    def _json(self) -> str:
        report = asdict(self.report)
        report["held_out"] = {name: row._asdict() for name, row in self.report.held_out.items()}
        for name in ("sources", "forecasts"):
            report[name] = [row._asdict() for row in getattr(self.report, name)]
        if by_grouping := report.pop("forecasts_of_means"):
            report["forecasts_of_means"] = {
                by: [row._asdict() for row in rows] for by, rows in by_grouping.items()
            }
        # A fit that was read from an older file is written in that version.
        plain = legacy.WRITERS.get(type(self._fit.calibration.model), formats.to_plain)(self._fit)
        content = {"format": _FORMAT, "version": plain.pop("version"), "report": report, **plain}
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
            if content["version"] not in _READERS:
                raise InputError(
                    f"{path} has format version {content['version']!r}, and this release reads "
                    f"up to version {max(_READERS)}. Upgrade rankrefine-jax."
                )
            return cls(_read_report(content["report"]), _READERS[content["version"]](content))
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except KeyError as error:
            raise InputError(f"{path} lacks the entry {error}. {remedy}") from None
        except (
            ValueError,
            TypeError,
            AttributeError,
            IndexError,
            RecursionError,
            zlib.error,
        ) as error:
            raise InputError(f"{path} is damaged: {error}. {remedy}") from None


def stored_fit(calibration: object) -> Fit:
    """From whatever `calibration=` takes."""
    if isinstance(calibration, str | os.PathLike):
        calibration = TableCalibration.load(calibration)
    if isinstance(calibration, Fit):
        return calibration
    if isinstance(fit := getattr(calibration, "_fit", None), Fit):
        return replace(fit, is_reused=True)
    if isinstance(calibration, Calibration):
        kind = legacy.FITS.get(type(calibration.model), Fit)
        return kind(jax.device_get(calibration), is_reused=True)
    raise InputError(
        f"calibration is a {type(calibration).__name__}. Pass what fit_table or calibrate_table "
        "returned, or the path of a saved calibration."
    )


def _read_report(plain: dict[str, Any]) -> Report:
    interval = plain["accuracy_interval"]
    held_out = {name: Scores(**row) for name, row in plain["held_out"].items()}
    parsed: dict[str, Any] = {"accuracy_interval": interval and tuple(interval)}
    parsed["held_out"] = held_out
    # An older file may lack these.
    parsed["gain_interval"] = tuple(plain.get("gain_interval") or ()) or None
    parsed["sources"] = tuple(Source(**row) for row in plain.get("sources", ()))
    parsed["forecasts"] = tuple(Forecast(**row) for row in plain.get("forecasts", ()))
    parsed["forecasts_of_means"] = {
        by: tuple(Forecast(**row) for row in rows)
        for by, rows in plain.get("forecasts_of_means", {}).items()
    }
    return Report(**plain | parsed)

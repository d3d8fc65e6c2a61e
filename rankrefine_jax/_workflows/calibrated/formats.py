"""A fit as plain data, in each version of the file. The names below are the format: they stay."""

from typing import Any

import jax
import numpy as np

from rankrefine_jax._models.calibrated.arrangement.pairs import Panel
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.inference.fitting import Model
from rankrefine_jax._models.calibrated.inference.regression import Effects
from rankrefine_jax._models.calibrated.model.features import Standards
from rankrefine_jax._models.calibrated.model.warp import Scale
from rankrefine_jax._models.calibrated.queries import posterior
from rankrefine_jax._models.calibrated.version1 import RANKS, FirstModel
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.fit import Fit, Units

_VERSION_1 = {
    "scale": "label latent position",
    "regressor": (
        "direct_share pivot offset tilt direct_std predictions standings intercept slope "
        "ranked_std typical_std direct_power ranked_power lowest highest shift raw_ratio"
    ),
    "judges": "skill temperature lean nudge own_opinion",
    "opinion": "offset gain echo std blunder range horizon",
}
_VERSION_2 = {
    "panel": "judges voices",
    "scale": "knots unit resolution is_graded low high floor",
    "standards": (
        "quantiles normal_scores centre per_spread loadings typical_std measured "
        "drift groups minor_groups"
    ),
    "effects": "mean root group_mean group_var group_slopes",
    "parameters": (
        "log_error bends power correlation logit_wide std_power log_gap_noise intercept shift "
        "opinion_power drift log_reach prediction "
        "scores consensus curves group_means groups echo skill log_temperature lean nudge "
        "log_tie_width logit_tie_rate own_skill own_log_temperature own_lean own_nudge "
        "own_log_tie_width own_logit_tie_rate log_pair_noise log_opinion"
    ),
}
_TYPES = ("bool", "int32", "float32", "float64")


def to_plain(fit: Fit) -> dict[str, Any]:
    """A fit that was read from version 1 is written as version 1."""
    status, findings, panel, model = fit.calibration
    common = {"judges": fit.judges, "origin": fit.labels.origin, "unit": fit.labels.unit}
    codes = {"status": int(status), "findings": int(findings)}
    if fit.is_version_1:
        parts = jax.tree.map(lambda x: np.asarray(x).tolist(), model)._asdict()
        return {"version": 1, **common, "model": codes | parts}
    tables = {name: getattr(model, name)._asdict() for name in ("scale", "standards", "effects")}
    tables |= {"panel": panel._asdict(), "parameters": model.parameters}
    parts = {
        part: {name: _plain_array(tables[part][name]) for name in names.split()}
        for part, names in _VERSION_2.items()
    }
    return {
        "version": 2,
        **common,
        "scores": [
            {"name": name, "origin": x.origin, "unit": x.unit} for name, x in fit.scores.items()
        ],
        "groups": [{"name": name, "measured": measured} for name, measured in fit.groups.items()],
        "model": codes | parts | {"reference_line": _plain_array(model.reference_line)},
    }


def read_version_1(content: dict[str, Any]) -> Fit:
    plain = content["model"]
    parts = {
        part: {name: _finite(plain[part][name]) for name in names.split()}
        for part, names in _VERSION_1.items()
    }
    regressor, judges = parts["regressor"], parts["judges"]
    sized = [(column, RANKS.shape) for column in parts["scale"].values()]
    sized += [(column, (len(judges["skill"]),)) for column in judges.values()]
    sized += [(regressor["predictions"], (len(regressor["standings"]),))]
    if any(column.shape != shape for column, shape in sized):
        raise ValueError("a table has the wrong length")
    model = FirstModel(**parts, repeat_correlation=_finite(plain["repeat_correlation"]))
    return _fit(content, Panel(*np.zeros((2, 0), np.int32)), model)


def read_version_2(content: dict[str, Any]) -> Fit:
    plain = content["model"]
    parts = {
        part: {name: _read_array(plain[part][name]) for name in names.split()}
        for part, names in _VERSION_2.items()
    }
    model = Model(
        Scale(**parts["scale"]),
        Standards(**parts["standards"]),
        parts["parameters"],
        Effects(**parts["effects"]),
        _read_array(plain["reference_line"]),
    )
    scores = {str(entry["name"]): _units(entry) for entry in content["scores"]}
    groups = {str(entry["name"]): tuple(map(str, entry["measured"])) for entry in content["groups"]}
    widths = len(model.standards.centre) - 1, len(model.parameters["groups"])
    if widths != (len(scores), len(groups)):
        raise ValueError("a table has the wrong length")
    return _fit(content, Panel(**parts["panel"]), model, scores=scores, groups=groups)


READERS = {1: read_version_1, 2: read_version_2}


def _fit(content: dict[str, Any], panel: Panel, model: Any, **columns: Any) -> Fit:
    status, findings = (np.int32(content["model"][name]) for name in ("status", "findings"))
    calibration = Calibration(np.int32(Status(status)), findings, panel, model)  # type: ignore[arg-type]
    jax.eval_shape(
        lambda x: posterior(x, 0.0, np.zeros(1), np.ones(1)), calibration
    )  # Tables that do not fit raise.
    return Fit(calibration, _units(content), tuple(map(str, content["judges"])), **columns)


def _units(entry: dict[str, Any]) -> Units:
    origin, unit = (float(_finite(entry[name])) for name in ("origin", "unit"))
    if unit <= 0:
        raise ValueError("a number is missing or out of range")
    return Units(origin, unit)


def _finite(plain: Any) -> Any:
    array = np.array(plain, float)
    if not np.isfinite(array).all():
        raise ValueError("a number is missing or out of range")
    return array


def _plain_array(value: Any) -> dict[str, Any]:
    """JSON has no infinity, so an open bound is the text `inf` or `-inf`."""
    array = np.asarray(value)
    values = [str(x) if np.isinf(x) else x for x in array.reshape(-1).tolist()]
    return {"type": array.dtype.name, "shape": array.shape, "values": values}


def _read_array(plain: dict[str, Any]) -> Any:
    numbers = np.array(plain["values"], float)
    if np.isnan(numbers).any() or plain["type"] not in _TYPES:
        raise ValueError("a number is missing or out of range")
    return numbers.astype(plain["type"]).reshape(plain["shape"])

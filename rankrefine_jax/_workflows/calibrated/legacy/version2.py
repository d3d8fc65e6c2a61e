"""The calibration file of version 2. The names below are the format: they stay."""

from typing import Any

import numpy as np

from rankrefine_jax._models.calibrated.model.warp import Scale
from rankrefine_jax._workflows.calibrated import formats
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.legacy.version2_lists import ring_pairs
from rankrefine_jax._workflows.calibrated.legacy.version2_model import SecondModel

_TABLES = {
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
_NAMES_TODAY = {
    "bends": "warp_cosines",
    "power": "warp_power",
    "opinion_power": "perceived_std_power",
    "lean": "side_bias",
    "nudge": "side_offset",
    "own_lean": "own_side_bias",
    "own_nudge": "own_side_offset",
    "log_opinion": "log_voice_noise",
}


class SecondFit(Fit):
    pairing = staticmethod(ring_pairs)


def read(content: dict[str, Any]) -> Fit:
    plain = content["model"]
    tables = {
        table: {_NAMES_TODAY.get(x, x): formats.read_array(plain[table][x]) for x in names.split()}
        for table, names in _TABLES.items()
    }
    scale = tables.pop("scale")
    knots = scale["knots"]
    scale["grade"] = np.where(scale.pop("is_graded"), knots[0], np.inf).astype(knots.dtype)
    line = formats.read_array(plain["reference_line"])
    model = SecondModel(Scale(**scale), reference_line=line, **tables)
    return SecondFit(**vars(formats.read_fit(content, model)))


def to_plain(fit: Fit) -> dict[str, Any]:
    model = fit.calibration.model
    scale = model.scale._asdict() | {"is_graded": np.isfinite(model.scale.grade)}
    tables = model._asdict() | {"scale": scale}
    plain: dict[str, Any] = {
        table: {x: tables[table][_NAMES_TODAY.get(x, x)] for x in names.split()}
        for table, names in _TABLES.items()
    }
    return formats.plain_fit(fit, 2, plain | {"reference_line": model.reference_line})

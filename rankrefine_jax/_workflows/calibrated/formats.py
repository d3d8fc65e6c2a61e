"""A fit as plain data, in version 3 of the file. The names below are the format: they stay.

Terms and parameters are stored by name. A fit uses the terms that its file names, so a later
release can add terms and still read it.
"""

import base64
import math
import zlib
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from rankrefine_jax._data.study import Content
from rankrefine_jax._models.calibrated.calibration import Calibration, Panel
from rankrefine_jax._models.calibrated.fitted import Model
from rankrefine_jax._models.calibrated.inference.regression import Effect
from rankrefine_jax._models.calibrated.model.covariates import Standards
from rankrefine_jax._models.calibrated.model.kernel import Basis, Kernel
from rankrefine_jax._models.calibrated.model.terms import TERMS
from rankrefine_jax._models.calibrated.model.warp import Scale
from rankrefine_jax._models.calibrated.posteriors import posterior
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.fit import Fit, Units

VERSION = 3
_TYPES = ("bool", "int32", "float32", "float64")
_MOST_PACKED = 2**24  # numbers in one array


def to_plain(fit: Fit) -> dict[str, Any]:
    model = fit.calibration.model
    standards = model.standards._asdict()
    groupings = zip(standards.pop("levels"), model.random_effects, strict=True)
    basis = standards.pop("basis")
    tables = {
        "scale": model.scale._asdict(),
        "standards": standards,
        "parameters": model.parameters,
        "parameter_root": model.parameter_root,
        "terms": {name: effect._asdict() for name, effect in model.terms.items()},
        "random_effects": [{"levels": levels, **x._asdict()} for levels, x in groupings],
        "reference_line": model.reference_line,
    }
    plain = plain_fit(fit, VERSION, tables)
    plain |= {"knows_label_error": fit.knows_label_error, "references": sorted(fit.references)}
    if basis is not None:
        kernels = {name: kernel._asdict() for name, kernel in basis.kernels.items()}
        plain["model"]["basis"] = jax.tree.map(_packed, basis._asdict() | {"kernels": kernels})
        plain["model"]["terms"] = jax.tree.map(_packed, tables["terms"])
        plain["content"] = fit.content._asdict()
        plain["features"] = [{"origin": x.origin, "unit": x.unit} for x in fit.features]
    return plain


def read(content: dict[str, Any]) -> Fit:
    plain = content["model"]
    if unknown := sorted(set(plain["terms"]) - set(TERMS)):
        raise ValueError(f"it has the term {unknown[0]!r}, which only a later release may know")
    groupings = list(map(read_arrays, plain["random_effects"]))
    levels = tuple(grouping.pop("levels") for grouping in groupings)
    model = Model(
        scale=Scale(**read_arrays(plain["scale"])),
        standards=Standards(
            **read_arrays(plain["standards"]), levels=levels, basis=_read_basis(plain)
        ),
        parameters=read_arrays(plain["parameters"]),
        parameter_root=read_arrays(plain["parameter_root"]),
        terms={name: Effect(**read_arrays(x)) for name, x in plain["terms"].items()},
        random_effects=tuple(Effect(**grouping) for grouping in groupings),
        reference_line=read_array(plain["reference_line"]),
    )
    fit = replace(
        read_fit(content, model),
        knows_label_error=bool(content["knows_label_error"]),
        references=frozenset(map(int, content["references"])),
    )
    if model.kernels:
        named = Content(**content["content"] | {"features": tuple(content["content"]["features"])})
        fit = replace(fit, content=named, features=tuple(map(read_units, content["features"])))
    return fit


def _read_basis(plain: dict[str, Any]) -> Basis | None:
    if "basis" not in plain:
        return None
    arrays = jax.tree.map(_unpacked, plain["basis"], is_leaf=lambda x: "bytes" in x)
    kernels = {name: Kernel(**x) for name, x in arrays["kernels"].items()}
    basis = Basis(
        kernels, read_finite(arrays["projection"]).astype(arrays["mean"].dtype), arrays["mean"]
    )
    landmarks = {name: kernel.landmarks for name, kernel in kernels.items()}
    jax.eval_shape(lambda x: x.columns(landmarks, 0), basis)  # Tables that do not fit raise.
    return basis


def plain_fit(fit: Fit, version: int, tables: dict[str, Any]) -> dict[str, Any]:
    """The model's tables of arrays, and what ties them to the user's."""
    status, findings, panel, _ = fit.calibration
    arrays = jax.tree.map(_plain_array, {"panel": panel._asdict(), **tables})
    return {
        "version": version,
        "judges": fit.judges,
        "origin": fit.labels.origin,
        "unit": fit.labels.unit,
        "scores": [
            {"name": name, "origin": x.origin, "unit": x.unit} for name, x in fit.scores.items()
        ],
        "groups": [{"name": name, "measured": measured} for name, measured in fit.groups.items()],
        "model": {"status": int(status), "findings": int(findings), **arrays},
    }


def read_fit(content: dict[str, Any], model: Any) -> Fit:
    """The inverse of `plain_fit`, around a model that was read from its tables."""
    scores = {str(entry["name"]): read_units(entry) for entry in content["scores"]}
    groups = {str(entry["name"]): tuple(map(str, entry["measured"])) for entry in content["groups"]}
    if model.widths != {"scores": len(scores), "groups": len(groups)}:
        raise ValueError("a table has the wrong length")
    calibration = read_calibration(content, Panel(**read_arrays(content["model"]["panel"])), model)
    return Fit(calibration, read_units(content), tuple(map(str, content["judges"])), scores, groups)


def read_calibration(content: dict[str, Any], panel: Panel, model: Any) -> Calibration:
    status, findings = (np.int32(content["model"][name]) for name in ("status", "findings"))
    calibration = Calibration(np.int32(Status(status)), findings, panel, model)  # type: ignore[arg-type]
    # Tables that do not fit each other raise.
    jax.eval_shape(lambda x: posterior(x, 0.0, np.zeros(1), np.ones(1)), calibration)
    return calibration


def read_units(entry: dict[str, Any]) -> Units:
    origin, unit = (float(read_finite(entry[name])) for name in ("origin", "unit"))
    if unit <= 0:
        raise ValueError("a number is missing or out of range")
    return Units(origin, unit)


def read_finite(plain: Any) -> Any:
    array = np.array(plain, float)
    if not np.isfinite(array).all():
        raise ValueError("a number is missing or out of range")
    return array


def read_arrays(plain: dict[str, Any]) -> dict[str, Any]:
    return {name: read_array(array) for name, array in plain.items()}


def read_array(plain: dict[str, Any]) -> Any:
    numbers = _unpacked(plain) if "bytes" in plain else np.array(plain["values"], float)
    if np.isnan(numbers).any() or plain["type"] not in _TYPES:
        raise ValueError("a number is missing or out of range")
    return numbers.astype(plain["type"]).reshape(plain["shape"])


def _plain_array(value: Any) -> dict[str, Any]:
    """JSON has no infinity, so an open bound is the text `inf` or `-inf`."""
    array = np.asarray(value)
    values = [str(x) if abs(x) == np.inf else x for x in array.reshape(-1).tolist()]
    return {"type": array.dtype.name, "shape": array.shape, "values": values}


def _packed(value: Any) -> dict[str, Any]:
    """For a large array: little-endian bytes, compressed by zlib, in Base64."""
    array = np.asarray(value)
    packed = zlib.compress(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return {
        "type": array.dtype.name,
        "shape": array.shape,
        "bytes": base64.b64encode(packed).decode(),
    }


def _unpacked(plain: dict[str, Any]) -> np.ndarray:
    if plain["type"] not in _TYPES or not 0 <= (size := math.prod(plain["shape"])) <= _MOST_PACKED:
        raise ValueError("a number is missing or out of range")
    dtype = np.dtype(plain["type"]).newbyteorder("<")
    raw = zlib.decompressobj().decompress(
        base64.b64decode(plain["bytes"]), size * dtype.itemsize + 1
    )
    return np.frombuffer(raw, dtype).reshape(plain["shape"]).astype(plain["type"])

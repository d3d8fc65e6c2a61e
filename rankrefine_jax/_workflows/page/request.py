"""What a page is asked to show, checked before any slow work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rankrefine_jax._data.files.atomic import check_destination, check_writable
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, option
from rankrefine_jax._data.study import Content, Study
from rankrefine_jax._data.table import Table, header_key
from rankrefine_jax._workflows.calibrated.means import check_grouping
from rankrefine_jax._workflows.calibrated.shortlist import Criteria
from rankrefine_jax._workflows.calibrated.stored import stored_fit
from rankrefine_jax._workflows.options import Options, column_names

_DESCRIPTIONS = {"description", "name", "title", "text"}


@dataclass(frozen=True)
class Request:
    level: float
    threshold: float | None
    top: int | None
    criteria: Criteria
    means_by: str | None
    description: tuple[str, ...]
    quantity: str  # what the values are


def request_of(
    inputs: Inputs,
    study: Study,
    options: Options,
    criteria: Criteria = Criteria(),  # noqa: B008
    *,
    means_by: str | None = None,
    description: str | Sequence[str] | None = None,
) -> Request:
    """A page always has a best end, so the criteria say which, and not the options."""
    if means_by is not None:
        check_grouping(study, means_by)
    labels = inputs.measurements or inputs.references
    position = labels.position("value")
    return Request(
        options.level,
        options.threshold,
        options.top,
        criteria,
        means_by,
        _description_columns(inputs.predictions, description, study.content),
        "value" if position is None else labels.headers[position],
    )


def check_page(path: Path, options: Options, others: Sequence[Path] = ()) -> None:
    """Refuse what no page can show, and a path that is an input or another output."""
    if options.method != "calibrated":
        raise InputError(
            f"A page explains the method 'calibrated', not {options.method!r}. "
            "Leave out --method, or --report."
        )
    if options.calibration is not None and (name := stored_fit(options.calibration).limitation):
        raise InputError(
            f"{name} cannot say what moved a result, so it gives no page. "
            f"Calibrate again, or leave out {option('calibration')}."
        )
    check_destination(path, others)
    if path.resolve() in {other.resolve() for other in others}:
        raise InputError(f"{path} is named for two outputs. Give the page a name of its own.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} would not open in a browser. End the page's name with .html.")
    check_writable(path)


def _description_columns(
    queries: Table, named: str | Sequence[str] | None, content: Content
) -> tuple[str, ...]:
    """Those named, or else the fit's or the only column of SMILES, and one that describes."""
    if named is not None:
        columns = column_names("description", named)
        for column in columns:
            queries.require(column)
            queries.part(np.arange(0)).text(column)  # refuses cells that are no text
        return columns
    smiles = [header for header in queries.headers if "smiles" in header_key(header)]
    texts = [header for header in queries.headers if header_key(header) in _DESCRIPTIONS]
    texts, smiles = ([x] if x else y for x, y in ((content.text, texts), (content.smiles, smiles)))
    found = (headers[0] for headers in (texts, smiles) if len(headers) == 1)
    dtypes = {header: queries.dtype(header) for header in found}
    return tuple(x for x, dtype in dtypes.items() if not (dtype.is_nested() or dtype.is_object()))

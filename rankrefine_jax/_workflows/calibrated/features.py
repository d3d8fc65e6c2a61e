"""A study's features: from the columns that the user names, or those that a calibration knows."""

from dataclasses import replace

import numpy as np

from rankrefine_jax._data.features.columns import matching
from rankrefine_jax._data.features.content import read_features
from rankrefine_jax._data.files.structures import holds_smiles
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, option, quote, quote_all, warn
from rankrefine_jax._data.study import Content, Study
from rankrefine_jax._models.calibrated.arguments import MAX_DESCRIBED, MAX_FEATURES
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.options import Options


def with_features(study: Study, inputs: Inputs, options: Options, fit: Fit | None) -> Study:
    features = matching(inputs.references, options.features or ())
    content = Content(features, options.smiles, options.text)
    content = content if fit is None else _as_fitted(content, inputs, fit.content)
    if options.text_model is not None:
        content = content._replace(text_model=str(options.text_model))
    if not content.columns:
        if fit is None:
            _suggest_smiles(study, inputs)
        return study
    if len(inputs.ids) > MAX_DESCRIBED:
        raise InputError(
            f"There are {len(inputs.ids):,} items, and with features the limit is "
            f"{MAX_DESCRIBED:,}. Fit on some, and give the others in batches under that fit."
        )
    _check_width(len(content.features))
    blocks = read_features(inputs, content)
    if fit and content.features:
        blocks["features"] = _with_gaps(blocks["features"], content, fit)
    for name, block in blocks.items():
        _check_width(block.shape[1])
        if fit and block.shape[1] != (known := len(fit.calibration.model.kernels[name].centre)):
            raise InputError(
                f"The items' {name} have {block.shape[1]:,} numbers each, and the fit's had "
                f"{known:,}. Make them in the same way, or calibrate again."
            )
    return replace(study, features=blocks, content=content)


def _as_fitted(named: Content, inputs: Inputs, known: Content) -> Content:
    """SMILES and texts may come under a new header. Numeric features are known by theirs."""

    def has(name: str | None) -> bool:
        return bool(name and inputs.predictions.has(name) and inputs.references.has(name))

    found = known._replace(
        features=tuple(filter(has, known.features)),
        smiles=known.smiles and (named.smiles or (known.smiles if has(known.smiles) else None)),
        text=known.text and (named.text or (known.text if has(known.text) else None)),
    )
    used = set(map(inputs.references.position, found.columns))
    if new := [x for x in named.columns if inputs.references.position(x) not in used]:
        warn(f"The calibration did not learn from {quote_all(new)}, so that is not used.")
    lacking = [x for x in known.features if not has(x)]
    lacking += [
        x for x, y in ((known.smiles, found.smiles), (known.text, found.text)) if x and not y
    ]
    if lacking:
        warn(f"The tables lack the calibration's {quote_all(lacking)}, which counts as gaps.")
    return found


def _with_gaps(numbers: np.ndarray, content: Content, fit: Fit) -> np.ndarray:
    """For the calibration's columns that the tables lack."""
    known = fit.content.features
    if not numbers.shape[1] == len(content.features) < len(known):
        return numbers
    whole = np.full((len(numbers), len(known)), np.nan)
    whole[:, np.isin(known, content.features)] = numbers
    return whole


def _check_width(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(f"There are {count:,} features, and the limit is {MAX_FEATURES:,}.")


def _suggest_smiles(study: Study, inputs: Inputs) -> None:
    if len(study.links) or study.scores or len(np.unique(study.prediction)) > 1:
        return
    table = inputs.sheet or inputs.references
    for position, name in enumerate(table.headers):
        cells = table.load(position).head(100).collect().to_series().drop_nulls()
        if cells.dtype.to_python() is str and holds_smiles(cells):
            warn(
                f"The column {quote(name)} holds SMILES. To learn from the molecules, name it with "
                f"{option('smiles')}."
            )
            return

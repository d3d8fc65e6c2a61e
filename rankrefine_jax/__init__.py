"""Refine a regressor's predictions with pairwise comparisons."""

import importlib
from typing import TYPE_CHECKING, Any

from rankrefine_jax import aggregation, baselines, diagnostics, simulate
from rankrefine_jax._models.calibrated.calibration import Calibration
from rankrefine_jax._models.calibrated.evidence import log_evidence
from rankrefine_jax._models.calibrated.information import information_gain
from rankrefine_jax._models.calibrated.posteriors import posterior
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._models.calibrated.studies import calibrate, infer
from rankrefine_jax._models.paper.density import log_posterior
from rankrefine_jax._models.paper.gating import gate
from rankrefine_jax._models.paper.joint import JointRefined, refine_joint
from rankrefine_jax._models.paper.refinement import Refined, refine
from rankrefine_jax._models.paper.temperature import TemperatureFit, fit_temperature
from rankrefine_jax._numerics.status import Status

if TYPE_CHECKING:
    from rankrefine_jax import judges, mcmc, plots, regressors
    from rankrefine_jax._data.messages import DataWarning, InputError
    from rankrefine_jax._workflows.calibrated.stored import TableCalibration
    from rankrefine_jax._workflows.calibrating import calibrate_table
    from rankrefine_jax._workflows.evaluating import evaluate_table
    from rankrefine_jax._workflows.refining import refine_table
    from rankrefine_jax._workflows.suggesting import suggest_table
    from rankrefine_jax._workflows.table_fit import fit_table

__version__ = "0.1.0"

# Names that load on first use, each with its module; a public submodule names itself.
_LAZY: dict[str, str] = {
    "judges": "rankrefine_jax.judges",
    "regressors": "rankrefine_jax.regressors",
    "mcmc": "rankrefine_jax.mcmc",
    "plots": "rankrefine_jax.plots",
    "DataWarning": "rankrefine_jax._data.messages",
    "InputError": "rankrefine_jax._data.messages",
    "TableCalibration": "rankrefine_jax._workflows.calibrated.stored",
    "calibrate_table": "rankrefine_jax._workflows.calibrating",
    "evaluate_table": "rankrefine_jax._workflows.evaluating",
    "fit_table": "rankrefine_jax._workflows.table_fit",
    "suggest_table": "rankrefine_jax._workflows.suggesting",
    "refine_table": "rankrefine_jax._workflows.refining",
}

__all__ = [
    "Calibration",
    "DataWarning",
    "InputError",
    "JointRefined",
    "Posterior",
    "Refined",
    "Status",
    "TableCalibration",
    "TemperatureFit",
    "aggregation",
    "baselines",
    "calibrate",
    "calibrate_table",
    "diagnostics",
    "evaluate_table",
    "fit_table",
    "fit_temperature",
    "gate",
    "infer",
    "information_gain",
    "judges",
    "log_evidence",
    "log_posterior",
    "mcmc",
    "plots",
    "posterior",
    "refine",
    "refine_joint",
    "refine_table",
    "regressors",
    "simulate",
    "suggest_table",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name])
    return module if module.__name__ == f"{__name__}.{name}" else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY, "__version__"})

"""Turn an existing regressor into the predictions and references tables.

The calibration learns how far to trust the regressor from its errors on the references, so their
predictions must come from a fit that never saw them. Each function here sees to that.
"""

from rankrefine_jax._regressors.cross_validation import from_cross_validation
from rankrefine_jax._regressors.ensembles import from_ensemble, from_forest
from rankrefine_jax._regressors.gaussian_process import from_gaussian_process

__all__ = ["from_cross_validation", "from_ensemble", "from_forest", "from_gaussian_process"]

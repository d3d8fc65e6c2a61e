"""Detects references whose predictions come from a model that was trained on them."""

import numpy as np

from rankrefine_jax._tables.messages import warn
from rankrefine_jax._tables.study import Study


def warn_if_in_sample(study: Study) -> None:
    if study.reference_prediction is None or study.n_references < 5:
        return
    if np.array_equal(study.reference_prediction, study.reference_value):
        warn("The references' predictions look in-sample: they equal the values.")

"""The full posterior, by NumPyro: models to sample or extend, and a check of the fast results."""

from rankrefine_jax._models.sampling.checking import Check
from rankrefine_jax._models.sampling.neighbourhood import check_study
from rankrefine_jax._models.sampling.paper import check, model
from rankrefine_jax._models.sampling.twin import calibrated_model, study_model

__all__ = ["Check", "calibrated_model", "check", "check_study", "model", "study_model"]

"""Simulated judges of a chosen accuracy, for trying a method before paying for comparisons."""

from rankrefine_jax._models.simulated_judges import flip, gap, opinion

__all__ = ["flip", "gap", "opinion"]

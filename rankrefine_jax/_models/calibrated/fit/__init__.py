"""Fitting a calibration: arrange the data once in NumPy, then optimise in JAX."""

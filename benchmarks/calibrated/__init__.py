"""The benchmarks of the calibrated model, and of the decisions that rest on it."""

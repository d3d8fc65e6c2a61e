"""The speed of `refine` and `posterior`: `python -m benchmarks.speed`."""

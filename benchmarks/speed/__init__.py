"""The speed of `refine` against its rivals: `python -m benchmarks.speed`."""

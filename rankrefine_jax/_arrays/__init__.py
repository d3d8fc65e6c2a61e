"""The array layer: pure functions and pytrees, safe under `jit`, `vmap` and `grad`."""

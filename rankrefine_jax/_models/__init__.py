"""The models, as pure functions and pytrees that are safe under `jit`, `vmap` and `grad`."""

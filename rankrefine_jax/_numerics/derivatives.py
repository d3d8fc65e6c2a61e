"""A helper for `custom_jvp` rules with `symbolic_zeros=True`."""

from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero


def sparse_jvp(function: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` in only those leaves of a pytree whose tangent is not a symbolic zero."""
    leaves, structure = jax.tree.flatten(primals)
    changes = dict(enumerate(jax.tree.leaves(tangents)))
    changes = {i: change for i, change in changes.items() if not isinstance(change, SymbolicZero)}

    def of_perturbed(perturbed: dict[int, Array]) -> Any:
        merged = [perturbed.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged))

    return jax.jvp(of_perturbed, ({i: leaves[i] for i in changes},), (changes,))

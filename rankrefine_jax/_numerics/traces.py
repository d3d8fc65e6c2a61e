"""Traced programs, kept on disk. JAX's own cache spares the compiling, but not the tracing."""

import ast
import functools
import hashlib
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax import export

_MOST_KEPT = 200  # each takes up to 200 KB
_OURS = f"{'[0-9a-f]' * 64}.trace"
_LIBRARIES = ("jax", "jaxlib", "numpy", "optax", "scipy")
_folder: Path | None = None


def keep_in(folder: Path | None) -> None:
    """From now on, or never with `None`. Like JAX's cache, the folder must be the user's own."""
    global _folder
    _folder = folder


def remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function for `jit`, traced only if no earlier process left a trace of it.

    It is known by its name, so it may not close over anything that varies. Its results may be any
    pytree of module-level classes whose static parts are literals. Any other is traced each time.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if _folder is None:
            return function(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves]
        identity = function.__module__, function.__qualname__, structure, types, _surroundings()
        path = _folder / f"{hashlib.sha256(repr(identity).encode()).hexdigest()}.trace"
        try:
            layout, _, program = zlib.decompress(path.read_bytes()).partition(b"\n")
            results = _structure(ast.literal_eval(layout.decode()))
        # The checksum finds a file that is damaged or half written.
        except (OSError, zlib.error, ValueError, SyntaxError, LookupError):
            program, results = _trace(function, structure, types)
            _store(path, zlib.compress(f"{_layout(results)!r}\n".encode() + program, 1))
        return results.unflatten(export.deserialize(bytearray(program)).call(*leaves))

    return call


def as_returned(shapes: Any) -> Any:
    """A kept trace's results are committed to their device, and `jit` compiles apart for such."""
    placed = None if _folder is None else jax.sharding.SingleDeviceSharding(jax.devices()[0])
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placed), shapes)


def _trace(function: Callable[..., Any], structure: Any, types: list[Any]) -> tuple[Any, Any]:
    """The program from leaves to leaves, and the structure of its results."""
    structures = []

    def flat(*leaves: Any) -> list[Any]:
        results, of_results = jax.tree.flatten(function(*structure.unflatten(leaves)))
        structures.append(of_results)
        return results

    return export.export(jax.jit(flat))(*types).serialize(), structures[0]


def _layout(structure: Any) -> Any:
    """A pytree's structure as literals, with each class by its name."""
    if (node := structure.node_data()) is None:
        return None
    kind, static = node
    return kind.__module__, kind.__qualname__, static, [_layout(x) for x in structure.children()]


def _structure(layout: Any) -> Any:
    """The inverse of `_layout`. It looks classes up among those loaded, and imports nothing."""
    if layout is None:
        return jax.tree.structure(0)
    module, name, static, children = layout
    kind = type(None) if name == "NoneType" else vars(sys.modules[module])[name]
    return jax.tree_util.PyTreeDef.from_node_data_and_children(
        jax.tree_util.default_registry, (kind, static), map(_structure, children)
    )


def _store(path: Path, content: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        for old in sorted(path.parent.glob(_OURS), key=lambda x: x.stat().st_mtime)[:-_MOST_KEPT]:
            old.unlink()


def _surroundings() -> tuple[Any, ...]:
    """All else that a trace depends on: libraries, JAX's settings and this package's source."""
    versions = [x.version for name in _LIBRARIES for x in metadata.distributions(name=name)]
    return versions, jax.default_backend(), sorted(jax.config.values.items()), _source()


@functools.cache
def _source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

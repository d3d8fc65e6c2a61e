"""Traced programs, kept on disk. JAX's own cache spares the compiling, but not the tracing."""

import functools
import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jax import export

_MOST_KEPT = 200  # each takes up to 200 KB
_folder: Path | None = None


def keep_in(folder: Path | None) -> None:
    """From now on, or never with `None`. Like JAX's cache, the folder must be the user's own."""
    global _folder
    _folder = folder


def remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function for `jit`, traced only if no earlier process left a trace of it."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if _folder is None:
            return function(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves]
        identity = function.__module__, function.__qualname__, structure, types, _surroundings()
        path = _folder / hashlib.sha256(repr(identity).encode()).hexdigest()
        try:
            program, results = pickle.loads(zlib.decompress(path.read_bytes()))
        except (OSError, zlib.error):  # The checksum finds a file that is damaged or half written.
            program, results = _trace(function, structure, types)
            _store(path, zlib.compress(pickle.dumps((program, results)), 1))
        return results.unflatten(export.deserialize(program).call(*leaves))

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


def _store(path: Path, content: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        for old in sorted(path.parent.iterdir(), key=lambda x: x.stat().st_mtime)[:-_MOST_KEPT]:
            old.unlink()


def _surroundings() -> tuple[Any, ...]:
    """All else that a trace depends on: JAX, its settings and this package's source."""
    return jax.__version__, jax.default_backend(), sorted(jax.config.values.items()), _source()


@functools.cache
def _source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

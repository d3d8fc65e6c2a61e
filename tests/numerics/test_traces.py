"""A trace on disk stands in for its function, and a bad one costs only the tracing."""

import pickle
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

from rankrefine_jax._numerics import traces

pytestmark = pytest.mark.skipif(
    jax.__version_info__ < (0, 10, 2), reason="The command keeps no traces on this JAX."
)


class Halves(NamedTuple):
    low: jax.Array
    high: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Named:
    part: Any
    name: Any = field(metadata={"static": True})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_folder", tmp_path / "traces")
    return tmp_path / "traces"


def is_traced_for(size):
    """Calls a function that JAX has never seen, as a new process would."""
    calls, x = [], np.arange(size, dtype="float32")

    def halves(given):
        calls.append(given)
        return Halves(given["x"] - 1, 2 * given["x"])

    result = jax.jit(traces.remembered(halves))({"x": x})
    np.testing.assert_array_equal([result.low, result.high], [x - 1, 2 * x])
    return bool(calls)


@pytest.mark.usefixtures("folder")
def test_a_trace_serves_the_same_shapes_settings_and_source_only(monkeypatch):
    assert [is_traced_for(size) for size in (3, 3, 4, 3)] == [True, False, True, False]
    with jax.default_matmul_precision("highest"):
        assert is_traced_for(3)
    monkeypatch.setattr(traces, "_source", lambda: "a later release")
    assert is_traced_for(3)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("library", ["jax", "jaxlib", "optax"])
def test_another_version_of_a_library_has_its_own_traces(library, tmp_path, monkeypatch):
    is_traced_for(3)
    (installed := tmp_path / f"{library}-99.dist-info").mkdir()
    (installed / "METADATA").write_text(f"Name: {library}\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert [is_traced_for(3), is_traced_for(3)] == [True, False]


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(("name", "is_kept"), [("é\n'", True), (("a", 1), True), (range(2), False)])
def test_dataclasses_and_none_pass_in_and_out(name, is_kept):
    def is_traced_with(given):
        calls = []

        def nest(x):
            calls.append(x)
            return {"b": [x, None], "a": (Halves(x.part[0], Named(None, "inner")), {})}

        found = jax.jit(traces.remembered(nest))(given)
        is_traced = bool(calls)
        assert found == nest(given)
        assert jax.tree.structure(found) == jax.tree.structure(nest(given))
        return is_traced

    first, other = (Named((np.float32(2), None), x) for x in (name, "other"))
    assert list(map(is_traced_with, [first, first, other])) == [True, not is_kept, True]


def test_a_pickle_in_the_folder_is_not_run(folder, tmp_path):
    class Writer:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    is_traced_for(3)
    (path,) = folder.iterdir()
    path.write_bytes(zlib.compress(pickle.dumps(Writer())))
    assert [is_traced_for(3), is_traced_for(3)] == [True, False]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:40] + x[41:]])
def test_a_damaged_trace_is_made_again(folder, damage):
    is_traced_for(3)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [is_traced_for(3), is_traced_for(3)] == [True, False]


def test_a_folder_that_cannot_be_written_changes_no_result(folder):
    folder.touch()
    assert [is_traced_for(3), is_traced_for(3)] == [True, True]


def test_the_folder_stays_bounded_and_keeps_the_users_own_files(folder, monkeypatch):
    monkeypatch.setattr(traces, "_MOST_KEPT", 2)
    folder.mkdir()
    own = {folder / name for name in ("notes.txt", "run.trace", "0" * 64)}
    for path in own:
        path.touch()
    for size in range(1, 5):
        is_traced_for(size)
    assert own <= set(folder.iterdir())
    assert len(set(folder.iterdir()) - own) == 2

"""A trace on disk stands in for its function, and a bad one costs only the tracing."""

from typing import NamedTuple

import jax
import numpy as np
import pytest

from rankrefine_jax._numerics import traces


class Halves(NamedTuple):
    low: jax.Array
    high: jax.Array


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


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:40] + x[41:]])
def test_a_damaged_trace_is_made_again(folder, damage):
    is_traced_for(3)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [is_traced_for(3), is_traced_for(3)] == [True, False]


def test_a_folder_that_cannot_be_written_changes_no_result(folder):
    folder.touch()
    assert [is_traced_for(3), is_traced_for(3)] == [True, True]


def test_the_folder_stays_bounded(folder, monkeypatch):
    monkeypatch.setattr(traces, "_MOST_KEPT", 2)
    for size in range(1, 5):
        is_traced_for(size)
    assert len(list(folder.iterdir())) == 2

"""Settings for the tests and the doctests alike."""

import contextlib
import gc
import importlib
from pathlib import Path

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
if not hasattr(jax, "enable_x64"):  # The oldest JAX that the package supports has it elsewhere.
    jax.enable_x64 = importlib.import_module("jax.experimental").enable_x64

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore_glob = ["tests/release/write_samples_v*.py"]  # They import only as scripts.

STRICT = [Path(__file__).parent / "tests" / folder for folder in ("numerics", "models/paper")]


def pytest_collection_finish():
    """Tracing makes many small objects. Each collection would go over all that has been loaded."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def strict_dtypes(request):
    """In these folders' tests, an implicit change of dtype is an error."""
    is_strict = any(folder in request.path.parents for folder in STRICT)
    with jax.numpy_dtype_promotion("strict") if is_strict else contextlib.nullcontext():
        yield


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield

import ast
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

import rankrefine_jax as rr

PACKAGE = Path(rr.__file__).parent
LAYERS = {"_arrays": 0, "_tables": 1, "_files": 1, "_judges": 1, "_plots": 1, "_cli": 2}
# NumPy and SciPy come with JAX.
ARRAY_LIBRARIES = {"jax", "jaxtyping", "numpy", "scipy", "optax", "chex", "rankrefine_jax"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_importing_loads_nothing_heavy_and_leaves_jax_alone():
    script = """
import sys, jax
config = dict(jax.config.values)
import rankrefine_jax
changed = {name for name, value in config.items() if jax.config.values[name] != value}
heavy = {"numpyro", "narwhals", "pandas", "polars", "pyarrow", "matplotlib", "sklearn", "typer",
         "openai", "httpx", "requests", "urllib3"}
print(sorted(changed | heavy & set(sys.modules)))
jax.config.update("jax_num_cpu_devices", 2)  # Fails if the import has started a backend.
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "[]"), result.stderr


@pytest.mark.parametrize("folder", ["_arrays", "_tables", "_files", "_judges", "_plots"])
def test_imports_point_down(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        for top, *rest in imports(path):
            if top == "rankrefine_jax" and rest != ["__version__"]:
                assert rest, f"{path} imports the whole package"
                assert LAYERS.get(rest[0], 1) <= LAYERS[folder], f"{path} imports {rest[0]}"


def test_the_array_layer_imports_only_array_libraries():
    for path in (PACKAGE / "_arrays").rglob("*.py"):
        allowed = ARRAY_LIBRARIES | ({"numpyro"} if "sampling" in path.parts else set())
        used = {name[0] for name in imports(path)} - sys.stdlib_module_names
        assert used <= allowed, path


def test_every_public_name_resolves_and_no_module_shares_a_function_s_name():
    assert set(rr._LAZY) <= set(rr.__all__) <= set(dir(rr))
    functions = {name for name in rr.__all__ if callable(getattr(rr, name))}
    assert not functions & {path.stem for path in PACKAGE.rglob("*.py") if "_cli" not in path.parts}
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = rr.no_such_name


def test_the_version_is_the_distribution_s():
    assert rr.__version__ == importlib.metadata.version("rankrefine-jax")

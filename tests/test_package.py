import ast
import graphlib
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rankrefine_jax as rr

PACKAGE = Path(rr.__file__).parent
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
TOP = Path()
MAP = (Path(__file__).parents[1] / "docs" / "contributing.md").read_text(encoding="utf-8")
# The rows of the map, from the highest folder to the lowest.
FOLDERS = [Path(name) for name in re.findall(r"^\| `([\w./]+)/` \|", MAP, re.MULTILINE)]
# NumPy and SciPy come with JAX.
ARRAY_LIBRARIES = {"jax", "jaxtyping", "numpy", "scipy", "optax", "chex", "rankrefine_jax"}
ARRAY_LIBRARIES |= {"threadpoolctl"}  # It only sets the threads of NumPy's linear algebra.


def nodes(path):
    return ast.walk(ast.parse((PACKAGE / path).read_text(encoding="utf-8")))


def imports(path):
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def own_imports(path):
    """The files of the package that `path` imports, at its top or inside a function."""
    for top, *rest in imports(path):
        if top == "rankrefine_jax" and rest != ["__version__"]:
            stems = [Path(*rest[:length]) for length in range(len(rest), -1, -1)]
            files = (file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py"))
            yield next(file for file in files if file in MODULES)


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


def test_the_map_ranks_every_folder_once():
    assert sorted(FOLDERS) == sorted({path.parent for path in MODULES})


@pytest.mark.parametrize("folder", FOLDERS, ids=str)
def test_imports_point_down_the_map(folder):
    for path in (path for path in MODULES if path.parent == folder):
        for target in own_imports(path):
            is_nested = folder in target.parents or target.parent in path.parents
            if TOP in (folder, target.parent) or not is_nested:
                assert FOLDERS.index(folder) <= FOLDERS.index(target.parent), f"{path}: {target}"


@pytest.mark.parametrize("folder", [folder for folder in FOLDERS if folder != TOP], ids=str)
def test_the_modules_and_subfolders_of_a_folder_import_in_no_circle(folder):
    graph = graphlib.TopologicalSorter()
    for path in (path for path in MODULES if folder in path.parents):
        for target in (target for target in own_imports(path) if folder in target.parents):
            user, used = (file.relative_to(folder).parts[0] for file in (path, target))
            if user != used:
                graph.add(user, used)
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"In {folder}: {' is imported by '.join(error.args[1])}")


@pytest.mark.parametrize("layer", ["_numerics", "_models"])
def test_the_array_layers_import_only_array_libraries(layer):
    paths = [path for path in MODULES if path.parts[0] == layer]
    assert paths
    for path in paths:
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

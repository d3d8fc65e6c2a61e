"""The `rankrefine` command. Each subcommand is a module, which imports what it needs when run."""

import gc
import os
import warnings
from pathlib import Path
from typing import Annotated

import jax
import platformdirs
import typer

from rankrefine_jax import __version__
from rankrefine_jax._cli import ask, calibrate, check, demo, evaluate, refine, suggest
from rankrefine_jax._cli.console import Command, reported
from rankrefine_jax._numerics import traces

_MOST_CACHED_BYTES = 200 * 10**6

app = typer.Typer(
    name="rankrefine",
    help="Refine a regressor's predictions with pairwise comparisons.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for module in (refine, calibrate, suggest, ask, check, evaluate, demo):
    app.command(module.__name__.rpartition(".")[2], cls=Command)(reported(module.run))


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"rankrefine {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def _keep_compilations() -> None:
    """Compiling is most of a small job, so later runs reuse it. JAX's own variables come first."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_dir("rankrefine")
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_compilation_cache_max_size", _MOST_CACHED_BYTES)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    compiled = jax.config.values["jax_compilation_cache_dir"]
    if jax.config.values["jax_enable_compilation_cache"] and compiled and "://" not in compiled:
        traces.keep_in(Path(compiled) / "traces")
    # A damaged or read-only cache costs time and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def main() -> None:
    _keep_compilations()
    # Tracing makes many small objects. Each collection would go over all that JAX has loaded.
    gc.freeze()
    gc.set_threshold(100_000)
    app()

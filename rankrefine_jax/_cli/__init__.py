"""The `rankrefine` command. Each subcommand is a module, which imports what it needs when run."""

import gc
from typing import Annotated

import typer

from rankrefine_jax import __version__
from rankrefine_jax._cli import ask, calibrate, check, demo, evaluate, refine, suggest
from rankrefine_jax._cli.caching import keep_compilations
from rankrefine_jax._cli.console import Command, reported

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


def main() -> None:
    keep_compilations()
    # Tracing makes many small objects. Each collection would go over all that JAX has loaded.
    gc.freeze()
    gc.set_threshold(100_000)
    app()

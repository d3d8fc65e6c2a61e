"""The `rankrefine` command. Each subcommand is a module, which imports what it needs when run."""

import gc

import typer

from rankrefine_jax._cli import ask, calibrate, check, demo, refine, suggest
from rankrefine_jax._cli.console import reported

app = typer.Typer(
    name="rankrefine",
    help="Refine a regressor's predictions with pairwise comparisons.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

app.command("refine")(reported(refine.run))
app.command("calibrate")(reported(calibrate.run))
app.command("suggest")(reported(suggest.run))
app.command("ask")(reported(ask.run))
app.command("check")(reported(check.run))
app.command("demo")(reported(demo.run))


def main() -> None:
    # Tracing makes many small objects. Each collection would go over all that JAX has loaded.
    gc.freeze()
    gc.set_threshold(100_000)
    app()

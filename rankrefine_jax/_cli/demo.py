"""`rankrefine demo`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option

from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._data.messages import InputError, noting_warnings
from rankrefine_jax._workflows.options import Options

if TYPE_CHECKING:
    import polars as pl

_REFERENCES, _PER_QUERY, _ACCURACY = 50, 30, 0.8

Folder = Annotated[Path, Option(metavar="DIR", help="Where to leave the input files and a page.")]


def run(*, folder: Folder = Path("rankrefine-demo")) -> None:
    """Run the whole job offline, on real data with a simulated judge."""
    from rankrefine_jax._cli.files import read_inputs
    from rankrefine_jax._cli.results import result_table, solution_of
    from rankrefine_jax._workflows.calibrated.report import assess
    from rankrefine_jax._workflows.page.request import check_page, request_of
    from rankrefine_jax._workflows.page.writing import write_page

    say(
        f"A random forest learns diabetes progression (scikit-learn's data) from {_REFERENCES} "
        f"patients.\nA SIMULATED judge, right {_ACCURACY:.0%} of the time, compares each other "
        f"patient with {_PER_QUERY} of them.\n"
    )
    options, page = Options(), folder / "demo.html"
    with progress_bar("Running"), noting_warnings() as noted:
        tables, truth = _make_tables()
        paths = _save(tables, folder)
        check_page(page, options)
        inputs = read_inputs(paths["predictions"], paths["references"], [paths["comparisons"]])
        solution = solution_of(inputs.whole_study, options)
        _, result = result_table(inputs, solution.study, options, solution=solution)

    before, after = (
        np.abs(inputs.in_given_order(result[name]) - truth).mean()
        for name in ("prediction", "refined")
    )
    print(f"Mean absolute error before: {before:.1f}")
    print(f"Mean absolute error after:  {after:.1f} ({after / before - 1:+.0%})")
    lower, upper = (inputs.in_given_order(result[name]) for name in ("lower", "upper"))
    held = np.mean((lower <= truth) & (truth <= upper))
    print(f"The 90% intervals hold the truth for {held:.0%} of the patients.", flush=True)
    with progress_bar("Reporting"):
        request = request_of(inputs, solution.study, options)
        write_page(page, inputs, solution, assess(solution, options.level), request, noted)
    flags = " ".join(f"--{role} {shlex.quote(str(path))}" for role, path in paths.items())
    say(
        f"\nThe input files are in {folder}, as templates. To refine them yourself:\n"
        f"  rankrefine refine {flags}"
    )


def _make_tables() -> tuple[dict[str, "pl.DataFrame"], np.ndarray]:
    """The three tables, and the queries' true values."""
    import jax
    import polars as pl
    from sklearn.datasets import load_diabetes
    from sklearn.ensemble import RandomForestRegressor

    from rankrefine_jax import simulate

    features, values = load_diabetes(return_X_y=True)
    ids = np.array([f"patient-{number:03}" for number in range(len(values))])
    rng = np.random.default_rng(0)
    known, queries = map(np.sort, np.split(rng.permutation(len(values)), [_REFERENCES]))

    forest = RandomForestRegressor(oob_score=True, random_state=0)
    forest.fit(features[known], values[known])
    trees = np.stack([tree.predict(features[queries]) for tree in forest.estimators_])

    met = rng.permuted(np.tile(known, (len(queries), 1)), axis=1)[:, :_PER_QUERY]
    reference_pairs = known[np.column_stack(np.triu_indices(_REFERENCES, 1))]
    query_pairs = np.column_stack([queries.repeat(_PER_QUERY), met.ravel()])
    left, right = rng.permuted(np.concatenate([reference_pairs, query_pairs]), axis=1).T
    outcomes = simulate.flip(jax.random.key(0), values, left, right, accuracy=_ACCURACY)

    columns = {
        "predictions": {
            "id": ids[queries],
            "prediction": trees.mean(axis=0).round(2),
            "std": trees.std(axis=0).round(2),
        },
        "references": {
            "id": ids[known],
            "value": values[known],
            "prediction": forest.oob_prediction_.round(2),
        },
        "comparisons": {
            "left": ids[left],
            "right": ids[right],
            "outcome": np.asarray(outcomes, int),
            "judge": np.full(len(left), "simulated"),
        },
    }
    return {role: pl.DataFrame(table) for role, table in columns.items()}, values[queries]


def _save(tables: dict[str, "pl.DataFrame"], folder: Path) -> dict[str, Path]:
    """Write the templates, but not over any that the user has since filled with their own data."""
    from rankrefine_jax._data.files.writing import write_table

    paths = {role: folder / f"{role}.csv" for role in tables}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for role, path in paths.items():
            if path.exists() and path.read_bytes() != tables[role].write_csv().encode():
                raise InputError(
                    f"{path} differs from the demo's own file, and was left as it is. "
                    "Move it, or choose another --folder."
                )
    except OSError as error:
        raise InputError(
            f"{folder} cannot be used: {error.strerror}. Choose another --folder."
        ) from None
    for role, path in paths.items():
        write_table(tables[role], path)
    return paths

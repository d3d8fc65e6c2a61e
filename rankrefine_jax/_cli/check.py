"""`rankrefine check`."""

from typing import Annotated

from typer import Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._data.messages import counted
from rankrefine_jax._workflows.options import Options

Method = Annotated[str, Option(metavar="NAME", help="One of calibrated, gated, temp, mle, map.")]
Sample = Annotated[int, Option(min=1, metavar="N", help="How many queries to check.")]
Seed = Annotated[
    int, Option(min=0, max=2**31 - 1, metavar="N", help="Picks the queries and seeds the sampler.")
]
Everything = Annotated[bool, Option("--all", help="List the queries that agree too.")]

_PREFER_SAMPLES = "Where they disagree, prefer the sampled median and interval."
_PREFER_NEITHER = (
    "Where they disagree, either may be wrong: the refined value takes each opponent as normal, "
    "and NUTS can miss a far mode or a thin tail."
)
_CAVEAT = (
    "Agreement vouches for the approximation, not for the model: if the judge or the regressor "
    "errs in a way that the model leaves out, the intervals can still miss the truth."
)


def run(
    *,
    items: shared.Items = None,
    predictions: shared.Predictions = None,
    references: shared.References = None,
    comparisons: shared.OptionalComparisons = None,
    rankings: shared.Rankings = None,
    measurements: shared.Measurements = None,
    method: Method = "calibrated",
    output: shared.Output = None,
    calibration: shared.Calibration = None,
    score: shared.Score = None,
    features: shared.Features = None,
    smiles: shared.Smiles = None,
    text: shared.Text = None,
    text_model: shared.TextModel = None,
    group: shared.Group = None,
    bounds: shared.Bounds = None,
    sample: Sample = 100,
    seed: Seed = 0,
    everything: Everything = False,
    level: shared.Level = 0.9,
    std: shared.Std = None,
    temperature: shared.Temperature = None,
    temperature_from: shared.TemperatureFrom = None,
    accuracy: shared.Accuracy = None,
    gamma: shared.Gamma = None,
    unit: shared.Unit = None,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
) -> None:
    """Check refined predictions against their full posterior.

    Runs NUTS on a sample of the queries, and lists those whose refined value or width disagrees
    with it. Agreement vouches for the approximation, not for the model.
    """
    import polars as pl

    from rankrefine_jax._cli.files import read_inputs, write_output
    from rankrefine_jax._workflows.checking import check_queries, choose_queries
    from rankrefine_jax._workflows.gathering import study_of

    options = Options(
        method=method,
        calibration=calibration,
        score=score or None,
        features=features or None,
        smiles=smiles,
        text=text,
        text_model=text_model,
        groups=group or None,
        bounds=shared.bounds_of(bounds),
        level=level,
        std=std,
        temperature=temperature,
        temperature_from=temperature_from,
        accuracy=accuracy,
        gamma=gamma,
        unit=unit,
    )
    with progress_bar("Reading"):
        inputs = read_inputs(
            predictions,
            references,
            comparisons,
            items=items,
            rankings=rankings,
            measurements=measurements,
            output=output,
            column=column,
            encoding=encoding,
            sheet=sheet,
            decimal=decimal,
        )
        study = study_of(inputs, options)
    queries = choose_queries(study, sample, seed)
    with progress_bar("Sampling"):
        columns = check_queries(study, options, queries, seed)

    assert study.query_ids is not None
    ids = pl.Series(study.query_ids[queries].tolist(), dtype=pl.String)
    checked = pl.DataFrame({"id": ids, **columns}).fill_nan(None)
    checked = checked.sort(pl.col("agrees"), -pl.col("mean_distance").abs(), maintain_order=True)
    agreeing, converged = int(columns["agrees"].sum()), int(columns["converged"].sum())
    unsettled = len(queries) - converged
    say(
        f"Checked {len(queries):,} of {counted(study.n_queries, 'query')}: {agreeing:,} agree with "
        f"NUTS, {converged - agreeing:,} disagree, and {unsettled:,} did not converge."
    )
    if converged > agreeing:
        say(_PREFER_NEITHER if method == "calibrated" else _PREFER_SAMPLES)
    say(_CAVEAT)
    write_output(checked if everything else checked.filter(~pl.col("agrees")), output)

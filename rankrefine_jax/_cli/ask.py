"""`rankrefine ask`."""

from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from rankrefine_jax._cli import parameters as shared
from rankrefine_jax._cli.console import progress_bar, say
from rankrefine_jax._data.messages import InputError, counted
from rankrefine_jax._workflows.options import Options

Model = Annotated[str, Option(metavar="NAME", help="The model's name on the server.")]
BaseUrl = Annotated[
    str, Option(metavar="URL", help="An OpenAI-compatible server, as http://127.0.0.1:8000/v1.")
]
Property = Annotated[
    str, Option(metavar="WORDS", help='Completes "which item has the greater ...?"')
]
Description = Annotated[
    str,
    Option(metavar="COLUMN", help="The column of both tables that the model is shown, as smiles."),
]
Log = Annotated[
    Path, Option(metavar="FILE", help="Where each answer is appended, and a rerun finds it.")
]
SaveComparisons = Annotated[
    Path | None,
    Option(metavar="FILE", help="Also write all the comparisons, for rankrefine refine."),
]
Pairs = Annotated[
    Path | None,
    Option(metavar="FILE", help="Ask these pairs (left, right) in place of choosing any."),
]
RoundCount = Annotated[
    int | None, Option(help="How many times to choose pairs and ask, 5 by default.")
]
PerQuery = Annotated[
    int | None, Option(help="The pairs for each query in one round, 2 by default.")
]
Budget = Annotated[int | None, Option(help="The most pairs in all. A pair takes two calls.")]
Top = Annotated[
    int | None,
    Option(metavar="N", help="Ask about, and give the probability of, a place in the top N."),
]
Seed = Annotated[int, Option(help="Picks the reference pairs and the sides.")]
DryRun = Annotated[bool, Option("--dry-run", help="Count the calls and show one; make none.")]
MaxCalls = Annotated[int | None, Option(help="Make at most this many new calls, retries aside.")]
Concurrency = Annotated[int, Option(help="Calls at a time.")]
MaxTokens = Annotated[
    int,
    Option(help="The longest reply, reasoning included. Unless set, it grows as needed to 16,384."),
]
Temperature = Annotated[
    float | None, Option(help="The model's sampling temperature; 0 by default, where allowed.")
]
ReasoningEffort = Annotated[
    str | None, Option(metavar="WORD", help="For a model that reasons: low, high or the like.")
]
Timeout = Annotated[float, Option(help="Seconds to wait for the server, at each attempt.")]
Retries = Annotated[int, Option(help="Further attempts after a time-out, a 429 or a 5xx.")]


def run(
    context: Context,
    *,
    items: shared.Items = None,
    predictions: shared.Predictions = None,
    references: shared.References = None,
    model: Model,
    base_url: BaseUrl,
    property: Property,
    description: Description,
    comparisons: shared.OptionalComparisons = None,
    rankings: shared.Rankings = None,
    measurements: shared.Measurements = None,
    output: shared.Output = None,
    log: Log = Path("answers.jsonl"),
    save_comparisons: SaveComparisons = None,
    pairs: Pairs = None,
    rounds: RoundCount = None,
    per_query: PerQuery = None,
    budget: Budget = None,
    top: Top = None,
    lower_is_better: shared.LowerIsBetter = False,
    seed: Seed = 0,
    dry_run: DryRun = False,
    max_calls: MaxCalls = None,
    concurrency: Concurrency = 4,
    max_tokens: MaxTokens = 1024,
    temperature: Temperature = None,
    reasoning_effort: ReasoningEffort = None,
    timeout: Timeout = 60.0,
    retries: Retries = 4,
    level: shared.Level = 0.9,
    score: shared.Score = None,
    features: shared.Features = None,
    smiles: shared.Smiles = None,
    text: shared.Text = None,
    text_model: shared.TextModel = None,
    group: shared.Group = None,
    bounds: shared.Bounds = None,
    std: shared.Std = None,
    column: shared.Column = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
    decimal: shared.Decimal = None,
) -> None:
    """Choose pairs, ask a language model, and refine, over several rounds.

    The key, if the server needs one, is read from the environment variable OPENAI_API_KEY. After an
    interruption, run the same command again: it goes on from the log.
    """
    from rankrefine_jax._cli.files import paths_among, read_inputs, write_output
    from rankrefine_jax._cli.results import result_table, write_result
    from rankrefine_jax._judges.job import check_description, run_job
    from rankrefine_jax._judges.judge import JudgeError
    from rankrefine_jax._judges.language_model import LanguageModel
    from rankrefine_jax._judges.replies import prompt
    from rankrefine_jax._judges.rounds import Rounds, with_comparisons, with_ids
    from rankrefine_jax._workflows.gathering import study_of

    judge = LanguageModel(
        model,
        base_url=base_url,
        property=property,
        retries=retries,
        temperature=temperature,
        reasoning_effort=reasoning_effort,
        **_given(context, max_tokens=max_tokens, timeout=timeout),
    )
    options = Options(
        level=level,
        top=top,
        lower_is_better=lower_is_better,
        std=std,
        score=score or None,
        features=features or None,
        smiles=smiles,
        text=text,
        text_model=text_model,
        groups=group or None,
        bounds=shared.bounds_of(bounds),
    )
    if pairs and (rounds, per_query, budget) != (None, None, None):
        raise InputError("With --pairs, none are chosen: omit --rounds, --per-query and --budget.")
    plan = Rounds(
        rounds=5 if rounds is None else rounds,
        per_query=2 if per_query is None else per_query,
        budget=budget,
        seed=seed,
        options=options,
    )
    sources = paths_among(
        items, predictions, references, comparisons, rankings, measurements, pairs
    )
    _check_destinations(sources, log, [path for path in (output, save_comparisons) if path])

    read = partial(
        read_inputs,
        predictions,
        references,
        items=items,
        rankings=rankings,
        measurements=measurements,
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
    )
    inputs, listed = read(comparisons, column=column), None
    if pairs:
        # A list of pairs is read as comparisons, whose outcome is neither needed nor looked at.
        listed = read([pairs], column=[*(column or ()), "outcome=left"]).comparisons[0]
    check_description(inputs, description)
    study_of(inputs, options)  # A fault in the tables must show before any call is paid for.
    descriptions = inputs.texts(description).tolist()

    with progress_bar("Asking") as report:
        try:
            answers = run_job(
                judge,
                inputs,
                listed or plan,
                descriptions=descriptions,
                log=log,
                name=None,
                concurrency=concurrency,
                max_calls=max_calls,
                dry_run=dry_run,
                progress=report,
            )
        except JudgeError as error:
            raise InputError(str(error)) from None
    if dry_run:
        say(f"A call looks like this:\n\n{prompt(property, descriptions[0], descriptions[-1])}\n")
        say(
            f"Dry run: {'' if pairs or plan.rounds == 1 else 'about '}"
            f"{counted(answers.pending, 'call')} to make"
            + (f", at most {max_calls:,} of them in this run" if max_calls is not None else "")
            + f"; {counted(answers.reused, 'answer')} in {log}."
        )
        return

    if save_comparisons:
        write_output(with_ids(inputs, answers.comparisons), save_comparisons)
    with progress_bar("Refining"):
        answered = with_comparisons(inputs, answers.comparisons.drop_nulls("outcome"))
        study = study_of(answered, options)
        table, _ = result_table(answered, study, options)
    write_result(table, inputs, output, study)


def _given(context: Context, **options: Any) -> dict[str, Any]:
    """Those of these options that the user typed."""
    sources = {name: context.get_parameter_source(name) for name in options}
    return {name: options[name] for name, s in sources.items() if s and s.name != "DEFAULT"}


def _check_destinations(sources: list[Path], log: Path, tables: list[Path]) -> None:
    from rankrefine_jax._data.files.atomic import check_destination
    from rankrefine_jax._data.files.writing import check_output

    check_destination(log, sources)
    for path in tables:
        check_output(path, sources)
    for first, second in combinations([log, *tables], 2):
        if first.resolve() == second.resolve():
            raise InputError(f"{second} is named for two outputs. Give each a file of its own.")

import numpy as np
import polars as pl
import pytest

import rankrefine_jax as rr
from rankrefine_jax import DataWarning, InputError


def larger(a, b):
    return float(a.split()[-1]) > float(b.split()[-1])


def unordered(comparisons):
    return [frozenset(pair) for pair in comparisons.select("left", "right").rows()]


def fickle_suggest(inputs, options, *, per_query, budget, seed):
    """Ten new pairs, which change with every answer: quicker than a fit, and harder to replay."""
    table, study, ids = inputs.comparisons[0], inputs.study, inputs.ids.to_list()
    asked = {frozenset(pair) for pair in zip(table.text("left"), table.text("right"), strict=True)}
    free = [
        (query, reference)
        for query in range(study.n_queries)
        for reference in range(study.n_queries, len(ids))
        if {ids[query], ids[reference]} not in asked
    ]
    rng = np.random.default_rng([seed, len(study.comparisons)])
    return rng.permutation(free)[: min(budget or 10, 10)].T


@pytest.fixture
def ask(predictions, references, monkeypatch):
    monkeypatch.setattr("rankrefine_jax._judges.rounds.suggest", fickle_suggest)

    def ask(judge=larger, comparisons=None, **options):
        options = {"description": "text", "rounds": 3, "per_query": 1} | options
        return rr.judges.ask_in_rounds(judge, predictions, references, comparisons, **options)

    return ask


@pytest.fixture
def model(server):
    return rr.judges.LanguageModel("m", base_url=server.url, property="size", retries=0)


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_the_rounds_close_in_on_each_query(predictions, references):
    answers = rr.judges.ask_in_rounds(larger, predictions, references, description="text", rounds=3)
    pairs = unordered(answers.comparisons)
    assert answers.calls == 2 * len(pairs) == 2 * len(set(pairs))
    result = rr.refine_table(predictions, references, answers.comparisons)
    assert result["refined"].to_list() == pytest.approx([2.5, 9.5, 5.5], abs=1)
    assert result["n_comparisons"].max() <= 6


def test_the_budget_is_for_all_the_rounds(ask):
    assert ask(budget=7).comparisons.height == 7
    assert ask(budget=2).comparisons.height == 2


def test_a_run_in_parts_asks_what_one_run_would(ask, log):
    whole = ask()
    calls = 0
    for limit in [10, whole.calls - 14]:
        with pytest.warns(DataWarning, match="max-calls"):
            calls += ask(log=log, name="larger", max_calls=limit).calls
    last = ask(log=log, name="larger")
    assert (calls, last.calls) == (whole.calls - 4, 4)
    assert last.comparisons.equals(whole.comparisons)


def test_mending_failed_calls_does_not_change_the_later_rounds(ask, server, model, log):
    server.behave = lambda request: (500, "no") if request["shown"][0] == "size 9.5" else None
    with pytest.warns(DataWarning, match="failed"):
        first = ask(model, log=log)
    server.behave = lambda request: None
    second = ask(model, log=log)
    assert (second.calls, second.unreadable) == (first.unreadable["failed"], {})
    assert unordered(second.comparisons) == unordered(first.comparisons)
    assert ask(model, log=log).calls == 0


def test_other_options_lose_no_saved_answer(ask, log):
    first = ask(log=log, name="mine")
    second = ask(log=log, name="mine", seed=7, rounds=1, budget=3)
    assert set(unordered(second.comparisons)) >= set(unordered(first.comparisons))


def test_a_result_fed_back_is_not_counted_twice(ask, log):
    first = ask(log=log, name="mine", rounds=1)
    pairs = unordered(ask(larger, first.comparisons, log=log, name="mine", rounds=1).comparisons)
    assert len(pairs) == len(set(pairs)) > first.comparisons.height


def test_earlier_comparisons_are_kept_and_not_asked_again(ask):
    earlier = pl.DataFrame(
        {"left": ["r6", "q1", "r2"], "right": ["q0", "r6", "r1"], "outcome": ["70%", ">", "tie"]}
    )
    comparisons = ask(larger, earlier).comparisons
    assert comparisons.filter(judge="").drop("judge").rows() == [
        ("r6", "q0", 0.7),
        ("q1", "r6", 1.0),
        ("r2", "r1", 0.5),
    ]
    assert not set(unordered(earlier)) & set(unordered(comparisons.filter(judge="larger")))


def test_a_dry_run_counts_one_round_exactly_and_estimates_several(ask):
    assert ask(rounds=1, dry_run=True).pending == ask(rounds=1).calls
    assert ask(dry_run=True).pending == 2 * (10 + 3 + 3)  # later, one for each query and round
    assert ask(budget=7, dry_run=True).pending == 14


@pytest.mark.parametrize("name", ["rounds", "per_query", "budget", "top"])
def test_a_count_below_one_is_refused(ask, name):
    with pytest.raises(InputError, match=f"{name}= in Python"):
        ask(**{name: 0})

"""Reading a completion: its choice, and the probability of that choice."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankrefine_jax._judges.choice import Question
from rankrefine_jax._judges.faults import find_fault
from rankrefine_jax._judges.replies import read_completion

QUESTION = Question("solubility", "CCO", "CCCO")

# X is the chosen letter, Y the other, and ITEM the chosen item's description.
CLEAR = [
    *("X", " X.\n", "**X**", "(X)", "Item X", "Answer: **X**", "### X", "```\nX\n```"),
    "**X**\n\nItem X has a hydroxyl group, while Y is a longer chain. A chain is greasy.",
    "**X**\n\n- Item A: an alcohol.\n- Item B: a longer one.",
    "**X** - it is more polar than Y.",
    "**X** It is more polar.",
    "X\r\n\r\nExplanation: Y is greasy.",
    "X. ITEM",
    "X) ITEM",
    'Item X: "ITEM"',
    "X (ITEM)",
    "X. It is actually more polar than Y.",
    "X, because Y is greasy.",
    "Y is greasy.\nFinal answer: X",
    "**Final Answer:** X",
    "**Answer**:\n\n**X**",
    "Y is greasy. Therefore, the answer is X.",
    "The correct answer is (X) because it is polar.",
    "Answer: X\nExplanation: Y is greasy.",
    r"\boxed{X}",
    "Y is greasy.\n\nThe final answer is $\\boxed{\\text{X}}$.",
    "<answer>X</answer>",
    '```json\n{"reason": "polar", "answer": "X"}\n```',
    "Item X has the greater solubility.",
    "**Item X** (ITEM) has a higher solubility than Item Y.",
    "A. CCO is ethanol.\nB. CCCO is propanol.\n\nAnswer: X",
    "**Item A**\nEthanol.\n**Item B**\nPropanol.\n\n**X**",
    "<think>Y? No.</think>\nX",
    "[THINK]Answer: Y[/THINK]X",
    "<|channel>thought\nAnswer: Y? No.\n<channel|>X",
    "<|channel>thought\n<channel|>X<turn|>",
    "<|channel|>analysis<|message|>Y?<|end|><|channel|>final<|message|>X",
]
UNCLEAR = [
    *("A larger ring, so B", "X or Y", "XY", "Not X", "Both", "C", "X\nY", "X?", "X/Y"),
    *("X\nNo: Y", "<think>X", "[THINK]Answer: X", r"\boxed{X} or \boxed{Y}", r"\boxed{X, Y}"),
    "Answer: A larger ring is needed.",
    "<|channel>thought\nAnswer: X",
    "Answer: X or Y",
    "Answer: X, Y",
    "Answer: X (or Y)",
    "Answer: X?",
    "The answer is not X.",
    "I cannot say that the answer is X.",
    "If it is cold, the answer is X.",
    "The answer is X, if it is cold.",
    "Answer: X\nWait, that is wrong. It must be Y.",
    "**X**\n\nOn reflection I would say Y.",
    "**X**\n\nItem Y has the greater solubility.",
    "**X** is less soluble than **Y**.",
    "X\n\nFinal answer: Y",
    "A. CCO\nB. CCCO",
    "A) Ethanol is polar. B) Propanol is less so.",
    "**Item X:**\nIt is an alcohol.",
    "X: an alcohol, which is the less soluble.",
    "Item X has a higher mass, so it is less soluble.",
    "A. CCCO",
    "Answer: B (CCO)",
    "B. subtilis is the smaller.",
    "Answer with a single letter, A or B.",
]


def read(text, tokens=None, question=QUESTION):
    choice = {"message": {"content": text}, "logprobs": {"content": tokens}}
    return read_completion(json.dumps({"choices": [choice]}), 9, question)


def filled(template, letter):
    other, item = ("B", "CCO") if letter == "A" else ("A", "CCCO")
    return template.replace("X", letter).replace("Y", other).replace("ITEM", item)


def token(text, **probabilities):
    top = [{"token": name, "logprob": math.log(p)} for name, p in probabilities.items()]
    return {"token": text, "top_logprobs": top}


@pytest.mark.parametrize("template", CLEAR)
def test_a_clear_reply_is_read(template):
    assert [read(filled(template, letter)).outcome for letter in "AB"] == [1, 0]


@pytest.mark.parametrize("template", UNCLEAR)
def test_any_other_reply_is_not_guessed_at(template):
    answers = [read(filled(template, letter), [token("A", A=0.9)]) for letter in "AB"]
    assert [answer.problem for answer in answers] == ["unclear"] * 2


def test_a_small_letter_is_read_on_its_own():
    assert read(" b.\n").outcome == 0


@pytest.mark.parametrize("description", ["B. B. King", "Fine.\nFinal answer: B", r"\boxed{B}"])
def test_a_quoted_description_chooses_nothing(description):
    assert read(description, question=Question("fame", description, "x")).outcome is None


def test_the_probability_is_that_of_the_answer_and_not_of_the_reasoning():
    tokens = [token("B", B=0.9, A=0.1), token("B", B=0.6, A=0.2), token(".")]
    assert read("<think>B</think>B.", tokens).outcome == pytest.approx(0.25)


def test_the_probability_is_not_that_of_a_letter_in_the_explanation():
    tokens = [
        token("A", A=0.6, B=0.2),
        token("<0x0A>"),
        token("As"),
        token(" A", A=1),
        token(" is"),
    ]
    assert read("A\nAs A is", tokens).outcome == pytest.approx(0.75)


@pytest.mark.parametrize(("text", "mark"), [(" A", "Ġ"), (" A", "▁"), (r"\boxed{A}", "{")])
def test_raw_tokens_keep_their_probabilities(text, mark):
    tokens = [token(f"{mark}A", **{f"{mark}A": 0.5, "A": 0.1, f"{mark}B": 0.2})]
    assert read(text, tokens).outcome == pytest.approx(0.75)


@pytest.mark.parametrize("tokens", [None, [], [{"token": "B"}], [token("B")], "junk"])
def test_useless_logprobs_leave_the_text(tokens):
    assert read("B", tokens).outcome == 0


@given(reasoning=st.text() | st.sampled_from(CLEAR + UNCLEAR), template=st.sampled_from(CLEAR))
def test_no_reasoning_changes_the_choice(reasoning, template):
    assert read(f"<think>{filled(reasoning, 'A')}</think>{filled(template, 'B')}").outcome == 0


@given(st.sampled_from(CLEAR), st.sampled_from(CLEAR), st.sampled_from("AB"))
def test_a_choice_is_never_read_against_one_that_follows_it(first, second, letter):
    text = f"{filled(first, letter)}\n\nWait, no.\n\n{filled(second, 'AB'[letter == 'A'])}"
    assert read(text).outcome != (letter == "A")


KEYS = "choices message content error code finish_reason logprobs token top_logprobs logprob type"
JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text("AB*\n.<") | st.sampled_from(KEYS.split()),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=8,
)


@given(junk=JSON, status=st.sampled_from([200, 400, 429]))
def test_any_body_gives_a_probability_or_a_named_problem(junk, status):
    candidates = [{"token": name, "logprob": junk} for name in "AB"]
    choices = [junk, {"message": junk}, {"message": {"content": junk}, "finish_reason": junk}]
    for tokens in (junk, [{"token": "A", "top_logprobs": candidates}]):
        choices.append({"message": {"content": "A"}, "logprobs": {"content": tokens}})
    for body in map(json.dumps, [junk, *({"choices": [choice]} for choice in choices)]):
        if find_fault(status, body, {}) is None:
            answer = read_completion(body, 9, QUESTION)
            assert status == 200
            assert answer.problem if answer.outcome is None else 0 <= answer.outcome <= 1

"""Finding the choice in a model's words: what is clear is read, and nothing is guessed."""

import json
import re
from typing import NamedTuple


class Question(NamedTuple):
    property: str
    first: str  # descriptions
    second: str


_TAGS = "think|thinking|thought|reasoning"
_END_OF_REASONING = re.compile(
    rf"[<\[◁]/(?:{_TAGS})[>\]▷]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>|<channel\|>",
    re.I,
)
_START_OF_REASONING = re.compile(
    rf"[<\[◁](?:{_TAGS})[>\]▷]|<\|begin_of_thought\|>|<\|channel\|>analysis|<\|channel>", re.I
)

DECORATION = " \t\r\n*_`'\"()[].:!"
_BARE = re.compile(r"(?:(?:the )?answer(?: is)?[\s:*]+)?(?:item )?([AB])", re.I | re.ASCII)

# Quoted descriptions are blanked out with these, so that their words choose nothing.
_BLANKS = {"A": "\x01", "B": "\x02"}
# Possessive repeats keep the time linear in a reply that is mostly spaces or stars.
_OPEN, _CLOSE = r"""[ \t*_`'"(\[$#>]{0,12}+""", r"""[ \t\r*_`'")\]$]{0,12}+"""
_ITEM = r"(?i:item |option )"
_LETTER = rf"{_OPEN}{_ITEM}?{_OPEN}(?P<letter>[AB])(?![^\W_])"
_SENTENCE = rf"(?:^|(?<=[.!] )){_OPEN}(?i:(?:so|thus|therefore|hence),? )?{_OPEN}"
_ANSWER = rf"(?i:(?:final |correct )?(?:answer|choice){_CLOSE}(?:is)?){_CLOSE}:?{_CLOSE}\s*+"
_CLAUSE_END = rf"{_CLOSE}(?:$|[.,;:!(\x01\x02\u2013\u2014]|-\s|(?:because|since)\b)"

_STATEMENTS = [
    re.compile(pattern, re.M)
    for pattern in (
        rf"{_SENTENCE}(?i:the |my )?{_ANSWER}{_LETTER}{_CLAUSE_END}",
        rf"\\boxed\{{(?:\\(?:text|math)[a-z]*\{{)?{_LETTER}{_CLOSE}\}}",
        rf"(?i:<answer>|<\|begin_of_box\|>)\s*+{_LETTER}{_CLOSE}\.?\s*+<[/|]",
        rf"""[{{,]\s*+"(?i:answer|choice)":\s*+"{_ITEM}?(?P<letter>[AB])"\s*+[,}}]""",
    )
]
_OPENINGS = [
    re.compile(pattern)
    for pattern in (
        rf"{_LETTER}{_CLOSE}[.!]?{_CLOSE}(?:\n|\Z)",
        rf"{_LETTER}{_CLOSE}[.:-]?{_CLOSE}{_OPEN}[\x01\x02]++{_CLOSE}\.?{_CLOSE}(?:\n|\Z)",
        rf"{_LETTER}{_CLOSE},? ?(?:because|since)\b",
        # A small letter after "B." is more likely the name of a species.
        rf"{_OPEN}(?P<letter>[AB])[*)]*+(?:\.\**+|(?<=\))) {_OPEN}[^a-z\s]",
        r"\*\*(?P<letter>[AB])(?:\*\* ?[.:(\u2013\u2014-]|\.\*\*|\*\* ++[A-Z][a-z])",
    )
]
_CLOSING = re.compile(rf"\n{_LETTER}{_CLOSE}[.!]?{_CLOSE}(?:\n```)?\Z")
_LABEL = re.compile(rf"(?:^|(?<=[.;,] ))(?:- )?{_LETTER}(?:\)|{_CLOSE}(?:[.:(-]|$))", re.M)
_ALONE = re.compile(rf"^{_LETTER}{_CLOSE}\.?{_CLOSE}$", re.M)
_SECOND_THOUGHTS = (
    r"(?i:\b(?:wait|hm+|actually|correction|sorry|i meant?|second thought|otherwise)\b"
    r"|\binstead\b(?! of)|\bno[:,])"
)


def after_reasoning(reply: str) -> str:
    return _END_OF_REASONING.split(reply)[-1].strip().removesuffix("<turn|>").strip()


def find_choice(verdict: str, question: Question) -> int | None:
    """The position of the letter that a reply chooses, if all that it says points one way."""
    if bare := _BARE.fullmatch(verdict.strip(DECORATION)):
        return len(verdict) - len(verdict.lstrip(DECORATION)) + bare.start(1)
    if _START_OF_REASONING.search(verdict):
        return None
    text = _without_descriptions(verdict, question)
    found = _statements(text, question.property)
    if len({text[position] for position in found}) != 1:
        return None
    first = min(found)
    return None if _is_taken_back(text, first) else first


def _without_descriptions(text: str, question: Question) -> str:
    blanks = {
        form: _BLANKS[letter]
        for letter, description in zip("AB", question[1:], strict=True)
        for form in (description, json.dumps(description, ensure_ascii=False)[1:-1])
        if len(form) > 1 and form in text
    }
    for form in sorted(blanks, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", blanks[form] * len(form), text)
    return text


def _statements(text: str, property: str) -> list[int]:
    """The positions of the letters that are given as the answer."""
    in_words = re.compile(
        rf"{_SENTENCE}{_LETTER}{_CLOSE}(?:\([^()\n]*+\){_CLOSE})?"
        rf"has (?:the |a )?(?:greater|higher) (?i:{re.escape(property)}){_CLOSE}"
        r"(?:$|[.,]|(?:than|because)\b)",
        re.M,
    )
    matches = [match for pattern in (*_STATEMENTS, in_words) for match in pattern.finditer(text)]
    closing = _CLOSING.search(text)
    body = text[: closing.start()] if closing else text
    # A reply that goes through both items starts with a heading, and not with its choice.
    headings = _ALONE if len(text.partition("\n")[0].strip(DECORATION)) == 1 else _LABEL
    if len({heading["letter"] for heading in headings.finditer(body)}) < 2:
        matches += filter(None, (pattern.match(text) for pattern in _OPENINGS))
    return [match.start("letter") for match in filter(None, [*matches, closing])]


def _is_taken_back(text: str, position: int) -> bool:
    """Whether what follows a choice speaks for the other item, or hedges."""
    other, rest = "B" if text[position] == "A" else "A", text[position + 1 :]
    named = rf"{_OPEN}{_ITEM}?{_OPEN}{other}(?![^\W_])"
    afterthought = re.search(_SECOND_THOUGHTS, rest)
    if afterthought and re.search(
        rf"(?<!than )(?<!than [Ii]tem )\b{other}\b", rest[afterthought.end() :]
    ):
        return True
    against = (
        rf"\A{_CLOSE}[.:-]?{_CLOSE}{_OPEN}{_BLANKS[other]}++{_CLOSE}\.?{_CLOSE}$",
        rf"\A{_CLOSE}[,;(]{named}{_CLAUSE_END}",
        rf"\A{_CLOSE}[,(]? ?(?:if|unless|maybe|perhaps)\b",
        rf"\bor\b{named}",
        rf"(?i:\b(?:answer|choice|choose|pick|say)\b)(?: is| \w+ be)?{_CLOSE}:?{named}",
        rf"\b{other}{_CLOSE}(?:has the greater|is (?:the )?(?:greater|correct|answer))\b",
    )
    return any(re.search(pattern, rest, re.M) for pattern in against)

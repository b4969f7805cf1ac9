"""Parses a problem's sentences and its question. It needs no list of names."""

import re
from typing import NamedTuple

from igsm.checking.text import MAX_DIGITS, excerpt, tidy
from igsm.errors import UserError

# A name may hold a full stop, a comma or "and", so the cuts are made at longer phrases.
_OPENING = "The number of each "
_RIGHT_SIDE = re.compile(
    rf"(?P<alone>[0-9]{{1,{MAX_DIGITS}}})\."
    rf"|(?:(?P<number>[0-9]{{1,{MAX_DIGITS}}}) (?:more than|(?P<times>times)(?: as much as)?) )?"
    r"(?:the (?P<join>sum|difference) of )?each (?P<inputs>.+)\."
)
_PLAN_QUESTION = re.compile(r"What does (.+) need\?")
_BETWEEN_INPUTS = re.compile(r", and each |, each | and each ")


class Statement(NamedTuple):
    """One sentence of a problem."""

    name: str
    inputs: tuple[str, ...]
    number: int | None
    times: bool  # the number multiplies the inputs; otherwise it is added
    difference: bool


def split_question(text: str) -> tuple[str, str]:
    """The sentences of a problem, and the question that stands among them, or else nothing."""
    text = tidy(text)
    for opening, closing in (("How many ", " have?"), ("What does ", " need?")):
        before, end, after = text.partition(closing)
        sentences, start, asked = before.rpartition(opening)
        if start and end:
            return f"{sentences.rstrip()} {after.lstrip()}".strip(), start + asked + end
    return text, ""


def asks_for_plan(question: str) -> bool:
    """Such a question's problem has no numbers, and its solution only names parameters."""
    return bool(_PLAN_QUESTION.fullmatch(tidy(question)))


def read_statements(problem: str, question: str) -> list[Statement]:
    if asks_for_plan(question):
        return [_read_needs(each) for each in tidy(problem).removesuffix(".").split(". ")]
    before, *sentences = tidy(problem).split(_OPENING)
    if before or not sentences:
        raise UserError(f"a problem starts with {_OPENING.strip()!r}, not {excerpt(before)}")
    return [_read_statement(sentence.rstrip()) for sentence in sentences]


def _read_needs(sentence: str) -> Statement:
    name, _, listed = sentence.partition(" needs ")
    if not listed:
        raise UserError(
            f"cannot read the problem's sentence {excerpt(sentence)}; for a question that asks "
            "for a plan, write \"A's B needs C's D, E's F.\" or \"A's B needs nothing.\""
        )
    return Statement(
        name, () if listed == "nothing" else tuple(listed.split(", ")), None, False, False
    )


def _read_statement(sentence: str) -> Statement:
    name, _, right_side = sentence.partition(" equals ")
    if match := _RIGHT_SIDE.fullmatch(right_side):
        alone, number, times, join, listed = match.groups()
        if alone:
            return Statement(name, (), int(alone), False, False)
        inputs = tuple(_BETWEEN_INPUTS.split(listed))
        count = len(inputs)
        if count >= 2 if join == "sum" else count == (2 if join else 1):
            constant = int(number) if number else None
            return Statement(name, inputs, constant, bool(times), join == "difference")
    raise UserError(
        f"cannot read the problem's sentence {excerpt(_OPENING + sentence)}; write it like "
        f"\"{_OPENING}A's B equals 7 more than the sum of each C's D and each E's F.\""
    )


def read_question(question: str) -> str:
    """The name of the parameter that is asked for."""
    if asked := _PLAN_QUESTION.fullmatch(tidy(question)):
        return asked[1]
    return "'s ".join(owner_and_owned(question))


def owner_and_owned(question: str) -> tuple[str, str]:
    owned, _, owner = tidy(question).partition(" does ")
    if not (owned.startswith("How many ") and owner.endswith(" have?")):
        raise UserError(
            f"cannot read the question {excerpt(question)}; write 'How many B does A have?'"
        )
    return owner.removeprefix("each ").removesuffix(" have?"), owned.removeprefix("How many ")

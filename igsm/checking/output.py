"""Cuts a model's output into its sentences and the answer that it states."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from igsm.checking.text import tidy

# Every repeat is bounded, or the pattern is tried on a bounded stretch, so time stays linear.
_ANSWER = re.compile(r"(?:[Aa]nswer|ANSWER)[*_]{0,3}(?: is\b|:)")
_LEAD_IN = re.compile(
    r"[*_# ]{0,10}(?:(?:so|thus|therefore|hence),? )?[*_]{0,3}(?:the )?(?:final )?[*_]{0,3}\Z",
    re.IGNORECASE,
)
_BARE_ANSWER = re.compile(r"(?<=\. )(?:\*\*-?[0-9]+\.?\*\*|\$*\\boxed\{-?[0-9]+\}\$*)\.?\Z")
_MARKUP = re.compile(r"\\boxed|\\[][()]|[{}]")
_REACH = 48


class Output(NamedTuple):
    sentences: list[str]  # without their full stops
    unfinished: bool  # the text ends inside the last of them
    closing: str  # from the start of the answer line, if there is one
    answers: list[str]  # each that `closing` states, without its markup


def read_output(output: str, parameters: Iterable[str]) -> Output:
    text = tidy(output)
    solution, answers = _take_answers(text)
    closing = text[len(solution) :].lstrip()
    if not solution:
        return Output([], False, closing, answers)

    dotted_heads = [f"Define {name} as " for name in parameters if "." in name]
    sentences = _split_sentences(solution.removesuffix("."), dotted_heads)
    stop_is_in_name = any(head.startswith(f"{sentences[-1]}.") for head in dotted_heads)
    unfinished = not closing and (stop_is_in_name or not solution.endswith("."))
    return Output(sentences, unfinished, closing, answers)


def _take_answers(text: str) -> tuple[str, list[str]]:
    *earlier, last = _ANSWER.split(text)
    if earlier:
        solution, *stated = *map(_without_lead_in, earlier), last
    elif bare := _BARE_ANSWER.search(text, max(0, len(text) - _REACH)):
        solution, stated = text[: bare.start() - 1], [bare.group()]
    else:
        return text, []
    return solution, [_MARKUP.sub("", answer).strip(" *_$:.") for answer in stated]


def _without_lead_in(text: str) -> str:
    """Drops the like of "**Therefore, the final " from what stands before "answer is"."""
    if text.endswith(". "):
        return text[:-1]
    return text[:-_REACH] + _LEAD_IN.sub("", text[-_REACH:], count=1)


def _split_sentences(text: str, dotted_heads: list[str]) -> list[str]:
    """Splits at full stops, except one within a name, as in "Define St. Louis Zoo's"."""
    if not dotted_heads:
        return text.split(". ")
    sentences: list[str] = []
    start = 0
    while True:
        # Compared this way round, a head matches even where the text ends inside it.
        heads = (head for head in dotted_heads if head.startswith(text[start : start + len(head)]))
        skip = len(next(heads, ""))
        end = text.find(". ", start + skip)
        if end < 0:
            return [*sentences, text[start:]]
        sentences.append(text[start:end])
        start = end + 2

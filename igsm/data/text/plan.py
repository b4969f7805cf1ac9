"""Converts between readable text and the `plan` tokens, which keep only the dependencies.

    text      A's X needs nothing. B's Y needs A's X, C's Z. What does B's Y need? A's X. ...
    tokens    subject A's X, subject B's Y, operand A's X, operand C's Z, question B's Y, step ...

Each parameter has a token for each use, so nothing else is needed between them. A retry is a step,
and then "BACK.".
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from igsm.language.phrases import Phrase

# As many as there are uses, so that they take the ids of one parameter.
PLAN_MARKERS = (Phrase.END, Phrase.PROBE_START, Phrase.PROBE_MID, Phrase.PROBE_END)
_FORMS = ("{} needs", "{},", " What does{} need?", "{}.")
_SENTENCE = re.compile(r"<[a-z]+>|[^.?<]+[.?]?|.")
_STATEMENT = re.compile(r"(.+? needs)( .+)\.")


def tokens_of_parameter(parameter: str) -> list[str]:
    return [form.format(parameter) if parameter else "" for form in _FORMS]


def as_text(tokens: Iterable[str]) -> str:
    """Closes each statement."""
    parts = []
    for token, following in itertools.pairwise([*tokens, ""]):
        if token.endswith((",", " needs")) and not following.endswith(","):
            token = f"{token[:-1]}." if token.endswith(",") else f"{token} nothing."
        parts.append(token)
    return "".join(parts)


def as_tokens(text: str) -> Iterator[str]:
    """Any white space is one space, and the first sentence needs none before it."""
    for words in filter(None, map(str.split, _SENTENCE.findall(text))):
        sentence = " " * (words[0] not in PLAN_MARKERS) + " ".join(words)
        if stated := _STATEMENT.fullmatch(sentence):
            yield stated[1]
            yield from (f"{each}," for each in stated[2].split(",") if stated[2] != " nothing")
        else:
            yield sentence

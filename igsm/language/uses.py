"""A parameter's uses, for the tokens that have one for each: `plan` and `uses`."""

import enum

from igsm.language.phrases import Phrase


class Use(enum.IntEnum):
    """A token's id is four times its parameter's number, plus its use."""

    SUBJECT = 0
    OPERAND = 1
    QUESTION = 2
    STEP = 3


# How a token of `uses` ends. No name can hold these.
MARKS = ("<subject>", "", "<question>", "<step>")
_AFTER: dict[str, Use] = {
    Phrase.STATE: Use.SUBJECT,
    Phrase.HOW_MANY: Use.QUESTION,
    Phrase.DEFINE: Use.STEP,
}


def is_parameter(token: str) -> bool:
    return f"{Phrase.POSSESSIVE} " in token


def with_use(token: str, previous: str) -> str:
    """A parameter gets the mark of its use, which the phrase before it decides."""
    if not is_parameter(token):
        return token
    return without_use(token) + MARKS[_AFTER.get(previous, Use.OPERAND)]


def without_use(token: str) -> str:
    return token.partition("<")[0] if is_parameter(token) else token

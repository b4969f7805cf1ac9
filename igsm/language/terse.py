"""Restores the words that the `terse` tokens leave out because the grammar implies them."""

import re
from collections.abc import Iterable, Iterator

from igsm.language.phrases import MARKERS, Phrase

IMPLIED = (Phrase.STATE, Phrase.EQUALS, Phrase.DEFINE, Phrase.AS, Phrase.IS)
_OPERAND = re.compile(r" ([a-zA-Z]|\d+)")
_OPENERS = (Phrase.PROBLEM, Phrase.FULL_STOP, Phrase.HAVE)


def with_implied_words(tokens: Iterable[str]) -> Iterator[str]:
    """Tokens that no marker precedes are taken for a solution, as a model's output is."""
    section, previous = Phrase.SOLUTION.value, ""
    for token in tokens:
        section = token if token in MARKERS else section
        is_parameter = Phrase.POSSESSIVE in token
        if is_parameter and section == Phrase.PROBLEM and previous in _OPENERS:
            yield f"{Phrase.STATE}{token}{Phrase.EQUALS}"
        elif is_parameter and section == Phrase.SOLUTION:
            yield f"{Phrase.DEFINE}{token}{Phrase.AS}"
        elif _OPERAND.fullmatch(token) and _OPERAND.fullmatch(previous):
            yield f"{Phrase.IS}{token}"
        else:
            yield token
        previous = token

"""Converts between `terse` tokens and `direct` ones, which have no letters for parameters.

    terse     P a ; so a 3 .   Q b ; c a + a 3 + 3 1 ; so b 2 * c 2 * 1 2 .
    direct    P 3 .            Q ; a P + P 3 + 3 1 ; so 2 * a 2 * 1 2 .

A step's intermediate results keep letters, from `a` in each step. Other tokens pass unchanged.
"""

import itertools
from collections.abc import Iterable, Iterator

from igsm.language.phrases import LETTERS, MARKERS, Phrase
from igsm.language.uses import without_use


def with_letters(tokens: Iterable[str]) -> Iterator[str]:
    """Tokens that no marker precedes are taken for a solution, as a model's output is."""
    section, previous = Phrase.SOLUTION.value, ""
    fresh, letters = itertools.cycle(LETTERS), dict[str, str]()
    subject = letter = ""  # the parameter that this sentence defines, and its letter
    for token in tokens:
        if token in MARKERS:
            section, subject, letter = token, "", ""
            if token == Phrase.SOLUTION:
                fresh, letters = itertools.cycle(LETTERS), {}
        is_parameter = Phrase.POSSESSIVE in token
        if subject and not letter and token != Phrase.BACK:
            yield (letter := next(fresh))
            if token not in (Phrase.THEN, Phrase.SO):
                yield from (Phrase.SO, letter)

        if section != Phrase.SOLUTION:
            yield token
        elif token in (Phrase.FULL_STOP, Phrase.BACK):
            letters |= {subject: letter} if letter else {}
            subject = letter = ""
            yield token
        elif not subject:
            subject = token if is_parameter else ""
            yield token
        elif token == Phrase.SO:
            yield from (token, letter)
        elif token in LETTERS and previous == Phrase.THEN:
            letters[token] = next(fresh)
            yield letters[token]
        elif is_parameter or token in LETTERS:
            # What has not been defined gets a letter that nothing binds.
            yield letters.get(token) or next(fresh)
        else:
            yield token
        previous = token


def without_letters(tokens: Iterable[str]) -> Iterator[str]:
    meanings, intermediates = dict[str, str](), 0
    for previous, token in itertools.pairwise(["", *tokens]):
        if token not in LETTERS:
            if token != Phrase.SO or intermediates:
                yield token
        elif Phrase.POSSESSIVE in previous:
            meanings[token], intermediates = without_use(previous), 0
        elif previous == Phrase.THEN:
            meanings[token] = LETTERS[intermediates % len(LETTERS)]
            intermediates += 1
            yield meanings[token]
        elif previous != Phrase.SO:
            yield meanings.get(token, token)

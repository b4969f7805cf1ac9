"""The three tasks. Each has two rules, and makes pairs of prompts for causal mediation."""

import dataclasses
import string
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from igsm.errors import UserError
from igsm.studies.symbolic.text import Lexicon, Prompt

# Model-written sets for verbal analogies: a word, its synonym, its opposite, and that one's.
_SETS = """
big large small little, hot warm cold chilly, fast quick slow sluggish, happy glad sad unhappy,
good fine bad awful, rich wealthy poor needy, strong powerful weak feeble, easy simple hard tough,
start begin stop halt, clean tidy dirty filthy, wet damp dry arid, loud noisy quiet silent,
new fresh old ancient, true correct false untrue, love adore hate despise, buy purchase sell trade,
win triumph lose fail, rise climb fall drop, brave bold afraid scared, smart clever stupid dumb,
beautiful pretty ugly hideous, light bright dark dim, wide broad narrow slim, high tall low short,
safe secure dangerous risky, full filled empty vacant, friend ally enemy foe,
near close far distant, accept approve reject refuse, build construct destroy demolish,
increase grow decrease shrink, kind nice cruel mean, calm relaxed nervous anxious,
sick ill healthy well, rough coarse smooth sleek, soft tender firm stiff, give donate take grab,
allow permit forbid ban, show reveal hide conceal, attack assault defend protect,
push shove pull drag, top peak bottom base, same identical different unlike,
common usual rare scarce, polite courteous rude impolite
"""

WORD_SETS = [tuple(each.split()) for each in _SETS.split(",")]


class PromptPair(NamedTuple):
    """`swayed` is the receiver with the answer that it would give if the patch took hold."""

    donor: Prompt | None
    receiver: Prompt | None
    swayed: Prompt | None


class PromptTask(Hashable, Protocol):
    @property
    def rules(self) -> tuple[str, str]: ...

    def pair(self, rng: Generator, rule: int, abstract: bool) -> PromptPair:
        """The donor follows `rule`. An abstract pair has the same answers by the other rule, and
        a token pair differs only in its query."""


def _answering(prompt: Prompt | None, other: Prompt | None) -> Prompt | None:
    return prompt and other and prompt._replace(answer=other.answer)


@dataclasses.dataclass(frozen=True)
class Identity:
    lexicon: Lexicon
    shots: int
    rules = ("ABA", "ABB")

    def items(self, rng: Generator, columns: int = 2) -> np.ndarray:
        """Distinct tokens of the pool: a row for each example, and one for the query."""
        count, pool = (self.shots + 1) * columns, self.lexicon.pool
        if count > len(pool):
            raise UserError(f"{self.shots} shots need {count} tokens of letters, not {len(pool)}")
        return rng.choice(len(pool), count, replace=False).reshape(-1, columns)

    def prompt(self, items: np.ndarray, rule: int) -> Prompt | None:
        """A third column, if there is one, replaces the examples' answers."""
        rows = [[self.lexicon.pool[item] for item in row] for row in items]
        third = rule if items.shape[1] == 2 else 2
        parts = [part for row in rows for part in (row[0], "^", row[1], "^", row[third], "\n")]
        marked = range(4, 6 * self.shots, 6)
        return self.lexicon.prompt(parts[:-2], marked, rows[-1][rule], one_token_each=True)

    def four(self, items: np.ndarray) -> list[Prompt | None]:
        """An abstract pair, ABA first, and both again with the query swapped."""
        swapped = np.r_[items[:-1], items[-1:, ::-1]]
        return [
            self.prompt(each[:, :: -1 if rule else 1], rule)
            for each in (items, swapped)
            for rule in (0, 1)
        ]

    def pair(self, rng: Generator, rule: int, abstract: bool) -> PromptPair:
        prompts = self.four(self.items(rng))
        donor, other_query = prompts[rule], prompts[2 + rule]
        if abstract:
            return PromptPair(donor, prompts[1 - rule], _answering(prompts[1 - rule], other_query))
        return PromptPair(donor, other_query, _answering(other_query, donor))


@dataclasses.dataclass(frozen=True)
class LetterStrings:
    """`[i j k] [i j l]` or `[j k l] [i k l]`: both are about the four letters from i on."""

    lexicon: Lexicon
    rules = ("successor", "predecessor")

    def _prompt(self, firsts: Sequence[int], rule: int) -> Prompt | None:
        parts = []
        for first in firsts:
            i, j, k, m = list(string.ascii_lowercase[first : first + 4])
            source, target = (f"{j} {k} {m}", f"{i} {k}") if rule else (f"{i} {j} {k}", f"{i} {j}")
            parts += [f"[{source}] [", target, f" {m}", "]\n"]
        marked = range(2, len(parts) - 4, 4)
        return self.lexicon.prompt(parts[:-3], marked, parts[-3] + parts[-2], ending="]")

    def pair(self, rng: Generator, rule: int, abstract: bool) -> PromptPair:
        *examples, query, other = rng.choice(np.arange(1, 22), 4, replace=False).tolist()
        donor = self._prompt([*examples, query], rule)
        if abstract:
            # The receiver's query under the donor's rule is about the neighbouring four.
            receiver = self._prompt([*examples, query], 1 - rule)
            by_donors_rule = self._prompt([*examples, query + (-1 if rule else 1)], rule)
            return PromptPair(donor, receiver, _answering(receiver, by_donors_rule))
        receiver = self._prompt([*examples, other], rule)
        return PromptPair(donor, receiver, _answering(receiver, donor))


@dataclasses.dataclass(frozen=True)
class Words:
    """`warm : hot` or `cold : hot`."""

    lexicon: Lexicon
    rules = ("synonym", "antonym")

    def _prompt(self, sets: Sequence[Sequence[str]], rule: int, answer: int = 0) -> Prompt | None:
        parts = [part for each in sets for part in (f" {each[1 + rule]} :", f" {each[0]}", "\n")]
        made = self.lexicon.prompt(parts[:-2], range(1, len(parts) - 3, 3), f" {sets[-1][answer]}")
        return made if made and len(made.answer) == 1 else None

    def pair(self, rng: Generator, rule: int, abstract: bool) -> PromptPair:
        chosen = [WORD_SETS[index] for index in rng.choice(len(WORD_SETS), 4, replace=False)]
        *examples, query, other = [
            each if rng.random() < 0.5 else each[2:] + each[:2] for each in chosen
        ]
        donor = self._prompt([*examples, query], rule)
        if abstract:
            receiver = self._prompt([*examples, query], 1 - rule)
            return PromptPair(donor, receiver, self._prompt([*examples, query], 1 - rule, 3 - rule))
        receiver = self._prompt([*examples, other], rule)
        return PromptPair(donor, receiver, _answering(receiver, donor))

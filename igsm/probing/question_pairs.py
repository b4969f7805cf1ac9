"""Pairs of prompts that differ only in the question, and so in the right first step."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.data.graphs.labels import Facts
from igsm.data.records import Record, slot_names
from igsm.data.text.wording import as_question
from igsm.evaluation.model_words import ModelWords, model_words
from igsm.evaluation.user_problem import prompt_text
from igsm.probing.prompt_pairs import Offer, PromptPair, find_pairs


class _Option(NamedTuple):
    step: int
    other_question: int
    other_step: int
    first_steps: tuple[np.ndarray, np.ndarray]  # all that are right, for either question


def _options(facts: Facts, rng: np.random.Generator) -> Iterator[_Option]:
    """Each step can come first, and only its own question needs it."""
    first_steps = facts.in_graph & ~facts.inputs.any(1)
    needs = facts.depends | np.eye(len(first_steps), dtype=bool)
    # No longer than the problem's own, so that it is a question that the model may have met.
    askable = facts.in_graph & (needs.sum(1) <= facts.needed.sum())
    other_firsts = needs & first_steps & ~facts.needed
    for step in rng.permutation(np.flatnonzero(first_steps & facts.needed)):
        for other in rng.permutation(
            np.flatnonzero(askable & ~needs[:, step] & other_firsts.any(1))
        ):
            firsts, others = (np.flatnonzero(first_steps & x) for x in (facts.needed, needs[other]))
            yield _Option(
                step, other, rng.choice(np.flatnonzero(other_firsts[other])), (firsts, others)
            )


def _spell(
    problems: ProblemSet, words: ModelWords, record: Record, option: _Option, distance: int
) -> PromptPair | None:
    """None if the questions differ in length, or a contrasted token can be right for both."""
    world, names = problems.world, slot_names(record["layers"])
    questions = (record["question"], as_question(world, names[option.other_question]))
    if len({len(words.encode(f" {question}")) for question in questions}) > 1:
        return None

    def opening(step: int) -> list[int]:
        return words.encode(world.kind.step_opening.format(names[step]))

    donors, receivers = opening(option.step), opening(option.other_step)
    shared = next(at for at, token in enumerate(donors) if token != receivers[at])
    for wrong, steps in zip((receivers, donors), option.first_steps, strict=True):
        if any(opening(step)[: shared + 1] == wrong[: shared + 1] for step in steps):
            return None

    def prompt(question: str) -> list[int]:
        return (
            words.encode(prompt_text(record | {"question": question}, problems)) + donors[:shared]
        )

    donor, receiver = map(prompt, questions)
    pair = PromptPair(donor, receiver, (donors[shared], receivers[shared]), distance)
    return pair if len(donor) == len(receiver) else None


def question_pairs(config: ConfigDict, problems: ProblemSet) -> list[PromptPair]:
    """The donor has the problem's own question."""
    words = model_words(config)

    def on_offer(record: Record, facts: Facts, rng: np.random.Generator) -> Iterator[Offer]:
        for option in _options(facts, rng):
            distance = int(facts.distance[option.step])
            yield (
                distance,
                functools.partial(_spell, problems, words, record, option, distance),
            )

    return find_pairs(config, problems, on_offer, nearest=0)

"""Pairs of prompts that differ only in the question, and so in the right first step."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from igsm.data import ProblemSet, World
from igsm.data.graphs.labels import Facts
from igsm.data.records import Record, records_of, slot_names
from igsm.data.text.vocabulary import vocabulary
from igsm.data.text.wording import Phrase
from igsm.evaluation.evaluated import draw
from igsm.probing.streams import chunk_facts


class QuestionPair(NamedTuple):
    """Both prompts run into the first step, up to the token where the two steps part."""

    donor: list[int]  # has the problem's own question
    receiver: list[int]
    choices: tuple[int, int]  # the next token of the donor's step, and of the receiver's
    distance: int  # of the donor's step from its question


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
    theirs = needs & first_steps & ~facts.needed
    for step in rng.permutation(np.flatnonzero(first_steps & facts.needed)):
        for other in rng.permutation(np.flatnonzero(askable & ~needs[:, step] & theirs.any(1))):
            ours, others = (np.flatnonzero(first_steps & x) for x in (facts.needed, needs[other]))
            yield _Option(step, other, rng.choice(np.flatnonzero(theirs[other])), (ours, others))


def _spell(world: World, record: Record, option: _Option, distance: int) -> QuestionPair | None:
    """None if the questions differ in length, or a contrasted token can be right for both."""
    words, names = vocabulary(world), slot_names(record["layers"])
    owner, owned = names[option.other_question].split(f"{Phrase.POSSESSIVE} ")
    questions = (record["question"], f"How many {owned} does {owner} have?")
    if len({len(words.encode(f" {question}")) for question in questions}) > 1:
        return None

    def opening(step: int) -> list[int]:
        return words.encode(f"{Phrase.DEFINE} {names[step]}{Phrase.AS} a")

    ours, theirs = opening(option.step), opening(option.other_step)
    shared = next(at for at, token in enumerate(ours) if token != theirs[at])
    for wrong, steps in zip((theirs, ours), option.first_steps, strict=True):
        if any(opening(step)[: shared + 1] == wrong[: shared + 1] for step in steps):
            return None

    def prompt(question: str) -> list[int]:
        parts = {"p": record["problem"], "q": question}
        text = " ".join(parts[part] for part in record["format"])
        return words.encode(f"{Phrase.END}{Phrase.PROBLEM} {text}{Phrase.SOLUTION}") + ours[:shared]

    return QuestionPair(
        prompt(questions[0]), prompt(questions[1]), (ours[shared], theirs[shared]), distance
    )


def question_pairs(config: ConfigDict, problems: ProblemSet) -> list[QuestionPair]:
    """Up to `probe.patch_pairs` at each distance, and at most one from a problem."""
    settings, pairs = config.probe, list[QuestionPair]()
    distances = range(min(settings.max_distance, problems.max_op - 1) + 1)
    missing = collections.Counter(dict.fromkeys(distances, settings.patch_pairs))
    for chunk in draw(config, problems, settings.search_problems, "patching"):
        facts: Facts = jax.device_get(chunk_facts(config, chunk))
        promising = np.isin(facts.distance, list(+missing)) & ~facts.inputs.any(-1)
        for lane, record in enumerate(records_of(problems.world, chunk)):
            if not promising[lane].any():
                continue
            own = Facts(*(field[lane] for field in facts))
            for option in _options(own, np.random.default_rng([config.eval.seed, record["index"]])):
                distance = int(own.distance[option.step])
                if missing[distance] and (pair := _spell(problems.world, record, option, distance)):
                    pairs.append(pair)
                    missing[distance] -= 1
                    break
            if not missing.total():
                return pairs
    return pairs

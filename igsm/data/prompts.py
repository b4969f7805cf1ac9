"""Prompts for models that were not trained on iGSM."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from igsm.data.records import Record, chunks, records_of
from igsm.data.settings import ProblemSet
from igsm.data.source import Capacity
from igsm.errors import UserError

MAX_SHOTS = 64
_SPARE_SHOTS = 256
_RULES = """\
Solve the last problem below. All arithmetic is modulo {modulus}.

Each problem lists its categories from the top down. An item holds only items of the next \
category, and only those that the problem states. "A's B", for a category B, is the total number \
of B that A holds, directly or through its items; it is 0 if A holds nothing.

Write one sentence for each parameter that you need, inputs first, and give every result a new \
letter. Use one operation at a time, as in:
Define A's B as x; so x = 1. Define A's C as y; so y = x = 1. \
Define A's D as z; t = x - y = 1 - 1 = 0; so z = 1 + t = 1 + 0 = 1.
End with the line "Answer: " and the number."""


def _posed(record: Record) -> str:
    background = "".join(
        f"{category}: {', '.join(items)}.\n" for category, items in record["layers"].items()
    )
    parts = {"p": record["problem"], "q": record["question"]}
    return f"{background}Problem: {' '.join(parts[part] for part in record['format'])}\nSolution:"


def with_prompts(
    records: Iterable[Record], problems: ProblemSet, shots: int, seed: int
) -> Iterator[Record]:
    """Adds a `prompt` to each record. All share the same examples, from the training split.

    In a small world an example can have the record's own sentences. It is then replaced.
    """
    if not 0 <= shots <= MAX_SHOTS:
        raise UserError(f"--shots must be from 0 to {MAX_SHOTS}, not {shots}")
    if not problems.world.kind.has_numbers:
        raise UserError("--shots teaches whole solutions, so it cannot go with --tokens plan")
    training = dataclasses.replace(problems, split="train", retry_rate=0.0, answer_only=False)
    count, capacity = shots and shots + _SPARE_SHOTS, Capacity.covering(problems)
    drawn = chunks(training, count, seed, stream="shots", capacity=capacity)
    examples = [
        (_sentences(each), f"{_posed(each)} {each['solution']}\nAnswer: {each['answer']}")
        for chunk in drawn
        for each in records_of(problems.world, chunk)
    ]

    def with_prompt(record: Record) -> Record:
        asked = _sentences(record)
        shown = list(
            itertools.islice((text for stated, text in examples if stated != asked), shots)
        )
        if len(shown) < shots:
            raise UserError(f"this world has too few different problems for --shots {shots}")
        rules = _RULES.format(modulus=problems.world.modulus)
        return record | {"prompt": "\n\n".join([rules, *shown, _posed(record)])}

    return map(with_prompt, records)


def _sentences(record: Record) -> frozenset[str]:
    return frozenset(record["problem"].removesuffix(".").split(". "))

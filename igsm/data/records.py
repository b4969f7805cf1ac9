"""Streams problems to the host: as records of text, or as rows of token ids."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from igsm.data.feasibility import CHUNK, check_feasible, draw_chunk
from igsm.data.graphs.labels import Facts, facts_of
from igsm.data.graphs.problems import Problems
from igsm.data.graphs.structure import Names
from igsm.data.settings import ProblemSet, Style, World
from igsm.data.source import MAX_INDEX, Capacity, Source
from igsm.data.text.sentences import longest_problem, tokens_of
from igsm.data.text.vocabulary import vocabulary
from igsm.data.text.wording import categories
from igsm.errors import UserError
from igsm.language.phrases import Phrase

Record = dict[str, Any]
_PARTS = re.compile(r"<problem>(.*?) (How many [^?]+\?)(.*)<solution> ?(.*)<answer> (\d+)<end>")
_PLAN_PARTS = re.compile(r" (.+) (What does [^?]+\?) (.+)<end>")


class Chunk(NamedTuple):
    """Consecutive problems. Only those numbered in `indices` were asked for: they come first."""

    indices: range
    problems: Problems
    tokens: np.ndarray
    lengths: np.ndarray


def chunks(
    problems: ProblemSet,
    count: int,
    seed: int = 0,
    start: int = 0,
    stream: str = "problems",
    capacity: Capacity | None = None,
) -> Iterator[Chunk]:
    """Checks the request at once, and draws as the chunks are read."""
    if count < 0 or start < 0 or start + count > MAX_INDEX:
        raise UserError(f"start and count must not be negative, nor together pass {MAX_INDEX}")
    source = Source.create(problems, seed, stream, capacity)
    check_feasible(problems, capacity)
    style, width = Style.of(problems), longest_problem(problems, capacity)

    def draw(first: int) -> Chunk:
        indices = range(first, min(first + CHUNK, start + count))
        drawn = draw_chunk(source, (first + np.arange(CHUNK)).astype(np.uint32))
        tokens, lengths = (
            np.asarray(each)[: len(indices)] for each in tokens_of(style, drawn, width)
        )
        if lengths.max() > width:
            raise UserError(f"a problem is longer than {width} tokens: lower the retry rate")
        return Chunk(indices, drawn, tokens, lengths)

    return map(draw, range(start, start + count, CHUNK))


def _layers(world: World, problems: Problems, lane: int) -> dict[str, list[str]]:
    listed = categories(world)[problems.names.top_category[lane] :]
    widths, items = problems.structure.widths[:, lane], problems.names.items[..., lane]
    return {
        category: [names[item] for item in items[layer, : widths[layer]]]
        for layer, (category, names) in enumerate(listed[: np.count_nonzero(widths)])
    }


def names_of(world: World, structures: Sequence[dict[str, list[str]]]) -> Names:
    """The generator's form of some records' `layers`, each with up to four items."""
    listed = categories(world)
    tops = [[name for name, _ in listed].index(next(iter(layers))) for layers in structures]
    items = np.zeros((4, 4, len(structures)), np.int32)
    for lane, (top, layers) in enumerate(zip(tops, structures, strict=True)):
        for layer, own in enumerate(layers.values()):
            items[layer, : len(own), lane] = list(map(listed[top + layer][1].index, own))
    return Names(jnp.array(tops), jnp.array(items))


def slot_names(layers: dict[str, list[str]]) -> dict[int, str]:
    """Each slot that exists in this structure, as "A's B"."""
    category_names, items = list(layers), list(layers.values())
    return {
        32 * layer + 8 * item + target: f"{owner}'s {owned}"
        for layer, owners in enumerate(items[:-1])
        for item, owner in enumerate(owners)
        for target, owned in (
            *enumerate(items[layer + 1]),
            *enumerate(category_names[layer + 1 :], 4),
        )
    }


def _labels(facts: Facts, names: dict[int, str]) -> Record:
    def named(chosen: np.ndarray | jax.Array) -> list[str]:
        return [names[slot] for slot in np.flatnonzero(chosen).tolist()]

    needed = np.argsort(facts.step)[: facts.needed.sum()]
    return {
        "distance": {names[slot]: int(facts.distance[slot]) for slot in needed},
        "value": {names[slot]: int(facts.value[slot]) for slot in needed},
        "dep": {name: named(facts.depends[slot]) for slot, name in names.items()},
        "can_next": [named(ready) for ready in facts.can_next(np.arange(len(needed) + 1))],
    }


def _parts(text: str) -> Record:
    if planned := _PLAN_PARTS.fullmatch(text):
        return dict(zip(("problem", "question", "solution"), planned.groups(), strict=True))
    parts = _PARTS.fullmatch(text)
    assert parts
    before, question, after, solution, answer = parts.groups()
    statements = (before + after).strip()
    return {
        "problem": statements,
        "question": question,
        "solution": solution,
        "answer": int(answer),
    }


def records_of(world: World, chunk: Chunk, labels: bool = False) -> Iterator[Record]:
    drawn: Problems = jax.device_get(chunk.problems)
    words, ops = vocabulary(world), drawn.op
    facts = jax.device_get(facts_of(chunk.problems, world.modulus)) if labels else None
    for lane, index in enumerate(chunk.indices):
        text = words.decode(chunk.tokens[lane, : chunk.lengths[lane]].tolist())
        parts = _parts(text)
        record: Record = {
            "index": index,
            **parts,
            "op": int(ops[lane]),
            "ip": parts["problem"].count("."),
            "bucket": int(drawn.bucket[lane]),
            "layers": _layers(world, drawn, lane),
            "modulus": world.modulus,
            "format": "qp" if text.startswith(Phrase.PROBLEM + Phrase.HOW_MANY) else "pq",
        }
        if facts is not None:
            problem_facts = Facts(*(field[lane] for field in facts))
            record["labels"] = _labels(problem_facts, slot_names(record["layers"]))
        yield record


def generate(
    problems: ProblemSet, count: int, *, seed: int = 0, start: int = 0, labels: bool = False
) -> Iterator[Record]:
    """Problems `start` to `start + count - 1` of the set, as the records of `igsm generate`."""
    drawn = chunks(problems, count, seed, start)
    return (record for chunk in drawn for record in records_of(problems.world, chunk, labels))


def generate_tokens(
    problems: ProblemSet, count: int, *, seed: int = 0, start: int = 0
) -> Iterator[np.ndarray]:
    """The same problems as blocks of token ids: one problem a row, padded with the end marker."""
    return (chunk.tokens for chunk in chunks(problems, count, seed, start))

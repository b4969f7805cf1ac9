"""Reads and validates a record's fields, in the various forms in which they get saved."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise, permutations
from numbers import Integral, Real
from typing import Any

from igsm.checking.markers import posed_problem
from igsm.checking.statements import split_question
from igsm.checking.text import MAX_DIGITS, excerpt, tidy
from igsm.errors import UserError

Record = Mapping[str, Any]

DEFAULT_MODULUS = 23
PROBLEM_KEYS = ("problem", "question")
_OTHER_PROBLEM_KEYS = ("text", "prompt")
_INTEGER = re.compile(rf"\s*(-?[0-9]{{1,{MAX_DIGITS + 1}}})(?:\.0+)?\s*")


def problem_texts(record: Record) -> list[str]:
    for keys in (PROBLEM_KEYS, *([key] for key in _OTHER_PROBLEM_KEYS)):
        if texts := [text for key in keys if isinstance(text := record.get(key), str) and text]:
            return [posed_problem(text) for text in texts]
    return []


def problem_and_question(record: Record) -> tuple[str, str]:
    """The question may have a key of its own, or stand anywhere among the sentences."""
    if not (texts := problem_texts(record)):
        raise UserError(
            "the record needs its problem as text, in `problem`, `question`, `text` or `prompt`; "
            f"its keys are {excerpt(list(record))}"
        )
    problems, questions = (
        list(dict.fromkeys(filter(None, parts)))
        for parts in zip(*map(split_question, texts), strict=True)
    )
    if not questions:
        raise UserError(
            f"found no question in {excerpt(tidy(texts[-1])[-100:])}; "
            "write 'How many B does A have?'"
        )
    if len(problems) > 1 or len(questions) > 1:
        raise UserError("`problem` and `question` hold different problems or questions; keep one")
    if not problems:
        raise UserError("the record has only a question; put its sentences in `problem`")
    return problems[0], questions[0]


def is_igsm(record: Record) -> bool:
    """Whether a row is meant as an iGSM problem, even a damaged one, and not as another task's."""
    text = tidy(" ".join(problem_texts(record)))
    return (
        ("The number of each " in text and " equals " in text)
        or ("'s " in text and " needs " in text and split_question(text)[1].endswith(" need?"))
        or (
            isinstance(layers := record.get("layers"), Mapping)
            and any(map(_is_given, layers.values()))
        )
    )


def _is_given(value: Any) -> bool:
    """A table fills its gaps with null or NaN."""
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def as_integer(value: Any) -> int | None:
    """Also from text, or from a float, as a column with gaps has them."""
    if isinstance(value, str):
        return int(found[1]) if (found := _INTEGER.fullmatch(value)) else None
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    number: Any = value
    return int(number) if isinstance(value, Integral) or float(number).is_integer() else None


def stated_modulus(record: Record) -> int | None:
    if not _is_given(given := record.get("modulus")):
        return None
    modulus = as_integer(given)
    if modulus is None or not 2 <= modulus <= 10**MAX_DIGITS:
        raise UserError(f"`modulus` must be an integer from 2 to 10^{MAX_DIGITS}")
    return modulus


def is_cut_off(record: Record) -> bool:
    if not _is_given(cut_off := record.get("cut_off")):
        return False
    if cut_off not in (True, False):
        raise UserError("`cut_off` must be true or false")
    return bool(cut_off)


def assistant_texts(messages: Iterable[Mapping[str, Any]]) -> list[str]:
    """All that the assistant wrote in a chat, its reasoning included. The last is its reply."""
    texts = []
    for message in messages:
        if message.get("role", "assistant") == "assistant":
            for key in ("reasoning_content", "thinking", "content"):
                content = message.get(key) or ""
                parts = content if isinstance(content, list) else [content]
                texts.append("".join(map(_text_of, parts)))
    return texts or [""]


def _text_of(part: Any) -> str:
    text = (part.get("text") or "") if isinstance(part, Mapping) else part
    if not isinstance(text, str):
        raise UserError(f"a message's content must be text, not {excerpt(part)}")
    return text


def stated_layers(record: Record, edges: set[str]) -> dict[str, list[str]]:
    """Top first. `edges` are the parameters that the problem states."""
    given = record.get("layers")
    if isinstance(given, Mapping):  # Arrow gives each record the categories of all
        given = {category: items for category, items in given.items() if items is not None}
    if not _is_given(given) or given == {}:
        return {}
    if not isinstance(given, Mapping) or len(given) < 2:
        raise UserError("`layers` must be two or more {category: [items]}, top first")
    layers = {}
    for category, items in given.items():
        if not isinstance(items, list | tuple):
            raise UserError(f"`layers` must have a list of items under {excerpt(category)}")
        layers[_name(category)] = [_name(item) for item in items]
    return _top_first(layers, edges)


def _name(name: object) -> str:
    tidied = tidy(name) if isinstance(name, str) else ""
    if not tidied or ";" in tidied or "=" in tidied:
        raise UserError(f"`layers` has {excerpt(name)}; a name is text without ';' or '='")
    return tidied


def _top_first(layers: dict[str, list[str]], edges: set[str]) -> dict[str, list[str]]:
    """Restores the order of layers from their edges, since many JSON tools sort keys."""

    def joined(upper: str, lower: str) -> bool:
        return any(f"{a}'s {b}" in edges for a in layers[upper] for b in layers[lower])

    if all(joined(*pair) for pair in pairwise(layers)):
        return layers
    below = dict(pair for pair in permutations(layers, 2) if joined(*pair))
    chain = [category for category in layers if category not in below.values()][:1]
    while chain and chain[-1] in below:
        chain.append(below.pop(chain[-1]))
    # Where the edges do not settle it, the order given stands.
    return {name: layers[name] for name in chain} if sorted(chain) == sorted(layers) else layers

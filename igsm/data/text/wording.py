"""Every fixed phrase of the problems, and the names of the world."""

import enum
import functools
import json
import string
from importlib import resources
from typing import Any

from igsm.data.settings import World


class Phrase(enum.StrEnum):
    NOTHING = ""
    # Markers are single tokens: GPT-2's 222, 223, 224 and 50256, and three for the probes.
    PROBLEM = "<problem>"
    SOLUTION = "<solution>"
    ANSWER = "<answer>"
    END = "<end>"
    PROBE_START = "<start>"
    PROBE_MID = "<mid>"
    PROBE_END = "<probe>"

    STATE = " The number of each"
    EQUALS = " equals"
    FURTHER = ", each"
    FINAL = " and each"
    FULL_STOP = "."
    POSSESSIVE = "'s"
    HOW_MANY = " How many"
    DOES = " does"
    HAVE = " have?"
    DEFINE = " Define"
    AS = " as"
    THEN = ";"
    SO = "; so"
    IS = " ="
    PLUS = " +"
    MINUS = " -"
    TIMES = " *"
    BACK = " BACK."


MARKERS = {
    Phrase.PROBLEM: 222,
    Phrase.SOLUTION: 223,
    Phrase.ANSWER: 224,
    Phrase.PROBE_START: 225,
    Phrase.PROBE_MID: 226,
    Phrase.PROBE_END: 227,
    Phrase.END: 50256,
}
# What stands before a sentence's first input, by its joint and then by how the inputs combine.
LEAD_INS = [
    f"{joint}{combination} each"
    for joint in ("", " more than", " times as much as")
    for combination in ("", " the sum of", " the difference of")
]
LETTERS = [f" {letter}" for letter in string.ascii_letters]
WORD = r"<[a-z]+>|'s| ?\w+| ?\S"  # where GPT-2 splits this language before it merges bytes


def as_question(world: World, parameter: str) -> str:
    if world.tokens == "plan":
        return f"What does {parameter} need?"
    owner, owned = parameter.split(f"{Phrase.POSSESSIVE} ")
    return f"How many {owned} does {owner} have?"


def as_prompt(world: World, posed: str) -> str:
    """A problem with its question, and the markers round it that a model is given."""
    if world.tokens == "plan":
        return f"{Phrase.END}{posed}"
    return f"{Phrase.END}{Phrase.PROBLEM}{posed}{Phrase.SOLUTION}"


@functools.cache
def table(lexicon: str, name: str) -> Any:
    """`names` or `gpt2`, from a world's own lexicon or else from the package."""
    if lexicon:
        return json.loads(lexicon)[name]
    return json.loads(resources.files("igsm.data.text").joinpath(f"{name}.json").read_bytes())


@functools.cache
def hierarchies(world: World) -> list[dict[str, list[str]]]:
    """Each hierarchy's categories, top first, with their items."""
    return [
        {
            category: [name for group in groups for name in group][: world.category_size]
            for category, groups in hierarchy.items()
        }
        for hierarchy in table(world.lexicon, "names")[: world.hierarchies]
    ]


def categories(world: World) -> list[tuple[str, list[str]]]:
    return [entry for hierarchy in hierarchies(world) for entry in hierarchy.items()]

"""Lists a world's categories and items, and words its questions and prompts."""

import functools
import itertools
import json
from typing import Any

from igsm.data.settings import World
from igsm.errors import UserError
from igsm.language.lexicon import GROUP_SIZE
from igsm.language.names import GroupedHierarchy, package_table
from igsm.language.phrases import Phrase


def as_question(world: World, parameter: str) -> str:
    if not world.kind.has_numbers:
        return f"What does {parameter} need?"
    # A name may hold `'s` itself, so the world's names say where the owner ends.
    for hierarchy in hierarchies(world):
        for (_, owners), (category, items) in itertools.combinations(hierarchy.items(), 2):
            for owner in owners:
                owned = parameter.removeprefix(f"{owner}{Phrase.POSSESSIVE} ")
                if owned != parameter and owned in (*items, category):
                    return f"How many {owned} does {owner} have?"
    raise UserError(f"{parameter!r} is no parameter of this world")


def as_prompt(world: World, posed: str) -> str:
    """A problem with its question, and the markers round it that a model is given."""
    if not world.kind.has_markers:
        return f"{Phrase.END}{posed}"
    return f"{Phrase.END}{Phrase.PROBLEM}{posed}{Phrase.SOLUTION}"


@functools.cache
def table(lexicon: str, name: str) -> Any:
    """`names` or `gpt2`, from a world's own lexicon or else from the package."""
    if not lexicon:
        return package_table(name)
    if name not in (tables := json.loads(lexicon)):
        raise UserError("these names have no GPT-2 tokens; call with_names on the world as it is")
    return tables[name]


@functools.cache
def grouped_names(world: World) -> list[GroupedHierarchy]:
    """As many hierarchies, groups and items as the world uses."""
    count, size = max(1, world.category_size // GROUP_SIZE), world.category_size
    return [
        {category: [group[:size] for group in groups[:count]] for category, groups in each.items()}
        for each in table(world.lexicon, "names")[: world.hierarchies]
    ]


@functools.cache
def hierarchies(world: World) -> list[dict[str, list[str]]]:
    """Each hierarchy's categories, top first, with their items. A short group is padded with ""."""

    def padded(groups: list[list[str]]) -> list[str]:
        names = [name for group in groups for name in (group + [""] * GROUP_SIZE)[:GROUP_SIZE]]
        return (names + [""] * world.category_size)[: world.category_size]

    return [{name: padded(each[name]) for name in each} for each in grouped_names(world)]


def categories(world: World) -> list[tuple[str, list[str]]]:
    return [entry for hierarchy in hierarchies(world) for entry in hierarchy.items()]


@functools.cache
def questions(world: World) -> dict[str, str]:
    """The question for each " A's B", for one token a parameter. A name may hold `'s` itself."""
    return {
        f" {owner}'s {owned}": f" {owned}{Phrase.DOES} {owner}"
        for hierarchy in hierarchies(world)
        for (_, owners), (category, items) in itertools.combinations(hierarchy.items(), 2)
        for owner in owners
        for owned in (*items, category)
    }

"""Numbers every piece of text that a world's problems are put together from."""

import dataclasses
import functools

from igsm.data.settings import World
from igsm.data.text.plan import PLAN_MARKERS, tokens_of_parameter
from igsm.data.text.wording import categories
from igsm.language.phrases import LEAD_INS, LETTERS, Phrase
from igsm.language.uses import MARKS


@dataclasses.dataclass(frozen=True, eq=False)
class Phrasebook:
    """The pieces, and where each kind of them starts. The fixed phrases come first."""

    texts: list[str]
    lead_ins: int
    letters: int
    numbers: int
    names: int  # each category's items, then the category itself
    owners: int  # the same with 's; or, with one token a parameter, each owner's parameters


def piece(phrase: Phrase) -> int:
    return list(Phrase).index(phrase)


def _parameters(world: World) -> list[str]:
    """For each item: the next category's items, then the three categories below."""
    listed = categories(world)
    texts = []
    for index, (_, owners) in enumerate(listed):
        lower = listed[index + 1 : index // 4 * 4 + 4]
        targets = lower[0][1] + [category for category, _ in lower] if lower else []
        for owner in owners:
            texts += [f" {owner}'s {target}" if owner and target else "" for target in targets]
            texts += [""] * (world.category_size + 3 - len(targets))
    return texts


@functools.cache
def phrasebook(world: World) -> Phrasebook:
    if world.kind.is_plan:
        texts = [phrase.value if phrase in PLAN_MARKERS else "" for phrase in Phrase]
        uses = [token for name in _parameters(world) for token in tokens_of_parameter(name)]
        # Last, so that no other token's id depends on it.
        back = [Phrase.BACK.value] * world.back_token
        return Phrasebook(texts + uses + back, *[len(texts)] * 5)
    names = [
        name and f" {name}" for category, items in categories(world) for name in (*items, category)
    ]
    whole, marks = world.whole_parameters, MARKS if world.has_token_per_use else ("",)
    kinds = [
        LEAD_INS,
        LETTERS,
        [f" {number}" for number in range(world.modulus)],
        [] if whole else names,
        [name and name + mark for name in _parameters(world) for mark in marks]
        if whole
        else [name and f"{name}'s" for name in names],
    ]
    texts, starts = [phrase.value for phrase in Phrase], []
    for kind in kinds:
        starts.append(len(texts))
        texts += kind
    return Phrasebook(texts, *starts)

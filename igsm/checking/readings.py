"""The layers that a problem may have, worked out from its text and the categories' names.

Every item below the top layer is held by one above, so the sentences fix each item's layer. What
they may leave open is which category is the top one, and where to cut a name with `'s` in it.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from igsm.checking.statements import Statement
from igsm.checking.text import excerpt
from igsm.errors import UserError
from igsm.language.names import GroupedHierarchy, package_table

Layers = dict[str, list[str]]
Pair = tuple[str, str]
Names = Sequence[GroupedHierarchy]

_MOST_CUTTINGS = 64
_REMEDY = "give the record its `layers`, or name the categories in a names file"


def possible_layers(
    statements: Sequence[Statement], question: str, asked: Pair | None, names: Names | None
) -> list[Layers]:
    """`asked` is the question's two names, if its wording keeps them apart."""
    hierarchies = names or package_table("names")
    categories = {category for each in hierarchies for category in each}
    stated = [statement.name for statement in statements]
    others = [question, *(name for statement in statements for name in statement.inputs)]
    cuts = {name: _cuts(name) for name in (*stated, *others)} | (
        {question: [asked]} if asked else {}
    )
    found, errors = list[Layers](), list[UserError]()
    for pairs in itertools.islice(_cuttings(cuts, {}, categories), _MOST_CUTTINGS):
        try:
            found += _layers([pairs[x] for x in stated], [pairs[x] for x in others], hierarchies)
        except UserError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _cuts(parameter: str) -> list[Pair]:
    pieces = parameter.split("'s ", 8)
    if len(pieces) < 2:
        raise UserError(f"{excerpt(parameter)} is not a parameter; write it as A's B")
    cuts = [("'s ".join(pieces[:i]), "'s ".join(pieces[i:])) for i in range(1, len(pieces))]
    return [cut for cut in cuts if cut[0].endswith("'s")] or cuts  # as in "Joe's's"


def _cuttings(
    cuts: Mapping[str, list[Pair]], chosen: dict[str, Pair], categories: set[str]
) -> Iterator[dict[str, Pair]]:
    """Names that are certain in one parameter settle the cuts of others."""
    chosen, tied = dict(chosen), dict[str, list[Pair]]()
    while waiting := [name for name in cuts if name not in chosen]:
        known, tied = categories.union(*chosen.values()), {}
        for name in waiting:
            most = max(len(known.intersection(cut)) for cut in cuts[name])
            tied[name] = [cut for cut in cuts[name] if len(known.intersection(cut)) == most]
        if not (settled := {name: own[0] for name, own in tied.items() if len(own) == 1}):
            for cut in tied[waiting[0]]:
                yield from _cuttings(cuts, chosen | {waiting[0]: cut}, categories)
            return
        chosen |= settled
    yield chosen


def _depths(edges: Sequence[Pair]) -> dict[str, int]:
    neighbours: dict[str, list[tuple[str, int]]] = {}
    for owner, child in edges:
        neighbours.setdefault(owner, []).append((child, 1))
        neighbours.setdefault(child, []).append((owner, -1))
    depths: dict[str, int] = {}
    for first in (name for name in neighbours if name not in depths):
        own, waiting = {first: 0}, [first]
        while waiting:
            name = waiting.pop()
            for other, step in neighbours[name]:
                if other not in own:
                    own[other] = own[name] + step
                    waiting.append(other)
                elif own[other] != own[name] + step:
                    raise UserError(f"the sentences put {excerpt(other)} in two layers; {_REMEDY}")
        top = min(own.values())
        depths |= {name: depth - top for name, depth in own.items()}
    return depths


def _layers(edges: Sequence[Pair], others: Sequence[Pair], hierarchies: Names) -> list[Layers]:
    depths = _depths(edges)
    for owner, owned in others:
        depths.setdefault(owner, max(0, depths.get(owned, 0) - 1))
    totals = [(owner, owned) for owner, owned in others if owned not in depths]
    count = 1 + max(depths.values())
    items = [[name for name in depths if depths[name] == depth] for depth in range(count)]
    fitting, listed = list[Layers](), list[Layers]()
    for hierarchy in hierarchies:
        order = {category: place for place, category in enumerate(hierarchy)}
        for top in range(len(order) - count + 1):
            if all(depths[a] < order.get(b, -1) - top < count for a, b in totals):
                fitting.append(dict(zip(list(order)[top:], items, strict=False)))
                if all(_lists(hierarchy[category], own) for category, own in fitting[-1].items()):
                    listed.append(fitting[-1])
    if not fitting and totals:
        unknown = [b for _, b in totals if not any(b in each for each in hierarchies)]
        cause = (
            f"{excerpt(unknown[0])} is no known category" if unknown else "no layers fit its totals"
        )
        raise UserError(f"{cause}; {_REMEDY}")
    return listed or fitting or [{f"layer {depth}": own for depth, own in enumerate(items, 1)}]


def _lists(groups: Sequence[Sequence[str]], items: Sequence[str]) -> bool:
    return all(any(item in group for group in groups) for item in items)

"""Infers a problem's category layers from its text and a list of names.

The sentences join items into connected groups, and fix the layers within each. Listed names and
totals then say how low a group stands. What they leave open gives several possible layers, as
does a name with `'s` in it that can be cut in several ways.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from igsm.checking.statements import (
    Statement,
    asks_for_plan,
    owner_and_owned,
    read_question,
    read_statements,
)
from igsm.checking.text import excerpt, tidy
from igsm.errors import UserError
from igsm.language.names import GroupedHierarchy, package_table

Layers = dict[str, list[str]]
Names = Sequence[GroupedHierarchy]
Pair = tuple[str, str]
Group = dict[str, int]  # connected items, each with its depth below the highest of them

_MOST_CUTTINGS, _MOST_PLACEMENTS = 64, 4096
_REMEDY = "give the record its `layers`, or list the categories and items in a names file"


def infer_layers(
    problem: str, question: str, hierarchies: Sequence[Mapping[str, Sequence[str]]]
) -> Layers:
    """The categories from the highest mentioned to the lowest, each with its mentioned items.

    Items keep the hierarchy's order. A category of which no item is mentioned is empty.
    """
    names = [{category: [list(items)] for category, items in each.items()} for each in hierarchies]
    edges, others = next(_pairs(read_statements(problem, question), question, names))
    mentioned = set(itertools.chain(*edges, *others))
    if unknown := mentioned - _all_names(names):
        raise UserError(
            f"unknown name {excerpt(min(unknown))}; use the world's items and categories"
        )
    hierarchy = max(names, key=lambda each: len(mentioned & _all_names([each])))
    if strays := mentioned - _all_names([hierarchy]):
        raise UserError(
            f"{excerpt(min(strays))} is not of the hierarchy {' > '.join(hierarchy)}; "
            "a problem takes all its names from one"
        )
    for layers in _listed(*_groups(edges, others, names), [hierarchy]):
        return {name: sorted(items, key=hierarchy[name][0].index) for name, items in layers.items()}
    raise UserError(
        f"the problem does not fit the hierarchy {' > '.join(hierarchy)}; in A's B, B must be an "
        "item of the next category, or a lower category"
    )


def possible_layers(
    statements: Sequence[Statement], question: str, names: Names | None, solutions: str
) -> list[Layers]:
    """One of each kind that the problem or the `solutions` to it can tell apart."""
    given, names = names, names or package_table("names")
    unstated = tidy(solutions)
    for statement in statements:
        unstated = unstated.replace(statement.name, "")
    found, errors = list[Layers](), list[UserError]()
    for edges, others in itertools.islice(_pairs(statements, question, names), _MOST_CUTTINGS):
        try:
            groups, totals = _groups(edges, others, names)
            listed = list(_listed(groups, totals, names))
            # The package's names are no such evidence: others use some of them in other layers.
            if given and not listed and set().union(*groups) <= _all_names(given):
                raise UserError(
                    "the names file lists these items in layers that the problem does not fit; "
                    "put its categories top first, and do not save it with a tool that sorts keys"
                )
            found += listed or _unlisted(groups, totals, names, unstated)
        except UserError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _all_names(names: Names) -> set[str]:
    return set().union(*names, *(group for x in names for groups in x.values() for group in groups))


def _pairs(
    statements: Sequence[Statement], question: str, names: Names
) -> Iterator[tuple[list[Pair], list[Pair]]]:
    """The stated parameters and the others that occur, as pairs of names, for each way to cut."""
    stated, asked = [statement.name for statement in statements], read_question(question)
    others = [asked, *(name for statement in statements for name in statement.inputs)]
    cuts = {name: _cuts(name) for name in (*stated, *others)}
    if not asks_for_plan(question):
        cuts[asked] = [owner_and_owned(question)]
    known = _all_names(names) if any(len(ways) > 1 for ways in cuts.values()) else set()
    for pairs in _cuttings(cuts, {}, known):
        yield [pairs[name] for name in stated], [pairs[name] for name in others]


def _cuts(parameter: str) -> list[Pair]:
    pieces = parameter.split("'s ", 8)
    if len(pieces) < 2:
        raise UserError(f"{excerpt(parameter)} is not a parameter; write it as A's B")
    cuts = [("'s ".join(pieces[:i]), "'s ".join(pieces[i:])) for i in range(1, len(pieces))]
    return [cut for cut in cuts if cut[0].endswith("'s")] or cuts  # as in "Joe's's"


def _cuttings(
    cuts: Mapping[str, list[Pair]], chosen: dict[str, Pair], listed: set[str]
) -> Iterator[dict[str, Pair]]:
    """Names that are listed, or certain in one parameter, settle the cuts of others."""
    chosen = chosen | {name: ways[0] for name, ways in cuts.items() if len(ways) == 1}
    while waiting := [name for name in cuts if name not in chosen]:
        known, tied = listed.union(*chosen.values()), {}
        for name in waiting:
            most = max(len(known.intersection(cut)) for cut in cuts[name])
            tied[name] = [cut for cut in cuts[name] if len(known.intersection(cut)) == most]
        if not (settled := {name: ways[0] for name, ways in tied.items() if len(ways) == 1}):
            for cut in tied[waiting[0]]:
                yield from _cuttings(cuts, chosen | {waiting[0]: cut}, listed)
            return
        chosen |= settled
    yield chosen


def _groups(
    edges: Sequence[Pair], others: Sequence[Pair], names: Names
) -> tuple[list[Group], list[Pair]]:
    """The connected groups of items, and the totals: each an item and a category."""
    items = {*itertools.chain(*edges), *(owner for owner, _ in others)}
    totals, links = list[Pair](), list(edges)
    for owner, owned in others:
        if owned not in items and any(owned in hierarchy for hierarchy in names):
            totals.append((owner, owned))
        elif owned in items or owned in _all_names(names):
            links.append((owner, owned))
        else:
            raise UserError(f"{excerpt(owned)} is no known category; {_REMEDY}")

    neighbours: dict[str, list[tuple[str, int]]] = {}
    for owner, child in links:
        neighbours.setdefault(owner, []).append((child, 1))
        neighbours.setdefault(child, []).append((owner, -1))
    for owner, _ in totals:
        neighbours.setdefault(owner, [])
    groups: list[Group] = []
    for first in (name for name in neighbours if not any(name in group for group in groups)):
        depths, waiting = {first: 0}, [first]
        while waiting:
            name = waiting.pop()
            for other, step in neighbours[name]:
                if other not in depths:
                    depths[other] = depths[name] + step
                    waiting.append(other)
                elif depths[other] != depths[name] + step:
                    raise UserError(f"the sentences put {excerpt(other)} in two layers; {_REMEDY}")
        top = min(depths.values())
        groups.append({name: depth - top for name, depth in depths.items()})
    return groups, totals


def _tops(group: Group, totals: Sequence[Pair], hierarchy: GroupedHierarchy) -> range:
    """The layers of the hierarchy in which the group's highest items can stand."""
    order = list(hierarchy)
    room = [order.index(category) - group[owner] for owner, category in totals if owner in group]
    return range(min([len(order) - max(group.values()), *room]))


def _placed_in_layers(
    groups: Sequence[Group], tops: Sequence[int], totals: Sequence[Pair], order: Sequence[str]
) -> Layers:
    items: list[list[str]] = [[] for _ in order]
    for group, top in zip(groups, tops, strict=True):
        for name, depth in group.items():
            items[top + depth].append(name)
    named = {category for _, category in totals}
    used = [depth for depth, category in enumerate(order) if items[depth] or category in named]
    return {order[depth]: items[depth] for depth in range(used[0], used[-1] + 1)}


def _with_totals(totals: Sequence[Pair], names: Names) -> Names:
    return [each for each in names if all(category in each for _, category in totals)]


def _listed(groups: Sequence[Group], totals: Sequence[Pair], names: Names) -> Iterator[Layers]:
    """The layers in which every item is where a hierarchy lists it."""
    for hierarchy in _with_totals(totals, names):
        listed = list(hierarchy.values())
        choices = [
            [
                top
                for top in _tops(group, totals, hierarchy)
                if all(
                    any(x in item_group for item_group in listed[top + depth])
                    for x, depth in group.items()
                )
            ]
            for group in groups
        ]
        for tops in _combinations(choices):
            yield _placed_in_layers(groups, tops, totals, list(hierarchy))


def _unlisted(
    groups: Sequence[Group], totals: Sequence[Pair], names: Names, unstated: str
) -> list[Layers]:
    """A group's place matters only if it occurs in `unstated`: a parameter without a sentence."""
    unstated += "".join(f" {owner}'s {category}" for owner, category in totals)
    fixed = [x for x in groups if any(f"{y}'s " in unstated or f"'s {y}" in unstated for y in x)]
    free = [group for group in groups if group not in fixed]
    found = list[tuple[bool, Layers]]()
    for hierarchy in _with_totals(totals, names):
        if not all(room := [_tops(group, totals, hierarchy) for group in (*fixed, *free)]):
            continue
        # The others move together, so as to fill any layer.
        for *tops, shared in _combinations([*room[: len(fixed)], range(len(hierarchy) - 1)]):
            tops += [min(shared, allowed[-1]) for allowed in room[len(fixed) :]]
            layers = _placed_in_layers([*fixed, *free], tops, totals, list(hierarchy))
            found.append((len(set(tops)) > 1, layers))
    if not found and totals:
        raise UserError(f"no layers fit its totals; {_REMEDY}")
    if not found:
        order = [f"layer {n + 1}" for n in range(1 + max(max(x.values()) for x in groups))]
        return [_placed_in_layers(groups, [0] * len(groups), totals, order)]

    # Those in which every item has a holder come first, and so stand for their kind.
    choices = [layers for _, layers in sorted(found, key=lambda each: each[0])]
    marks = [next(iter(group)) for group in fixed]
    marks += [category for each in names for category in each if f"'s {category}" in unstated]
    kinds: dict[tuple[int | None, ...], Layers] = {}
    for layers in [each for each in choices if all(each.values())] or choices:
        depths = {
            x: n for n, (name, members) in enumerate(layers.items()) for x in (name, *members)
        }
        first = depths.get(marks[0], 0) if marks else 0
        kinds.setdefault(tuple(depths[x] - first if x in depths else None for x in marks), layers)
    return list(kinds.values())


def _combinations(choices: Sequence[Sequence[int]]) -> Iterator[tuple[int, ...]]:
    if math.prod(map(len, choices)) > _MOST_PLACEMENTS:
        raise UserError(f"the problem is ambiguous: its items fit too many layers; {_REMEDY}")
    return itertools.product(*choices)

"""Finds the layers of a typed problem, from the names that it uses."""

from collections.abc import Mapping, Sequence

from igsm.checking.statements import read_question, read_statements
from igsm.checking.text import excerpt
from igsm.errors import UserError

Hierarchy = Mapping[str, Sequence[str]]


def infer_layers(
    problem: str, question: str, hierarchies: Sequence[Hierarchy]
) -> dict[str, list[str]]:
    """The categories from the highest mentioned to the lowest, each with its mentioned items.

    Items keep the hierarchy's order. A category of which no item is mentioned is empty.
    """
    parameters = [
        name
        for statement in read_statements(problem, question)
        for name in (statement.name, *statement.inputs)
    ]
    parameters.append(read_question(question))

    vocabularies = [set(hierarchy).union(*hierarchy.values()) for hierarchy in hierarchies]
    known = set().union(*vocabularies)
    mentioned = dict.fromkeys(name for pair in parameters for name in _split(pair, known))
    hierarchy, vocabulary = max(
        zip(hierarchies, vocabularies, strict=True), key=lambda pair: len(pair[1] & set(mentioned))
    )
    if strays := [name for name in mentioned if name not in vocabulary]:
        raise UserError(
            f"{excerpt(strays[0])} is not of the hierarchy {' > '.join(hierarchy)}; "
            "a problem takes all its names from one"
        )

    layers = [
        (category, [item for item in items if item in mentioned])
        for category, items in hierarchy.items()
    ]
    used = [i for i, (category, items) in enumerate(layers) if items or category in mentioned]
    return dict(layers[used[0] : used[-1] + 1])


def _split(parameter: str, known: set[str]) -> tuple[str, str]:
    """Cuts "A's B" in two. Either name may hold an `'s` of its own."""
    pieces = parameter.split("'s ")
    cuts = [("'s ".join(pieces[:i]), "'s ".join(pieces[i:])) for i in range(1, len(pieces))]
    if not cuts:
        raise UserError(f"{excerpt(parameter)} is not a parameter; write it as A's B")
    best = max(cuts, key=lambda cut: len(known.intersection(cut)))
    for name in best:
        if name not in known:
            raise UserError(f"unknown name {excerpt(name)}; use the world's items and categories")
    return best

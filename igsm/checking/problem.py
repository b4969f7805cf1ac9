"""A problem's parameters, their formulas and their values, worked out from its text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise, permutations
from typing import Any

from igsm.checking.readings import Layers, Names, possible_layers
from igsm.checking.statements import (
    Statement,
    asks_for_plan,
    owner_and_owned,
    read_question,
    read_statements,
)
from igsm.checking.text import MAX_DIGITS, excerpt, tidy
from igsm.errors import UserError

DEFAULT_MODULUS = 23


class Kind(StrEnum):
    INSTANCE = "instance"
    ABSTRACT = "abstract"
    NO_EDGE = "no edge"  # adjacent items that the problem does not join: the value is 0


# A coefficient, and the parameters that it multiplies.
Term = tuple[int, tuple[str, ...]]


@dataclass(slots=True)
class Parameter:
    """`owner's owned`, where `owned` is an item or a category. Its value is the sum of `terms`."""

    owner: str
    owned: str
    kind: Kind
    inputs: tuple[str, ...] = ()
    terms: tuple[Term, ...] = ()
    operations: int = 1


@dataclass(frozen=True)
class ParsedProblem:
    """Parameters go by their names, "A's B"."""

    layers: dict[str, list[str]]
    modulus: int
    parameters: dict[str, Parameter]
    values: dict[str, int]  # of every parameter, each after its inputs
    question: str
    needed: frozenset[str]  # the question, and all that it depends on
    is_plan: bool = False  # it has no numbers, so its values and its `op` mean nothing

    @property
    def answer(self) -> int:
        return self.values[self.question]

    @property
    def abstract(self) -> frozenset[str]:
        return frozenset(name for name, p in self.parameters.items() if p.kind is Kind.ABSTRACT)

    @property
    def heights(self) -> dict[str, int]:
        """0 for a parameter with no inputs, and else one more than its tallest input."""
        heights: dict[str, int] = {}
        for name in self.values:
            inputs = self.parameters[name].inputs
            heights[name] = 1 + max((heights[each] for each in inputs), default=-1)
        return heights

    @property
    def height(self) -> int:
        return self.heights[self.question]

    @property
    def op(self) -> int:
        return sum(self.parameters[name].operations for name in self.needed)


def parse_problem(record: Mapping[str, Any], names: Names | None = None) -> ParsedProblem:
    """Reads `problem`, `question` and, if present, `layers` and `modulus`. Raises `UserError`.

    With no `layers`, the categories are those of `names`, or else the paper's.
    """
    first, *others = readings_of(record, names)
    if any((x.answer, x.needed) != (first.answer, first.needed) for x in others):
        raise ambiguous([first, *others])
    return first


def readings_of(
    record: Mapping[str, Any], names: Names | None, output: str = ""
) -> list[ParsedProblem]:
    """One, unless the record has no `layers`, and it or the `output` names a category.

    Those that give the record's own `answer` rule out the others.
    """
    if not isinstance(record, Mapping):
        raise UserError("a record is a JSON object, with `problem` and `question`")
    problem, asked = _text(record, "problem"), _text(record, "question")
    statements, question = read_statements(problem, asked), read_question(asked)
    is_plan, modulus = asks_for_plan(asked), _modulus(record)
    if given := _layers(record):
        choices = [_top_first(given, {statement.name for statement in statements})]
    else:
        choices = possible_layers(
            statements, question, None if is_plan else owner_and_owned(asked), names
        )
        text = f"{problem} {question} {output}"
        # Readings differ only in the items, and in the layers of the categories that occur.
        distinct: dict[str, Layers] = {}
        for each in choices:
            distinct.setdefault(repr([(f"'s {x}" in text and x, each[x]) for x in each]), each)
        choices = list(distinct.values())
    found, errors = [], []
    for layers in choices:
        try:
            found.append(_parsed(layers, statements, question, modulus, is_plan))
        except UserError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return [each for each in found if each.answer == record.get("answer")] or found


def ambiguous(readings: Sequence[ParsedProblem]) -> UserError:
    ways = " or ".join(dict.fromkeys(" > ".join(each.layers) for each in readings[:4]))
    return UserError(
        f"the problem is ambiguous: its layers may be {ways}, and that changes the result; give "
        "the record its `layers`, or list the items in a names file"
    )


def _parsed(
    layers: dict[str, list[str]],
    statements: list[Statement],
    question: str,
    modulus: int,
    is_plan: bool,
) -> ParsedProblem:
    parameters = _parameters(layers, statements, modulus)
    if question not in parameters:
        raise UserError(f"the question asks for {excerpt(question)}, which `layers` lacks")
    values: dict[str, int] = {}
    _evaluate([question], parameters, modulus, values)
    needed = frozenset(values)
    _evaluate(parameters, parameters, modulus, values)
    return ParsedProblem(layers, modulus, parameters, values, question, needed, is_plan)


def _text(record: Mapping[str, Any], key: str) -> str:
    text = record.get(key)
    if not isinstance(text, str):
        raise UserError(f"the record needs `{key}`, as text")
    return text


def _modulus(record: Mapping[str, Any]) -> int:
    modulus = record.get("modulus")
    if modulus is None:
        return DEFAULT_MODULUS
    if isinstance(modulus, float) and modulus.is_integer():  # as from a column with gaps
        modulus = int(modulus)
    if not isinstance(modulus, int) or not 2 <= modulus <= 10**MAX_DIGITS:
        raise UserError(f"`modulus` must be an integer from 2 to 10^{MAX_DIGITS}")
    return modulus


def _layers(record: Mapping[str, Any]) -> dict[str, list[str]]:
    given = record.get("layers")
    if isinstance(given, Mapping):  # Arrow gives each record the categories of all
        given = {category: items for category, items in given.items() if items is not None}
    if given is None or given == {}:
        return {}
    if not isinstance(given, Mapping) or len(given) < 2:
        raise UserError("`layers` must be two or more {category: [items]}, top first")
    layers = {}
    for category, items in given.items():
        if not isinstance(items, list | tuple):
            raise UserError(f"`layers` must have a list of items under {excerpt(category)}")
        layers[_name(category)] = [_name(item) for item in items]
    return layers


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


def _parameters(
    layers: dict[str, list[str]], statements: list[Statement], modulus: int
) -> dict[str, Parameter]:
    stated = {}
    for statement in statements:
        if statement.name in stated:
            raise UserError(f"the problem states {excerpt(statement.name)} twice; keep one")
        stated[statement.name] = statement

    named = []
    categories, items = list(layers), list(layers.values())
    for depth in range(len(items) - 1):
        children, lower_categories = items[depth + 1], categories[depth + 1 :]
        for owner in items[depth]:
            edges = {}
            for child in children:
                name = f"{owner}'s {child}"
                if name in stated:
                    edges[name] = child
                    named.append((name, _instance(owner, child, stated.pop(name), modulus)))
                else:
                    named.append((name, Parameter(owner, child, Kind.NO_EDGE)))
            for level, category in enumerate(lower_categories, 1):
                named.append((f"{owner}'s {category}", _abstract(owner, category, level, edges)))
    parameters = dict(named)
    if len(parameters) < len(named):
        twice = next(name for name, parameter in named if parameters[name] is not parameter)
        raise UserError(f"{excerpt(twice)} names two parameters; make `layers` distinct")
    if stated:
        raise UserError(
            f"the problem states {excerpt(next(iter(stated)))}, "
            "which is not a pair of items from adjacent `layers`, top layer first"
        )
    return parameters


def _instance(owner: str, child: str, statement: Statement, modulus: int) -> Parameter:
    name, inputs, number, times, difference = statement
    factor = 1
    terms: list[Term] = []
    if number is not None:
        if number >= modulus:
            raise UserError(
                f"{excerpt(name)} is stated with {number}, but numbers run from 0 to "
                f"{modulus - 1}; give the record its `modulus`"
            )
        if times:
            factor = number
        else:
            terms.append((number, ()))
    for source in inputs:
        terms.append((factor, (source,)))
        if difference:
            factor = -factor
    operations = max(1, len(inputs) - (number is None))
    return Parameter(owner, child, Kind.INSTANCE, inputs, tuple(terms), operations)


def _abstract(owner: str, category: str, level: int, edges: dict[str, str]) -> Parameter:
    inputs: tuple[str, ...] = ()
    terms = []
    for edge, child in edges.items():
        factors = (edge,) if level == 1 else (edge, f"{child}'s {category}")
        inputs += factors
        terms.append((1, factors))
    return Parameter(owner, category, Kind.ABSTRACT, inputs, tuple(terms), max(1, len(inputs) - 1))


def _evaluate(
    names: Iterable[str], parameters: dict[str, Parameter], modulus: int, values: dict[str, int]
) -> None:
    """Adds to `values` the named parameters and all that they depend on."""
    entered = set()
    for root in names:
        path = [] if root in values else [root]
        while path:
            parameter = parameters[path[-1]]
            for source in parameter.inputs:
                if source not in values:
                    if source not in parameters:
                        raise UserError(f"the problem uses {excerpt(source)}, which `layers` lacks")
                    if source in entered:
                        raise UserError(f"{excerpt(source)} depends on itself, so it has no value")
                    entered.add(source)
                    path.append(source)
                    break
            else:
                total = 0
                for product, factors in parameter.terms:
                    for factor in factors:
                        product *= values[factor]
                    total += product
                values[path.pop()] = total % modulus

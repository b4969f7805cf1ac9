"""A problem's parameters, their formulas and their values, worked out from its text."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from igsm.checking.statements import Statement
from igsm.checking.text import excerpt
from igsm.errors import UserError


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
    def distractors(self) -> int:
        """How many stated parameters the question does not need."""
        unneeded = (each for name, each in self.parameters.items() if name not in self.needed)
        return sum(each.kind is Kind.INSTANCE for each in unneeded)

    @functools.cached_property
    def mentioned(self) -> list[str]:
        """The stated parameters, the question and all that they use, each after its inputs."""
        found = {name for name, each in self.parameters.items() if each.kind is Kind.INSTANCE}
        found.add(self.question)
        for name in reversed(self.values):
            if name in found:
                found.update(self.parameters[name].inputs)
        return [name for name in self.values if name in found]

    @property
    def distances(self) -> dict[str, int]:
        """Of each needed parameter: the length of its shortest path from the question."""
        distances, reached = {self.question: 0}, [self.question]
        for name in reached:
            for each in self.parameters[name].inputs:
                if each not in distances:
                    distances[each] = distances[name] + 1
                    reached.append(each)
        return distances

    @property
    def op(self) -> int:
        return sum(self.parameters[name].operations for name in self.needed)


def build_problem(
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
                f"{modulus - 1}; give the record its `modulus`, or use --modulus"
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

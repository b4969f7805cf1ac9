"""Turns a problem's arrays into pieces of text, and those into token ids."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from igsm.data.graphs.dependencies import direct_inputs
from igsm.data.graphs.formulas import MAX_INPUTS, NO_NUMBER
from igsm.data.graphs.operations import ADD, COPY, THE_NUMBER
from igsm.data.graphs.parameters import is_instance, unpack
from igsm.data.graphs.problems import Problems
from igsm.data.graphs.structure import Names
from igsm.data.integers.bitsets import NONE, at
from igsm.data.integers.concatenation import EMPTY, MAX_LENGTH, concatenate
from igsm.data.kinds import PLANNING, WHOLE_SOLUTIONS
from igsm.data.settings import ProblemSet, Style, World
from igsm.data.source import Capacity, most_retries
from igsm.data.text.phrasebook import phrasebook, piece
from igsm.data.text.vocabulary import vocabulary
from igsm.language.phrases import Phrase
from igsm.language.uses import Use

FIXED = -1  # in `places_earlier`: a retry's token, whose place no step could have taken


class Role(enum.IntEnum):
    """What a token is part of. The solution includes the answer and the end marker."""

    PADDING = 0
    PROBLEM = 1
    SOLUTION = 2
    MISTAKE = 3  # what a retry takes back; its "BACK." belongs to the solution
    QUESTION = 4  # a question's first token, in rows whose problems have several


class Pieces(NamedTuple):
    """A stretch of each problem's text."""

    numbers: Array  # [pieces, lanes], in the phrasebook
    roles: np.ndarray  # [pieces]
    places_earlier: Array  # [pieces, lanes]: how many places earlier a plan's step could have come

    @staticmethod
    def of(numbers: Array, roles: Role | Sequence[Role] | np.ndarray) -> "Pieces":
        each = np.broadcast_to(np.asarray(roles, np.int32), len(numbers))
        return Pieces(numbers, each, jnp.zeros_like(numbers))

    @staticmethod
    def joined(*parts: "Pieces") -> "Pieces":
        numbers, roles, places_earlier = zip(*parts, strict=True)
        return Pieces(
            jnp.concatenate(numbers), np.concatenate(roles), jnp.concatenate(places_earlier)
        )


def _only(condition: ArrayLike, *pieces: ArrayLike | Phrase) -> list[Array]:
    numbered = (piece(each) if isinstance(each, Phrase) else each for each in pieces)
    return [jnp.where(condition, each, EMPTY) for each in numbered]


def _in_turn(pieces: list[Array]) -> Array:
    """Arrays [sentences, lanes] of first, second, ... pieces, as one run [pieces, lanes]."""
    stacked = jnp.stack(jnp.broadcast_arrays(*pieces), axis=-2)
    return stacked.reshape(-1, stacked.shape[-1])


def parameter_number(world: World, names: Names, parameter: Array) -> Array:
    """Among all the names that the world has for parameters, some of which never occur."""
    category, owner, child = _names_in(names, parameter)
    target = jnp.where(is_instance(parameter), child, world.category_size + (parameter & 3))
    return (category * world.category_size + owner) * (world.category_size + 3) + target


def _names_in(names: Names, parameter: Array) -> tuple[Array, Array, Array]:
    """The owner's category, the owner, and for an instance parameter the item that it holds."""
    layer, item, target = unpack(parameter)
    items = names.items.reshape(16, -1)
    owner, child = at(items, 4 * layer + item), at(items, 4 * (layer + 1) + target)
    return names.top_category + layer, owner, child


def mention(
    world: World, names: Names, parameter: Array, use: Use = Use.OPERAND
) -> tuple[Array, Array]:
    """The two pieces of "A's B"."""
    book = phrasebook(world)
    if world.whole_parameters:
        number = parameter_number(world, names, parameter)
        number = len(Use) * number + use if world.has_token_per_use else number
        return book.owners + number, jnp.zeros_like(number)
    category, owner, child = _names_in(names, parameter)
    stride = world.category_size + 1
    category_below = (unpack(parameter)[2] - 3) * stride + world.category_size
    owned = jnp.where(is_instance(parameter), stride + child, category_below)
    return book.owners + category * stride + owner, book.names + category * stride + owned


def _use(world: World, problems: Problems, parameter: Array, use: Use) -> Array:
    return jnp.where(parameter != NONE, mention(world, problems.names, parameter, use)[0], EMPTY)


def _statements(world: World, problems: Problems) -> Array:
    book, sentences = phrasebook(world), problems.sentences
    present, count = sentences.parameter != NONE, sentences.input_count()
    subject = mention(world, problems.names, sentences.parameter, Use.SUBJECT)
    pieces = _only(present, Phrase.STATE, *subject, Phrase.EQUALS)
    pieces += _only(sentences.joint != NO_NUMBER, book.numbers + sentences.number)
    for place, parameter in enumerate(sentences.inputs):
        before = jnp.where(place == count - 1, piece(Phrase.FINAL), piece(Phrase.FURTHER))
        if place == 0:
            before = book.lead_ins + 3 * sentences.joint + (count > 1) + sentences.difference
        pieces += _only(place < count, before, *mention(world, problems.names, parameter))
    return _in_turn(pieces + _only(present, Phrase.FULL_STOP))


def _question(world: World, problems: Problems) -> Array:
    book = phrasebook(world)
    owner, owned = mention(world, problems.names, problems.question[None], Use.QUESTION)
    if world.whole_parameters:
        return _in_turn(_only(True, Phrase.HOW_MANY, owner, Phrase.HAVE))
    plain_owner = owner - book.owners + book.names
    return _in_turn(_only(True, Phrase.HOW_MANY, owned, Phrase.DOES, plain_owner, Phrase.HAVE))


def _solution(world: World, problems: Problems) -> Pieces:
    book, operations, values = phrasebook(world), problems.operations, problems.values
    present = operations.parameter != NONE
    opens, direct = present & operations.first, world.names_operands

    def variable(number: Array) -> Array:
        if not direct:
            return book.letters + at(problems.letters, number)
        # A parameter's variable has the number of its first operation.
        parameter, _ = mention(world, problems.names, at(operations.parameter, number))
        intermediate = number - operations.step_variable - 1
        return jnp.where(intermediate < 0, parameter, book.letters + intermediate)

    pieces: list[Array] = []
    for mistakes in problems.mistakes:
        mistake = at(mistakes, operations.step)
        begun = (Phrase.DEFINE, *mention(world, problems.names, mistake, Use.STEP), Phrase.AS)
        pieces += _only(opens & (mistake != NONE), *begun, Phrase.BACK)
    roles = ([Role.MISTAKE] * 4 + [Role.SOLUTION]) * len(problems.mistakes)

    subject = mention(world, problems.names, operations.parameter, Use.STEP)
    pieces += _only(opens, Phrase.DEFINE, *subject, Phrase.AS)
    pieces += _only(opens & (not direct), variable(operations.step_variable))
    joint = jnp.where(operations.last, piece(Phrase.SO), piece(Phrase.THEN))
    pieces += _only(present & ~(direct & operations.first & operations.last), joint)
    pieces += _only(present & ~(direct & operations.last), variable(operations.variable))
    number = book.numbers + operations.number
    left = jnp.where(operations.left == THE_NUMBER, number, variable(operations.left))
    pieces += _only(present, Phrase.IS, left)
    sign = piece(Phrase.PLUS) + operations.operator - ADD
    numbers = (book.numbers + values.left, sign, book.numbers + values.right)
    binary = present & (operations.operator >= ADD)
    pieces += _only(binary, sign, variable(operations.right), Phrase.IS, *numbers)
    pieces += _only(
        present & (operations.operator >= COPY), Phrase.IS, book.numbers + values.result
    )
    pieces += _only(present & operations.last, Phrase.FULL_STOP)
    roles += [Role.SOLUTION] * (len(pieces) - len(roles))
    return Pieces.of(_in_turn(pieces), np.tile(roles, len(present)))


def _answer(world: World, problems: Problems) -> Pieces:
    number = phrasebook(world).numbers + problems.answer
    return Pieces.of(_in_turn(_only(problems.found, Phrase.ANSWER, number)), Role.SOLUTION)


def _plan_statements(world: World, problems: Problems) -> Array:
    operands = (_use(world, problems, each, Use.OPERAND) for each in problems.sentences.inputs)
    return _in_turn([_use(world, problems, problems.sentences.parameter, Use.SUBJECT), *operands])


def _plan_question(world: World, problems: Problems) -> Array:
    return _use(world, problems, problems.question[None], Use.QUESTION)


def _plan(world: World, problems: Problems) -> Pieces:
    order, place = problems.order, jnp.arange(len(problems.order))[:, None]
    inputs = direct_inputs(problems.sentences, problems.structure.edges)
    uses = inputs.map(lambda word: at(word, order)).has(order[:, None])
    earliest = jnp.where(uses, place[:, None] + 1, 0).max(0)
    steps = Pieces.of(_use(world, problems, order, Use.STEP), Role.SOLUTION)
    if not len(problems.mistakes):
        return steps._replace(places_earlier=place - earliest)

    pieces, back = [], len(phrasebook(world).texts) - 1
    for mistakes in problems.mistakes:
        pieces += _only(mistakes != NONE, _use(world, problems, mistakes, Use.STEP), back)
    place += 2 * (problems.mistakes != NONE).sum(0).cumsum(0)
    places_earlier = [jnp.full_like(order, FIXED)] * len(pieces) + [place - at(place, earliest)]
    roles = [Role.MISTAKE, Role.SOLUTION] * len(problems.mistakes) + [Role.SOLUTION]
    return Pieces(
        _in_turn([*pieces, steps.numbers]),
        np.tile(np.asarray(roles, np.int32), len(order)),
        _in_turn(places_earlier),
    )


class _Writer(NamedTuple):
    """How one kind of problem is put into pieces."""

    statements: Callable[[World, Problems], Array]
    question: Callable[[World, Problems], Array]
    solution: Sequence[Callable[[World, Problems], Pieces]]  # its parts, with any answer last


_WRITERS = {
    WHOLE_SOLUTIONS: _Writer(_statements, _question, (_solution, _answer)),
    PLANNING: _Writer(_plan_statements, _plan_question, (_plan,)),
}


def _marker(problems: Problems, phrase: Phrase, role: Role) -> Pieces:
    return Pieces.of(jnp.full((1, len(problems.found)), piece(phrase)), role)


def _answered(style: Style, problems: Problems) -> Pieces:
    """What follows the statements and the question, but for the end marker."""
    parts = _WRITERS[style.world.kind].solution[-1 if style.answer_only else 0 :]
    opening = _marker(problems, Phrase.SOLUTION, Role.PROBLEM)
    return Pieces.joined(opening, *(part(style.world, problems) for part in parts))


def _asked_and_answered(style: Style, problems: Problems) -> Pieces:
    question = _WRITERS[style.world.kind].question(style.world, problems)
    roles = [Role.QUESTION] + [Role.PROBLEM] * (len(question) - 1)
    pieces = Pieces.joined(Pieces.of(question, roles), _answered(style, problems))
    return pieces._replace(numbers=jnp.where(problems.found, pieces.numbers, EMPTY))


def text_pieces_of(style: Style, problems: Problems, further: Problems | None = None) -> Pieces:
    """Each problem's pieces. Its `further` questions and their solutions come before its end."""
    world, writer = style.world, _WRITERS[style.world.kind]
    statements = Pieces.of(writer.statements(world, problems), Role.PROBLEM)
    if further is None:
        posed = {"p": statements, "q": Pieces.of(writer.question(world, problems), Role.PROBLEM)}
        parts = [*(posed[part] for part in style.format), _answered(style, problems)]
    else:
        parts = [
            statements,
            _asked_and_answered(style, problems),
            _one_after_another(style, further),
        ]
    start = _marker(problems, Phrase.PROBLEM, Role.PROBLEM)
    return Pieces.joined(start, *parts, _marker(problems, Phrase.END, Role.SOLUTION))


def _one_after_another(style: Style, further: Problems) -> Pieces:
    count, lanes = further.found.shape
    side_by_side = jax.tree.map(
        lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], count * lanes), further
    )
    numbers, roles, places_earlier = _asked_and_answered(style, side_by_side)
    numbers, places_earlier = (
        x.reshape(-1, count, lanes).swapaxes(0, 1).reshape(-1, lanes)
        for x in (numbers, places_earlier)
    )
    return Pieces(numbers, np.tile(roles, count), places_earlier)


@functools.partial(jax.jit, static_argnames=("style", "width"))
def tokens_of(style: Style, problems: Problems, width: int) -> tuple[Array, Array]:
    """Token ids [lanes, width], padded with the end marker, and the lengths before any cut."""
    words = vocabulary(style.world)
    pieces = text_pieces_of(style, problems).numbers

    def spell_block(block: Array) -> tuple[Array, Array]:
        tokens, lengths = concatenate(words.table, block, width)
        return jnp.where(jnp.arange(width) < lengths[:, None], tokens.T, words.end), lengths

    # A few lanes at a time stay in a CPU's cache, which the transposition needs.
    blocks = pieces.reshape(len(pieces), -1, math.gcd(pieces.shape[1], 32)).swapaxes(0, 1)
    tokens, lengths = jax.lax.map(spell_block, blocks)
    return tokens.reshape(-1, width), lengths.ravel()


def longest_mention(world: World) -> int:
    book, lengths = phrasebook(world), vocabulary(world).table.spans >> 16
    return int(lengths[book.owners :].max() + lengths[book.names : book.owners].max(initial=0))


def longest_problem(problems: ProblemSet, capacity: Capacity | None = None) -> int:
    """A number of tokens that holds any problem of the set."""
    capacity = capacity or Capacity.covering(problems)
    retries = most_retries(problems.retry_rate, capacity.solution)
    if problems.world.kind.is_plan:
        return capacity.ip * (1 + MAX_INPUTS) + capacity.solution + 2 * retries + 2
    book = phrasebook(problems.world)
    lengths = vocabulary(problems.world).table.spans >> 16
    name = longest_mention(problems.world)

    def length(*phrases: Phrase) -> int:
        return sum(int(lengths[piece(phrase)]) for phrase in phrases)

    lead_in = int(lengths[book.lead_ins : book.letters].max())
    sentence = length(Phrase.STATE, Phrase.EQUALS, Phrase.FULL_STOP) + name + 1 + lead_in
    sentence += MAX_INPUTS * name + (MAX_INPUTS - 1) * length(Phrase.FINAL)
    question = length(Phrase.HOW_MANY, Phrase.DOES, Phrase.HAVE) + name
    opening = length(Phrase.DEFINE, Phrase.AS) + name
    operation = opening + length(Phrase.SO, Phrase.FULL_STOP) + 12
    total = capacity.ip * sentence + question + capacity.solution * operation
    return min(total + retries * (opening + length(Phrase.BACK)) + 5, MAX_LENGTH)

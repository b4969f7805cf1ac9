"""A problem's arrays, as pieces of text and then as tokens."""

import enum
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from igsm.data.graphs.formulas import MAX_INPUTS, NO_NUMBER
from igsm.data.graphs.operations import ADD, COPY, THE_NUMBER
from igsm.data.graphs.parameters import is_instance, unpack
from igsm.data.graphs.problems import Problems
from igsm.data.graphs.structure import Names
from igsm.data.integers.bitsets import NONE, at
from igsm.data.integers.concatenation import EMPTY, MAX_LENGTH, concatenate
from igsm.data.settings import ProblemSet, Style, World
from igsm.data.source import Capacity, most_retries
from igsm.data.text.phrasebook import phrasebook, piece
from igsm.data.text.vocabulary import vocabulary
from igsm.data.text.wording import Phrase


class Role(enum.IntEnum):
    """What a token is part of. The solution includes the answer and the end marker."""

    PADDING = 0
    PROBLEM = 1
    SOLUTION = 2
    MISTAKE = 3  # a retry's "Define A's B as"; its "BACK." belongs to the solution


def _only(condition: ArrayLike, *pieces: ArrayLike | Phrase) -> list[Array]:
    numbered = (piece(each) if isinstance(each, Phrase) else each for each in pieces)
    return [jnp.where(condition, each, EMPTY) for each in numbered]


def _in_turn(pieces: list[Array]) -> Array:
    """Arrays [sentences, lanes] of first, second, ... pieces, as one run [pieces, lanes]."""
    stacked = jnp.stack(jnp.broadcast_arrays(*pieces), axis=-2)
    return stacked.reshape(-1, stacked.shape[-1])


def mention(world: World, names: Names, parameter: Array) -> tuple[Array, Array]:
    """The two pieces of "A's B"."""
    book = phrasebook(world)
    layer, item, target = unpack(parameter)
    items = names.items.reshape(16, -1)
    category, owner = names.top_category + layer, at(items, 4 * layer + item)
    child, instance = at(items, 4 * (layer + 1) + target), is_instance(parameter)
    if world.whole_parameters:
        first = book.owners + (category * world.category_size + owner) * (world.category_size + 3)
        return first + jnp.where(instance, child, world.category_size + target - 4), jnp.zeros_like(
            first
        )
    stride = world.category_size + 1
    owned = jnp.where(instance, stride + child, (target - 3) * stride + world.category_size)
    return book.owners + category * stride + owner, book.names + category * stride + owned


def _statements(world: World, problems: Problems) -> Array:
    book, sentences = phrasebook(world), problems.sentences
    present, count = sentences.parameter != NONE, sentences.input_count()
    subject = mention(world, problems.names, sentences.parameter)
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
    owner, owned = mention(world, problems.names, problems.question[None])
    if world.whole_parameters:
        return _in_turn(_only(True, Phrase.HOW_MANY, owner, Phrase.HAVE))
    plain_owner = owner - book.owners + book.names
    return _in_turn(_only(True, Phrase.HOW_MANY, owned, Phrase.DOES, plain_owner, Phrase.HAVE))


def _solution(world: World, problems: Problems) -> tuple[Array, np.ndarray]:
    book, operations, values = phrasebook(world), problems.operations, problems.values
    present = operations.parameter != NONE
    opens, direct = present & operations.first, world.tokens == "direct"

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
        begun = (Phrase.DEFINE, *mention(world, problems.names, mistake), Phrase.AS)
        pieces += _only(opens & (mistake != NONE), *begun, Phrase.BACK)
    roles = ([Role.MISTAKE] * 4 + [Role.SOLUTION]) * len(problems.mistakes)

    subject = mention(world, problems.names, operations.parameter)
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
    return _in_turn(pieces), np.tile(roles, len(present))


def text_pieces_of(style: Style, problems: Problems) -> tuple[Array, np.ndarray]:
    """Each problem's pieces, [pieces, lanes], and their roles, [pieces]."""
    world = style.world

    def fixed(*pieces: Array | Phrase) -> Array:
        return _in_turn(_only(jnp.ones_like(problems.found), *pieces))

    parts = {"p": _statements(world, problems), "q": _question(world, problems)}
    prompt = [
        fixed(Phrase.PROBLEM),
        *(parts[part] for part in style.format),
        fixed(Phrase.SOLUTION),
    ]
    solution, roles = _solution(world, problems)
    answer = fixed(Phrase.ANSWER, phrasebook(world).numbers + problems.answer, Phrase.END)
    roles = np.concatenate([[Role.PROBLEM] * sum(map(len, prompt)), roles, [Role.SOLUTION] * 3])
    return jnp.concatenate([*prompt, solution, answer]), roles.astype(np.int32)


@functools.partial(jax.jit, static_argnames=("style", "width"))
def tokens_of(style: Style, problems: Problems, width: int) -> tuple[Array, Array]:
    """Token ids [lanes, width], padded with the end marker, and the lengths before any cut."""
    words = vocabulary(style.world)
    pieces = text_pieces_of(style, problems)[0]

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
    retries = most_retries(problems.retry_rate, capacity.solution)
    total = capacity.ip * sentence + question + capacity.solution * operation
    return min(total + retries * (opening + length(Phrase.BACK)) + 5, MAX_LENGTH)

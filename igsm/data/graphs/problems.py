"""Draws whole problems, as arrays. The last axis of each is the *lanes*: one for each problem."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from igsm.data.graphs.buckets import bucket_of
from igsm.data.graphs.formulas import Formulas, define_unneeded
from igsm.data.graphs.operations import Operations, Values, compute, operations_of
from igsm.data.graphs.questions import Askable, further_questions, reask
from igsm.data.graphs.retries import draw_mistakes
from igsm.data.graphs.search import Core, search
from igsm.data.graphs.sizes import draw_target
from igsm.data.graphs.structure import Names, Structure, draw_names
from igsm.data.integers.bitsets import NONE, BitSet
from igsm.data.integers.draws import Key, Purpose
from igsm.data.settings import MAX_OP
from igsm.data.source import Source

# Far more than any set that `feasibility.check_feasible` lets through comes near.
MAX_ROUNDS = 100_000
_FURTHER, _REASKED = 1001, 1002  # children of a problem's key that `search` never takes
_REASK_TRIES = 8  # about one in four has a template of the test buckets


class Problems(NamedTuple):
    found: Array  # false if the search gave up, and the rest is meaningless
    structure: Structure
    names: Names
    sentences: Formulas  # in the order of the text
    order: Array  # [steps, lanes]: the solution's parameters, then NONE
    operations: Operations
    values: Values
    letters: Array  # [op, lanes]: of each variable
    mistakes: Array  # [retries, steps, lanes]
    bucket: Array

    @property
    def op(self) -> Array:
        return (self.operations.parameter != NONE).sum(0)

    def _at_last_operation(self, field: Array) -> Array:
        return jnp.where(jnp.arange(len(field))[:, None] == self.op - 1, field, 0).sum(0)

    @property
    def question(self) -> Array:
        return self._at_last_operation(self.operations.parameter)

    @property
    def answer(self) -> Array:
        return self._at_last_operation(self.values.result)


@jax.jit
def find_cores(
    source: Source, index: Array, place: Array, op: Array, max_rounds: Array
) -> tuple[Key, Core, Array]:
    """Each problem's key, its core, and whether it was found. An `op` above 0 is the target."""
    key = source.key.child(index, place)
    return key, *search(source, key, jnp.where(op > 0, op, draw_target(source, key)), max_rounds)


def _solution(
    source: Source, key: Key, structure: Structure, sentences: Formulas, steps: Formulas
) -> tuple[Array, Operations, Values, Array, Array]:
    """The fields of `Problems` from `order` to `mistakes`."""
    order, operations = steps.parameter, operations_of(steps, structure.edges)
    alphabet = BitSet.full(key.low.shape, 2**MAX_OP - 1)
    letters = alphabet.sample(lambda turn: key.bits(Purpose.LETTER, turn), len(order))
    letters = jnp.where(source.ordered_letters, jnp.arange(len(order))[:, None], letters)
    mistakes = jnp.zeros((0, *order.shape), jnp.int32)
    if source.capacity.retries:
        mistakes = draw_mistakes(source, key, structure, sentences, order)
    return order, operations, compute(operations, source.modulus), letters, mistakes


def _reask_within_set(
    source: Source, key: Key, structure: Structure, sentences: Formulas, first_order: Array
) -> Array:
    """The steps of a new question with an `op` and a bucket of the set, or else `first_order`."""
    askable = Askable.of(structure, sentences)
    questions = askable.with_op_of(source)

    def ask(turn: Array, order: Array) -> Array:
        turn_key = key.child(turn, _REASKED)
        new = askable.order(turn_key, questions.pick(turn_key.bits(Purpose.QUESTION)), len(order))
        bucket = bucket_of(operations_of(sentences.select(new), structure.edges))
        return jnp.where(source.has_bucket(bucket), new, order)

    return jax.lax.fori_loop(0, _REASK_TRIES, ask, first_order)


@jax.jit
def complete(source: Source, key: Key, core: Core, found: Array) -> Problems:
    capacity = source.capacity
    structure, steps, bucket = core
    unneeded = define_unneeded(key, structure, steps.parameter, source.modulus, capacity.ip)
    definitions: Formulas = jax.tree.map(lambda *parts: jnp.concatenate(parts), steps, unneeded)
    shuffled = structure.edges.sample(lambda turn: key.bits(Purpose.SENTENCE, turn), capacity.ip)
    sentences = definitions.select(shuffled)

    if source.reasks_within_set:
        order = _reask_within_set(source, key, structure, sentences, steps.parameter)
        steps = sentences.select(order)
    elif capacity.reask:
        longer = ((0, capacity.solution - capacity.op), (0, 0))
        first_order = jnp.pad(steps.parameter, longer, constant_values=NONE)
        askable = Askable.of(structure, sentences)
        new_order = askable.order(key, reask(key, askable), capacity.solution)
        steps = sentences.select(jnp.where(source.reask, new_order, first_order))
    solution = _solution(source, key, structure, sentences, steps)
    if capacity.reask:
        bucket = bucket_of(solution[1])
    names = draw_names(source, key, structure)
    return Problems(found, structure, names, sentences, *solution, bucket)


def draw_problems(source: Source, index: ArrayLike, place: ArrayLike = 0) -> Problems:
    """Problems (index, place) of the source, where `place` counts along a training row.

    Called outside `jax.jit` these are two programs, and the costly first is widely shared.
    """
    zeros = np.zeros(np.shape(index), np.int32)
    return complete(source, *find_cores(source, index, place + zeros, zeros, np.int32(MAX_ROUNDS)))


def ask_further(
    source: Source, index: Array, place: Array, drawn: Problems, count: int
) -> Problems:
    """The `drawn` problems with `count` other questions each, along a new first axis.

    One is not `found` if the problem has no more, or if its template is of another split.
    """
    key, structure, sentences = source.key.child(index, place), drawn.structure, drawn.sentences
    askable = Askable.of(structure, sentences)

    def ask(asked: tuple[Array, Array]) -> Problems:
        number, question = asked
        question_key = key.child(number, _FURTHER)
        steps = sentences.select(askable.order(question_key, question, source.capacity.op))
        solution = _solution(source, question_key, structure, sentences, steps)
        bucket = bucket_of(solution[1])
        found = (question != NONE) & source.has_bucket(bucket)
        return Problems(found, structure, drawn.names, sentences, *solution, bucket)

    questions = further_questions(source, key, askable, drawn.question, count)
    return jax.lax.map(ask, (jnp.arange(count), questions))

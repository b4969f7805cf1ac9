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
from igsm.data.graphs.search import Core, search
from igsm.data.graphs.sizes import draw_target
from igsm.data.graphs.structure import Names, Structure, draw_names
from igsm.data.graphs.variants import draw_mistakes, reask
from igsm.data.integers.bitsets import NONE, BitSet
from igsm.data.integers.draws import Key, Purpose
from igsm.data.settings import MAX_OP
from igsm.data.source import Source

# Far more than any set that `feasibility.check_feasible` lets through comes near.
MAX_ROUNDS = 100_000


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


@jax.jit
def _complete(source: Source, key: Key, core: Core, found: Array) -> Problems:
    capacity = source.capacity
    structure, steps, bucket = core
    unneeded = define_unneeded(key, structure, steps.parameter, source.modulus, capacity.ip)
    definitions: Formulas = jax.tree.map(lambda *parts: jnp.concatenate(parts), steps, unneeded)
    shuffled = structure.edges.sample(lambda turn: key.bits(Purpose.SENTENCE, turn), capacity.ip)
    sentences = definitions.select(shuffled)

    if capacity.reask:
        longer = ((0, capacity.solution - capacity.op), (0, 0))
        first_order = jnp.pad(steps.parameter, longer, constant_values=NONE)
        new_order = reask(key, structure, sentences, capacity.solution)
        steps = sentences.select(jnp.where(source.reask, new_order, first_order))
    order = steps.parameter
    operations = operations_of(steps, structure.edges)
    if capacity.reask:
        bucket = bucket_of(operations)

    alphabet = BitSet.full(found.shape, 2**MAX_OP - 1)
    letters = alphabet.sample(lambda turn: key.bits(Purpose.LETTER, turn), len(order))
    letters = jnp.where(source.ordered_letters, jnp.arange(len(order))[:, None], letters)
    mistakes = jnp.zeros((0, *order.shape), jnp.int32)
    if capacity.retries:
        mistakes = draw_mistakes(source, key, structure, sentences, order)
    names = draw_names(source, key, structure)
    values = compute(operations, source.modulus)
    return Problems(
        found, structure, names, sentences, order, operations, values, letters, mistakes, bucket
    )


def draw_problems(source: Source, index: ArrayLike, place: ArrayLike = 0) -> Problems:
    """Problems (index, place) of the source, where `place` counts along a training row.

    Called outside `jax.jit` these are two programs, and the costly first is widely shared.
    """
    zeros = np.zeros(np.shape(index), np.int32)
    return _complete(source, *find_cores(source, index, place + zeros, zeros, np.int32(MAX_ROUNDS)))

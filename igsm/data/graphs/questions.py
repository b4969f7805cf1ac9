"""Other questions about a drawn problem: one in place of its own (reask), or more beside it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from igsm.data.graphs.dependencies import (
    all_dependencies,
    direct_inputs,
    every_slot,
    heights,
    ready,
    set_where,
)
from igsm.data.graphs.formulas import Formulas
from igsm.data.graphs.operations import step_costs
from igsm.data.graphs.parameters import ABSTRACTS, every_parameter
from igsm.data.graphs.structure import Structure
from igsm.data.integers.bitsets import NONE, BitSet
from igsm.data.integers.draws import Key, Purpose
from igsm.data.settings import MAX_OP
from igsm.data.source import Source


class Askable(NamedTuple):
    """What it would take to answer each slot, [slots, lanes]."""

    in_graph: BitSet  # [lanes]: the edges and the totals
    inputs: BitSet
    needs: BitSet  # the slot itself too
    op: Array

    @staticmethod
    def of(structure: Structure, sentences: Formulas) -> "Askable":
        edges, slots = structure.edges, every_slot(sentences.parameter.shape[1])
        inputs = direct_inputs(sentences, edges)
        needs = all_dependencies(inputs) | BitSet.of(slots)
        op = jnp.where(needs.dense(), step_costs(sentences.select(slots), edges).T, 0).sum(-1)
        in_graph = edges | every_parameter(structure.widths).masked(ABSTRACTS)
        return Askable(in_graph, inputs, needs, op)

    def with_op_of(self, source: Source) -> BitSet:
        """The questions whose `op` is not held out."""
        return self.in_graph & set_where(source.ops.has(self.op))

    def order(self, key: Key, question: Array, capacity: int) -> Array:
        """The parameters that the question needs, [capacity, lanes], in a random valid order."""
        slots = every_slot(len(question))
        needed = self.needs.map(lambda word: jnp.where(slots == question, word, 0).sum(0))

        def define(known: BitSet, turn: Array) -> tuple[BitSet, Array]:
            parameter = (ready(self.inputs, known) & needed).pick(key.bits(Purpose.STEP, turn))
            return known | BitSet.of(parameter), parameter

        return lax.scan(define, BitSet.full(question.shape), jnp.arange(capacity))[1]


def reask(key: Key, askable: Askable) -> Array:
    return (askable.in_graph & set_where(askable.op <= MAX_OP)).pick(key.bits(Purpose.QUESTION))


def further_questions(
    source: Source, key: Key, askable: Askable, asked: Array, count: int
) -> Array:
    """[count, lanes], all different, then NONE. Each has an input, and an `op` that the set has.

    A height is drawn first, from those still on offer, so that tall questions are not rare.
    """
    height = heights(askable.inputs)
    slots = every_slot(len(asked))

    def take(left: BitSet, turn: Array) -> tuple[BitSet, Array]:
        on_offer = BitSet.collect(jnp.where(left.has(slots), height, NONE))
        as_tall = set_where(height == on_offer.pick(key.bits(Purpose.HEIGHT, turn)))
        question = (left & as_tall).pick(key.bits(Purpose.QUESTION, turn))
        return left - BitSet.of(question), question

    pool = (askable.with_op_of(source) & set_where(height > 0)) - BitSet.of(asked)
    return lax.scan(take, pool, 1 + jnp.arange(count))[1]

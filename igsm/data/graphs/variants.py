"""A new question for a drawn problem (reask), and mistakes taken back (retry)."""

import jax.numpy as jnp
from jax import Array, lax

from igsm.data.graphs.dependencies import (
    all_dependencies,
    direct_inputs,
    every_slot,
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


def reask(key: Key, structure: Structure, sentences: Formulas, capacity: int) -> Array:
    """The parameters that a new question needs, [capacity, lanes], in a random valid order."""
    edges = structure.edges
    slots = every_slot(len(key.low))
    inputs = direct_inputs(sentences, edges)
    needs = all_dependencies(inputs) | BitSet.of(slots)
    own_costs = step_costs(sentences.select(slots), edges)
    costs = jnp.where(needs.dense(), own_costs.T, 0).sum(-1)
    askable = edges | every_parameter(structure.widths).masked(ABSTRACTS)
    question = (askable & set_where(costs <= MAX_OP)).pick(key.bits(Purpose.QUESTION))
    needed = needs.map(lambda word: jnp.where(slots == question, word, 0).sum(0))

    def define(known: BitSet, turn: Array) -> tuple[BitSet, Array]:
        parameter = (ready(inputs, known) & needed).pick(key.bits(Purpose.STEP, turn))
        return known | BitSet.of(parameter), parameter

    return lax.scan(define, BitSet.full(question.shape), jnp.arange(capacity))[1]


def draw_mistakes(
    source: Source, key: Key, structure: Structure, sentences: Formulas, order: Array
) -> Array:
    """The parameters begun and taken back before each step: [retries, steps, lanes], or NONE."""
    inputs = direct_inputs(sentences, structure.edges)
    existing, needed = every_parameter(structure.widths), BitSet.collect(order)

    def tempting(known: BitSet, parameter: Array) -> tuple[BitSet, BitSet]:
        pool = needed.where(source.retry_weak, existing - ready(inputs, known)) - known
        return known | BitSet.of(parameter), pool.where(parameter != NONE)

    pools = lax.scan(tempting, BitSet.full(key.low.shape), order)[1]
    first_turn = 128 * jnp.arange(len(order))[:, None]
    count = source.capacity.retries
    picked = pools.sample(lambda turn: key.bits(Purpose.MISTAKE, first_turn + turn), count)
    turns = first_turn + jnp.arange(count)[:, None, None]
    again = key.bits(Purpose.RETRIES, turns) < source.retry_threshold
    return jnp.where(lax.associative_scan(jnp.logical_and, again), picked, NONE)

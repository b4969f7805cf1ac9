"""The dependency graph over all 96 slots. Its sets are [slots, lanes]."""

import jax.numpy as jnp
from jax import Array, lax

from igsm.data.graphs.formulas import Formulas
from igsm.data.graphs.parameters import inputs_of
from igsm.data.integers.bitsets import SLOTS, BitSet


def every_slot(lanes: int) -> Array:
    return jnp.broadcast_to(jnp.arange(SLOTS)[:, None], (SLOTS, lanes))


def set_where(condition: Array) -> BitSet:
    """The slots at which `condition[slots, lanes]` holds."""
    bits = jnp.uint32(1) << jnp.arange(32, dtype=jnp.uint32)[:, None]
    return BitSet(tuple(jnp.where(part, bits, 0).sum(0) for part in jnp.split(condition, 3)))


def direct_inputs(sentences: Formulas, edges: BitSet) -> BitSet:
    slots = every_slot(sentences.parameter.shape[1])
    stated = BitSet.collect(jnp.stack(sentences.select(slots).inputs))
    return stated | inputs_of(BitSet.of(slots), edges)


def all_dependencies(inputs: BitSet) -> BitSet:
    """What each slot depends on through any chain (Warshall's algorithm)."""

    def through(middle: Array, reached: BitSet) -> BitSet:
        return reached | reached.map(lambda word: word[middle]).where(reached.has(middle))

    return lax.fori_loop(0, SLOTS, through, inputs)


def ready(inputs: BitSet, known: BitSet) -> BitSet:
    """The slots that are not known, though all their inputs are."""
    return set_where(~(inputs - known).any()) - known


def heights(inputs: BitSet) -> Array:
    """0 for a slot with no inputs, and else one more than its tallest input."""

    def climb(state: tuple[BitSet, Array]) -> tuple[BitSet, Array]:
        known, height = state
        known |= ready(inputs, known)
        return known, height + ~known.has(slots)

    slots = every_slot(inputs.words[0].shape[1])
    start = (BitSet.full(slots.shape[1:]), jnp.zeros_like(slots))
    return lax.while_loop(lambda state: ready(inputs, state[0]).any().any(), climb, start)[1]

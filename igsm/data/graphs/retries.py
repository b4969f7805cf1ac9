"""Draws the retries: steps that a solution begins by mistake and takes back."""

import jax.numpy as jnp
from jax import Array, lax

from igsm.data.graphs.dependencies import direct_inputs, ready
from igsm.data.graphs.formulas import Formulas
from igsm.data.graphs.parameters import every_parameter
from igsm.data.graphs.structure import Structure
from igsm.data.integers.bitsets import NONE, BitSet
from igsm.data.integers.draws import Key, Purpose
from igsm.data.source import Source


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

"""Draws the parameters that the question needs, and their order in the solution."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from igsm.data.graphs.parameters import (
    ABSTRACTS,
    every_parameter,
    inputs_of,
    is_instance,
    least_cost,
    of_level,
    with_dependencies,
)
from igsm.data.graphs.sizes import Sizes
from igsm.data.graphs.structure import Structure
from igsm.data.integers.bitsets import NONE, BitSet
from igsm.data.integers.draws import Key, Purpose, below_large

# exp(-g) for g = |N(0, 1)| at 4,096 evenly spaced quantiles, in units of 2**-16.
_DAMPING = np.round(2**16 * np.exp(-special.ndtri(0.5 + (np.arange(4096) + 0.5) / 8192)))


class Backwards(NamedTuple):
    """The needed parameters, the question first."""

    parameters: Array  # [op, lanes], then NONE
    links: Array  # [op, lanes]: the input that each is bound to take, or NONE
    complete: Array  # false if some chosen parameter found no place


def choose_needed(key: Key, sizes: Sizes, structure: Structure) -> BitSet:
    edges = structure.edges
    existing = every_parameter(structure.widths)

    def choose(state: tuple[Array, BitSet, Array]) -> tuple[Array, BitSet, Array]:
        turn, chosen, going = state
        left = sizes.abstract_budget - least_cost(chosen, edges)
        best, climbing = chosen, going
        for level in (1, 2, 3):
            pool = (existing - chosen).masked(of_level(level))
            candidate = BitSet.of(pool.pick(key.bits(Purpose.ABSTRACT, 4 * turn + level)))
            added = with_dependencies(candidate, edges, level) - chosen
            climbing &= least_cost(added, edges) <= left
            best = (chosen | added).where(climbing & pool.any(), best)
        return turn + 1, best, (best - chosen).any()

    start = (jnp.int32(0), BitSet.full(key.low.shape), sizes.promising)
    _, chosen, _ = lax.while_loop(lambda state: state[2].any(), choose, start)
    further = jnp.where(sizes.promising, sizes.budget - least_cost(chosen, edges), 0)
    return chosen | (edges - chosen).subset(lambda turn: key.bits(Purpose.INSTANCE, turn), further)


def _pick_link(key: Key, turn: Array, pool: BitSet, feeding: BitSet, damping: Array) -> Array:
    """A member of the pool, with weight exp(g * ([abstract] + [not feeding])), or NONE."""
    abstract = pool.masked(ABSTRACTS)
    both, neither = abstract - feeding, (pool - abstract) & feeding
    one = pool - both - neither
    end_of_both = both.size().astype(jnp.uint32) << 24
    end_of_one = end_of_both + one.size().astype(jnp.uint32) * (damping << 8)
    total = end_of_one + neither.size().astype(jnp.uint32) * (damping * damping >> 8)
    point = below_large(key.bits(Purpose.LINK, 2 * turn), total)
    kind = both.where(point < end_of_both, one.where(point < end_of_one, neither))
    return kind.pick(key.bits(Purpose.LINK, 2 * turn + 1))


class _Ordering(NamedTuple):
    turn: Array
    unplaced: BitSet
    feeding: BitSet
    placeable: BitSet
    parameters: Array
    links: Array


def order_needed(key: Key, chosen: BitSet, edges: BitSet, capacity: int) -> Backwards:
    link_rate = key.bits(Purpose.LINK_RATE)
    damping = jnp.asarray(_DAMPING, jnp.uint32)[key.bits(Purpose.LINK_BIAS) >> 20]

    def free_among(unplaced: BitSet) -> BitSet:
        return unplaced - inputs_of(unplaced, edges)

    def place(state: _Ordering) -> _Ordering:
        turn = state.turn
        placed = state.placeable.pick(key.bits(Purpose.PLACED, turn))
        unplaced = state.unplaced - BitSet.of(placed)
        free = free_among(unplaced)
        must_link = ~(free & state.feeding).any()
        links = is_instance(placed) & (must_link | (key.bits(Purpose.LINKS, turn) < link_rate))
        pool = free.where(must_link, unplaced).where(links)
        link = _pick_link(key, turn, pool, state.feeding, damping)
        feeding = state.feeding | BitSet.of(link) | inputs_of(BitSet.of(placed), edges)
        parameters = state.parameters.at[turn].set(placed)
        return _Ordering(
            turn + 1, unplaced, feeding, free & feeding, parameters, state.links.at[turn].set(link)
        )

    nothing = jnp.full((capacity, *key.low.shape), NONE, jnp.int32)
    start = _Ordering(
        jnp.int32(0), chosen, BitSet.full(key.low.shape), free_among(chosen), nothing, nothing
    )
    end = lax.while_loop(lambda state: state.placeable.any().any(), place, start)
    return Backwards(end.parameters, end.links, ~end.unplaced.any())

"""Draws the structure graph: the items of each category layer, their edges and their names."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from igsm.data.graphs.parameters import INSTANCES, every_parameter
from igsm.data.graphs.sizes import Sizes
from igsm.data.integers.bitsets import BitSet
from igsm.data.integers.draws import Key, Purpose, below
from igsm.data.source import Source
from igsm.language.lexicon import GROUP_SIZE, MOST_GROUPS


class Structure(NamedTuple):
    widths: Array  # [4, lanes]; 0 past the last layer
    edges: BitSet


class Names(NamedTuple):
    top_category: Array  # [lanes], among the world's 16
    items: Array  # [4 layers, 4 items, lanes], each within its category


def _draw_widths(key: Key, sizes: Sizes) -> Array:
    def unpack(packed: Array) -> list[Array]:
        return [packed >> 4 * layer & 15 for layer in range(4)]

    def grow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, packed, growing = state
        widths = unpack(packed)
        most = sum(upper * lower for upper, lower in itertools.pairwise(widths))
        by_chance = key.bits(Purpose.GROWTH, turn) < sizes.growth
        wanted = (most < sizes.edges) | ((sum(widths[1:]) != sizes.edges) & by_chance)
        has_room = [(width > 0) & (width < sizes.widest) for width in widths]
        rank = below(key.bits(Purpose.GROWN_LAYER, turn), sum(has_room))
        added = jnp.zeros_like(packed)
        for layer, room in enumerate(has_room):
            added |= (room & (rank == 0)).astype(jnp.int32) << 4 * layer
            rank -= room
        added = jnp.where(growing & wanted, added, 0)
        return turn + 1, packed + added, added > 0

    # Four bits a layer, so that the loop carries one array.
    start = sizes.narrowest * (0x1111 >> 4 * (4 - sizes.layers))
    state = lax.while_loop(
        lambda state: state[2].any(), grow, (jnp.int32(0), start, sizes.promising)
    )
    return jnp.stack(unpack(state[1]))


def draw_structure(key: Key, sizes: Sizes) -> Structure:
    widths = _draw_widths(key, sizes)
    words = []
    for layer in range(3):
        word = jnp.zeros_like(key.low)
        for child in range(4):
            parent = below(key.bits(Purpose.PARENT, 4 * layer + child), widths[layer])
            word |= jnp.uint32(1 << child) << 8 * parent.astype(jnp.uint32)
        words.append(word)
    pairs = every_parameter(widths).masked(INSTANCES)
    tree = BitSet(tuple(words)) & pairs
    further = jnp.where(sizes.promising, sizes.edges - tree.size(), 0)
    edges = tree | (pairs - tree).subset(lambda turn: key.bits(Purpose.EDGE, turn), further)
    return Structure(widths, edges)


def draw_names(source: Source, key: Key, structure: Structure) -> Names:
    layers = (structure.widths > 0).sum(0)
    hierarchy = below(key.bits(Purpose.HIERARCHY), source.hierarchies)
    skipped = jnp.where(source.ordered_names, 0, below(key.bits(Purpose.TOP_CATEGORY), 5 - layers))
    layer = jnp.arange(4)[:, None]
    # A layer that the problem does not have takes the names of its last category.
    category = 4 * hierarchy + jnp.minimum(skipped + layer, 3)
    group = below(key.bits(Purpose.GROUP, layer), jnp.asarray(source.groups)[category])
    size = jnp.asarray(source.group_sizes)[MOST_GROUPS * category + group]
    nothing = jnp.zeros(group.shape, jnp.uint32)
    members = BitSet((((1 << size) - 1).astype(jnp.uint32), nothing, nothing))
    items = members.sample(lambda turn: key.bits(Purpose.NAME, 4 * layer + turn), 4)
    items = jnp.where(source.ordered_names, jnp.arange(4)[:, None, None], items)
    return Names(4 * hierarchy + skipped, (GROUP_SIZE * group + items).swapaxes(0, 1))

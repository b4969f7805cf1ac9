"""Numbers the parameters, and says how the abstract ones depend on the others.

A parameter's slot is 32 * layer + 8 * item + target, where layer and item are its owner's.
Targets 0 to 3 are the items of the next layer (instance parameters), and 4 to 6 the categories
1 to 3 layers down (abstract ones). So a `BitSet` has a word for each layer and a byte for each
owner, and a few shifts handle all owners at once. A structure is the set of its edges.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from igsm.data.integers.bitsets import BitSet

_OWNERS = 0x01010101
_EVERY_OWNER = _OWNERS * (1 + 2**32 + 2**64)
INSTANCES = 0x0F * _EVERY_OWNER
ABSTRACTS = 0x70 * _EVERY_OWNER
NUMBER = 7  # a free slot, which stands for the random number in a pool of inputs


def of_level(level: int) -> int:
    return _EVERY_OWNER << 3 + level


def slot(layer: ArrayLike, item: ArrayLike, target: ArrayLike) -> Array:
    return jnp.asarray(32 * layer + 8 * item + target)


def unpack(parameter: Array) -> tuple[Array, Array, Array]:
    """Its layer, item and target."""
    return parameter >> 5, (parameter >> 3) & 3, parameter & 7


def is_instance(parameter: Array) -> Array:
    return parameter & 4 == 0  # false for NONE and NUMBER too


def _flags(word: Array, level: int) -> Array:
    """1 in the byte of each owner whose parameter of that level is in the word."""
    return (word >> 3 + level) & _OWNERS


def _children_as_owners(edges: Array) -> Array:
    """1 in the byte of each item that one of these edges leads to."""
    children = edges | edges >> 16
    return ((children | children >> 8) & 15) * 0x204081 & _OWNERS


def _owners_as_children(flags: Array) -> Array:
    """All the possible edges that lead to the flagged items."""
    return (flags * 0x01020408 >> 24 & 15) * _OWNERS


def _owners_of(edges: Array) -> Array:
    return (edges + 15 * _OWNERS) >> 4 & _OWNERS


def every_parameter(widths: Array) -> BitSet:
    """Each pair of items in adjacent layers, edge or not, and each abstract parameter."""
    widths = widths.astype(jnp.uint32)
    words = []
    for layer in range(3):
        targets = (jnp.uint32(1) << widths[layer + 1]) - 1
        for level in range(1, 4 - layer):
            targets |= (widths[layer + level] > 0).astype(jnp.uint32) << 3 + level
        words.append(targets * (jnp.uint32(_OWNERS) >> 8 * (4 - jnp.maximum(widths[layer], 1))))
    return BitSet(tuple(words))


def inputs_of(parameters: BitSet, edges: BitSet) -> BitSet:
    """All that the abstract ones among `parameters` are computed from, directly."""
    words = [jnp.zeros_like(word) for word in parameters.words]
    for layer in range(3):
        for level in range(1, 4 - layer):
            used = _flags(parameters.words[layer], level) * 15 & edges.words[layer]
            words[layer] |= used
            if level > 1:
                words[layer + 1] |= _children_as_owners(used) << 2 + level
    return BitSet(tuple(words))


def with_dependencies(abstracts: BitSet, edges: BitSet, level: int) -> BitSet:
    """Abstract parameters of `level`, and all that the structure makes them depend on."""
    found = frontier = abstracts
    for below in range(level, 0, -1):
        frontier = inputs_of(frontier.masked(of_level(below)), edges)
        found |= frontier
    return found


def computable(defined: BitSet, edges: BitSet) -> BitSet:
    """The abstract slots that follow from the `defined` edges, whether they exist or not."""
    missing = list((edges - defined).words)
    for layer in (2, 1, 0):
        missing_edges = missing[layer]
        missing[layer] |= _owners_of(missing_edges) << 4
        for level in range(2, 4 - layer):
            stuck = _owners_as_children(_flags(missing[layer + 1], level - 1))
            missing[layer] |= _owners_of(missing_edges | stuck & edges.words[layer]) << 3 + level
    return BitSet.full((), ABSTRACTS) - BitSet(tuple(missing))


def least_cost(parameters: BitSet, edges: BitSet) -> Array:
    """Their operations, counting 1 for each instance parameter."""
    total = jnp.zeros_like(parameters.words[0])
    for word, present in zip(parameters.words, edges.words, strict=True):
        pairs = present - (present >> 1 & 5 * _OWNERS)
        children = (pairs & 3 * _OWNERS) + (pairs >> 2 & 3 * _OWNERS)
        additions = children - _owners_of(present)
        as_sum = additions + (_owners_of(additions) ^ _OWNERS)
        as_products = 2 * additions + _OWNERS
        by_owner = as_sum & _flags(word, 1) * 255
        by_owner += (as_products & _flags(word, 2) * 255) + (as_products & _flags(word, 3) * 255)
        total += (by_owner * _OWNERS >> 24) + lax.population_count(word & 15 * _OWNERS)
    return total.astype(jnp.int32)

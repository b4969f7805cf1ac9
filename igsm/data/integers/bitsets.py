"""Sets of the integers 0 to 95, as three words, since TPUs have no 64-bit integers.

Every operation is elementwise, so a `BitSet` of any shape is that many sets side by side.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from igsm.data.integers.draws import below

SLOTS = 96
NONE = 127  # what an empty set gives; it belongs to no set


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BitSet:
    words: tuple[Array, ...]

    @staticmethod
    def of(member: ArrayLike) -> "BitSet":
        member = jnp.asarray(member).astype(jnp.uint32)
        bit = jnp.uint32(1) << (member & 31)
        return BitSet(tuple(jnp.where(member >> 5 == word, bit, 0) for word in range(3)))

    @staticmethod
    def full(shape: tuple[int, ...], mask: int = 0) -> "BitSet":
        """The same set everywhere: the bits of the integer `mask`."""
        words = ((mask >> 32 * word) & 0xFFFFFFFF for word in range(3))
        return BitSet(tuple(jnp.full(shape, word, jnp.uint32) for word in words))

    @staticmethod
    def collect(members: Array) -> "BitSet":
        """The set of the members along the first axis."""
        return BitSet.of(members).map(lambda word: jnp.bitwise_or.reduce(word, axis=0))

    def map(self, function: Callable[..., Array], *others: "BitSet") -> "BitSet":
        return jax.tree.map(function, self, *others)

    def __or__(self, other: "BitSet") -> "BitSet":
        return self.map(jnp.bitwise_or, other)

    def __and__(self, other: "BitSet") -> "BitSet":
        return self.map(jnp.bitwise_and, other)

    def __sub__(self, other: "BitSet") -> "BitSet":
        return self.map(lambda a, b: a & ~b, other)

    def masked(self, mask: int) -> "BitSet":
        return self & BitSet.full((), mask)

    def where(self, condition: Array, otherwise: "BitSet | None" = None) -> "BitSet":
        otherwise = otherwise or BitSet.full(())
        return self.map(lambda a, b: jnp.where(condition, a, b), otherwise)

    def any(self) -> Array:
        first, second, third = self.words
        return (first | second | third) != 0

    def has(self, member: ArrayLike) -> Array:
        return (self & BitSet.of(member)).any()

    def size(self) -> Array:
        first, second, third = map(lax.population_count, self.words)
        return (first + second + third).astype(jnp.int32)

    def nth(self, rank: Array) -> Array:
        """The member with `rank` smaller ones, or NONE."""
        first, second, third = self.words
        rank = rank.astype(jnp.uint32)
        in_first = lax.population_count(first)
        in_two = in_first + lax.population_count(second)
        word = jnp.where(rank < in_first, first, jnp.where(rank < in_two, second, third))
        start = jnp.where(rank < in_first, 0, jnp.where(rank < in_two, 32, 64))
        left = rank - jnp.where(rank < in_first, 0, jnp.where(rank < in_two, in_first, in_two))
        bit = jnp.zeros_like(word)
        for half in (16, 8, 4, 2, 1):
            lower = lax.population_count(word & ((jnp.uint32(1) << (bit + half)) - 1))
            bit = jnp.where(lower <= left, bit + half, bit)
        member = jnp.where(left < lax.population_count(word), start + bit.astype(jnp.int32), NONE)
        # The remainder changes nothing, but XLA counts it as costly, and so computes all of the
        # above once, not again in the kernel of each word that uses it.
        return lax.rem(member, NONE + 2)

    def pick(self, bits: Array) -> Array:
        """A uniformly random member, or NONE."""
        return self.nth(below(bits, self.size()))

    def sample(self, bits: Callable[[Array], Array], count: int) -> Array:
        """`count` members in random order along a new first axis, then NONE once they run out."""

        def take(left: BitSet, turn: Array) -> tuple[BitSet, Array]:
            member = left.pick(bits(turn))
            return left - BitSet.of(member), member

        return lax.scan(take, self, jnp.arange(count))[1]

    def subset(self, bits: Callable[[Array], Array], count: Array) -> "BitSet":
        """`count` random members, or all if there are fewer."""
        count = jnp.minimum(count, self.size())

        def take(turn: Array, left: BitSet) -> BitSet:
            return left - BitSet.of(jnp.where(turn < count, left.pick(bits(turn)), NONE))

        return self - lax.fori_loop(0, count.max(), take, self)

    def dense(self) -> Array:
        """Booleans, with the 96 possible members on a new last axis."""
        bits = jnp.arange(32, dtype=jnp.uint32)
        return jnp.concatenate([(word[..., None] >> bits) & 1 == 1 for word in self.words], -1)


def position(sequence: Array, member: Array) -> Array:
    """Where along the first axis `member` first stands, or the sequence's length if nowhere."""
    length, lanes = sequence.shape
    shape = (length,) + (1,) * (member.ndim - 1)
    found = sequence.reshape(*shape, lanes) == member
    places = jnp.where(found, jnp.arange(length).reshape(*shape, 1), length)
    # On a CPU, XLA writes out the whole operand of a reduction over more than 32.
    parts = (places[start : start + 32].min(0) for start in range(0, length, 32))
    return functools.reduce(jnp.minimum, parts)


def at(sequence: Array, index: Array) -> Array:
    """Each lane's entries of `sequence[length, lanes]`; an index past the end gives the last."""
    flat = index.reshape(-1, sequence.shape[-1])
    return jnp.take_along_axis(sequence, flat, axis=0, mode="clip").reshape(index.shape)

"""Counter-based random numbers: a draw depends on its key, purpose and turn, and nothing else.

All arithmetic is on integers, so every device draws the same problems, bit for bit.
"""

import enum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.extend.random import threefry2x32_p
from jax.typing import ArrayLike

# The order fixes the stream of problems: add new purposes at the end.
Purpose = enum.IntEnum(
    "Purpose",
    "TARGET SIZES GROWTH_RATE GROWTH GROWN_LAYER PARENT EDGE ABSTRACT INSTANCE LINK_RATE "
    "LINK_BIAS PLACED LINKS LINK EXTRA INPUT_COUNT TAKES_NUMBER INPUT JOINT NUMBER DIFFERENCE "
    "UNNEEDED INDEPENDENT SENTENCE HIERARCHY TOP_CATEGORY GROUP NAME LETTER QUESTION STEP "
    "RETRIES MISTAKE HEIGHT",
)


def _scramble(word: Array) -> Array:
    """A bijection in which every input bit affects every output bit (MurmurHash3's finaliser)."""
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


class Key(NamedTuple):
    low: Array
    high: Array

    def child(self, first: ArrayLike, second: ArrayLike) -> "Key":
        words = (jnp.asarray(word).astype(jnp.uint32) for word in (*self, first, second))
        return Key(*threefry2x32_p.bind(*jnp.broadcast_arrays(*words)))

    def bits(self, purpose: int, turn: ArrayLike = 0) -> Array:
        """32 random bits. `turn`, below 2**24, tells apart the draws of one purpose."""
        counter = jnp.asarray(turn).astype(jnp.uint32) + jnp.uint32(purpose << 24)
        return _scramble(_scramble(self.low + counter * jnp.uint32(0x9E3779B9)) ^ self.high)

    def coin(self, purpose: int, turn: ArrayLike = 0) -> Array:
        return self.bits(purpose, turn) >> 31 == 1


def below(bits: Array, bound: ArrayLike) -> Array:
    """Uniform from 0 to `bound` - 1, for a bound of at most 256."""
    return ((bits >> 8) * jnp.asarray(bound).astype(jnp.uint32) >> 24).astype(jnp.int32)


def between(bits: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Uniform from `low` to `high`, both included."""
    return below(bits, jnp.subtract(high, low) + 1) + low


def below_large(bits: Array, bound: Array) -> Array:
    """Uniform below any 32-bit bound, to within 2: the top word of their product."""
    high, low = bits >> 16, bits & 0xFFFF
    return high * (bound >> 16) + (high * (bound & 0xFFFF) >> 16) + (low * (bound >> 16) >> 16)

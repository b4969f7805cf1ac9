"""SHA-256 (FIPS 180-4) of many messages at once, on the device."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, n))]
_START = np.array([math.isqrt(prime << 64) % 2**32 for prime in _PRIMES[:8]], np.uint32)
_ROUND_CONSTANTS = (np.cbrt(_PRIMES) % 1 * 2**32).astype(np.uint32)


def padded_length(longest: int) -> int:
    """The bytes that hold a message of that length with its padding."""
    return (longest + 8) // 64 * 64 + 64


def _rotations(word: Array, *counts: int) -> Array:
    first, *others = ((word >> count) | (word << 32 - count) for count in counts)
    for other in others:
        first ^= other
    return first


def _round(rows: list[Array], constant: Array) -> tuple[list[Array], None]:
    """Moves on the 8 registers, and the schedule's next 16 words."""
    a, b, c, d, e, f, g, h = rows[:8]
    first = h + _rotations(e, 6, 11, 25) + (e & f ^ ~e & g) + rows[8] + constant
    second = _rotations(a, 2, 13, 22) + (a & b ^ a & c ^ b & c)
    early, late = rows[9], rows[22]
    spread = (_rotations(early, 7, 18) ^ early >> 3) + (_rotations(late, 17, 19) ^ late >> 10)
    word = rows[8] + rows[17] + spread
    return [first + second, a, b, c, d + first, e, f, g, *rows[9:], word], None


def _compress(state: Array, block: Array) -> Array:
    def rounds(unroll: int) -> Array:
        return jnp.stack(lax.scan(_round, [*state, *block], _ROUND_CONSTANTS, unroll=unroll)[0][:8])

    # Unrolling spares a CPU copies and an accelerator launches. More compiles too slowly.
    return state + lax.platform_dependent(cpu=lambda: rounds(8), default=lambda: rounds(16))


def sha256(messages: Array, lengths: Array) -> Array:
    """The digests, uint32[8, lanes], of bytes [padded_length, lanes] that end in zeros."""
    size, lanes = messages.shape
    ended = jnp.where(jnp.arange(size)[:, None] == lengths, 0x80, messages).astype(jnp.uint32)
    quads = ended.reshape(-1, 4, lanes)
    words = quads[:, 0] << 24 | quads[:, 1] << 16 | quads[:, 2] << 8 | quads[:, 3]
    block_counts = (lengths + 8) // 64 + 1
    holds_length = jnp.arange(len(words))[:, None] == 16 * block_counts - 1
    blocks = jnp.where(holds_length, 8 * lengths.astype(jnp.uint32), words).reshape(-1, 16, lanes)

    def absorb(index: Array, state: Array) -> Array:
        return jnp.where(index < block_counts, _compress(state, blocks[index]), state)

    start = jnp.broadcast_to(_START[:, None], (8, lanes))
    return lax.fori_loop(0, block_counts.max(), absorb, start)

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


def _compress(state: Array, block: Array) -> Array:
    # The 8 registers and the next 16 words of the schedule are one array: one kernel a round.
    def mix(rows: Array, constant: Array) -> tuple[Array, None]:
        a, b, c, d, e, f, g, h = rows[:8]
        first = h + _rotations(e, 6, 11, 25) + (e & f ^ ~e & g) + rows[8] + constant
        second = _rotations(a, 2, 13, 22) + (a & b ^ a & c ^ b & c)
        early, late = rows[9], rows[22]
        spread = (_rotations(early, 7, 18) ^ early >> 3) + (_rotations(late, 17, 19) ^ late >> 10)
        registers = jnp.stack([first + second, a, b, c, d + first, e, f, g])
        return jnp.concatenate([registers, rows[9:], (rows[8] + rows[17] + spread)[None]]), None

    return state + lax.scan(mix, jnp.concatenate([state, block]), _ROUND_CONSTANTS)[0][:8]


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

"""SHA-256 (FIPS 180-4) of many messages at once, on the device."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, n))]
_START = np.array([math.isqrt(prime << 64) % 2**32 for prime in _PRIMES[:8]], np.uint32)
_ROUND_CONSTANTS = (np.cbrt(_PRIMES) % 1 * 2**32).astype(np.uint32)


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


def _shifted_words(table: Sequence[bytes]) -> np.ndarray:
    """Each piece as big-endian words, after 0, 1, 2 and 3 zero bytes: [4 x pieces, words]."""
    size = (max(map(len, table)) + 6) // 4 * 4
    shifted = [(bytes(gap) + piece).ljust(size, b"\0") for piece in table for gap in range(4)]
    return np.frombuffer(b"".join(shifted), ">u4").astype(np.uint32).reshape(len(shifted), -1)


def _joined(table: Sequence[bytes], pieces: Array, size: int) -> tuple[Array, Array]:
    """Each lane's pieces end to end, as words [size, lanes], and their length in bytes."""
    words, lanes = _shifted_words(table), pieces.shape[1]
    lengths = jnp.array(list(map(len, table))).at[pieces].get(mode="clip")
    ends = lax.associative_scan(jnp.add, lengths)
    starts, stride = ends - lengths, size + words.shape[1]
    firsts = (stride * jnp.arange(lanes) + (starts >> 2)).reshape(-1, 1)
    shifted = jnp.asarray(words).at[(4 * pieces + (starts & 3)).ravel()].get(mode="clip")
    zeros = jnp.zeros(lanes * stride, jnp.uint32)
    windows = lax.ScatterDimensionNumbers((1,), (), (0,))
    # Pieces share no byte, so adding their words joins them. A TPU would add whole pieces in a
    # serial loop, and a CPU takes three times as long word by word.
    joined = lax.platform_dependent(
        tpu=lambda: zeros.at[firsts + jnp.arange(words.shape[1])].add(shifted, mode="clip"),
        default=lambda: lax.scatter_add(zeros, firsts, shifted, windows, mode="clip"),
    )
    return joined.reshape(lanes, stride)[:, :size].T, ends[-1]


def sha256(table: Sequence[bytes], pieces: Array, longest: int) -> Array:
    """The digests, uint32[8, lanes], of messages made of the table's `pieces[count, lanes]`."""
    lanes, size = pieces.shape[1], 16 * ((longest + 8) // 64 + 1)
    ended = jnp.pad(pieces, ((0, 1), (0, 0)), constant_values=len(table))
    words, ended_lengths = _joined([*table, b"\x80"], ended, size)
    lengths = ended_lengths - 1
    block_counts = (lengths + 8) // 64 + 1
    holds_length = jnp.arange(len(words))[:, None] == 16 * block_counts - 1
    blocks = jnp.where(holds_length, 8 * lengths.astype(jnp.uint32), words).reshape(-1, 16, lanes)

    def absorb(index: Array, state: Array) -> Array:
        return jnp.where(index < block_counts, _compress(state, blocks[index]), state)

    start = jnp.broadcast_to(_START[:, None], (8, lanes))
    return lax.fori_loop(0, block_counts.max(), absorb, start)

"""Concatenates pieces of differing lengths from a fixed table, in arrays of fixed shape.

Each piece leaves one mark where it starts. A running maximum carries the mark over the piece's
length, and one lookup turns marks into symbols.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A mark is, from the top: 15 bits of position, 2 of tag, and 15 of offset into the table.
MAX_LENGTH = 2**15
EMPTY = 0  # the first piece of every table


class PieceTable(NamedTuple):
    symbols: np.ndarray  # all pieces, end to end
    spans: np.ndarray  # each piece's length << 16 | start

    @staticmethod
    def of(pieces: Sequence[Sequence[int]]) -> "PieceTable":
        lengths = np.array([len(piece) for piece in pieces], np.int32)
        assert lengths[EMPTY] == 0 and lengths.sum() < MAX_LENGTH
        symbols = np.array([symbol for piece in pieces for symbol in piece], np.int32)
        return PieceTable(symbols, (lengths << 16 | lengths.cumsum() - lengths).astype(np.int32))


class Layout(NamedTuple):
    """Where each lane's pieces fall when set end to end, [pieces, lanes]."""

    offsets: Array
    spans: Array
    length: Array  # [lanes]

    @staticmethod
    def of(table: PieceTable, pieces: Array) -> "Layout":
        spans = jnp.asarray(table.spans).at[pieces].get(mode="clip")
        ends = lax.associative_scan(jnp.add, spans >> 16)
        return Layout(ends - (spans >> 16), spans, ends[-1])

    def places(self, shift: Array | int, nowhere: int) -> Array:
        """Where each piece starts, if it is not empty."""
        return jnp.where(self.spans >> 16 > 0, self.offsets + shift, nowhere)

    def mark(self, marks: Array, column: Array, shift: Array | int, tags: Array | int) -> Array:
        """Marks each lane's pieces in a column of `marks[length, columns]`, from `shift` on."""
        place = self.places(shift, len(marks))
        lower = (tags << 15 | self.spans & 0xFFFF).astype(jnp.uint32)
        mark = place.astype(jnp.uint32) << 17 | lower
        return marks.at[place, column].max(mark, mode="drop")


def spell(table: PieceTable, marks: Array, length: Array) -> tuple[Array, Array]:
    """The symbol and the tag at each place; both are 0 from each column's `length` on."""
    place = jnp.arange(len(marks))[:, None]
    filled = lax.associative_scan(jnp.maximum, marks)
    offset = (filled & 0x7FFF).astype(jnp.int32) + place - (filled >> 17).astype(jnp.int32)
    symbols = jnp.asarray(table.symbols).at[offset].get(mode="clip")
    tags = (filled >> 15 & 3).astype(jnp.int8)
    return jnp.where(place < length, symbols, 0), jnp.where(place < length, tags, 0)


def concatenate(table: PieceTable, pieces: Array, width: int) -> tuple[Array, Array]:
    """Each lane's symbols, [width, lanes], and how many there are before any are cut off."""
    layout = Layout.of(table, pieces)
    lanes = pieces.shape[1]
    marks = layout.mark(jnp.zeros((width, lanes), jnp.uint32), jnp.arange(lanes), 0, 0)
    return spell(table, marks, layout.length)[0], layout.length

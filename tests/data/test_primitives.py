import hashlib

import jax
import numpy as np
import pytest
from scipy import stats

from igsm.data.integers.bitsets import NONE, BitSet
from igsm.data.integers.concatenation import PieceTable, concatenate
from igsm.data.integers.draws import Key, Purpose, below, below_large
from igsm.data.integers.sha256 import sha256

RANDOM = np.random.default_rng(0)
KEYS = Key(np.uint32(1), np.uint32(2)).child(np.arange(20_000), 0)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_sha256_is_hashlibs_at_every_length_around_the_block_edges(monkeypatch, platform):
    def as_on_that_platform(real=jax.lax.platform_dependent, **ways):
        return ways[platform]() if platform in ways else real(**ways)

    monkeypatch.setattr(jax.lax, "platform_dependent", as_on_that_platform)
    lengths = np.arange(200)
    table = [RANDOM.bytes(size) for size in (0, 1, 1, 2, 3, 4, 7, 19)]
    pieces = np.zeros((199, 200), np.int32)
    for length in lengths:
        left = length
        for place in range(199):
            fitting = [n for n, piece in enumerate(table) if 0 < len(piece) <= left]
            pieces[place, length] = RANDOM.choice(fitting or [0])
            left -= len(table[pieces[place, length]])
    digests = np.asarray(jax.jit(lambda pieces: sha256(table, pieces, 199))(pieces))
    for length in lengths:
        message = b"".join(table[piece] for piece in pieces[:, length])
        expected = hashlib.sha256(message).digest()
        assert len(message) == length
        assert digests[:, length].astype(">u4").tobytes() == expected


def test_nth_is_the_sorted_sets():
    members = RANDOM.integers(0, 96, (40, 30))
    found = jax.jit(lambda m: BitSet.collect(m).nth(np.arange(41)[:, None]))(members)
    for lane in range(30):
        expected = sorted(set(members[:, lane]))
        assert found[:, lane].tolist() == expected + [NONE] * (41 - len(expected))


def test_samples_are_uniform_permutations():
    members = (0, 31, 32, 95)
    pool = BitSet.full(KEYS.low.shape, sum(1 << member for member in members))
    drawn = np.asarray(pool.sample(lambda turn: KEYS.bits(Purpose.NAME, turn), 5))
    orders, counts = np.unique(drawn.T, axis=0, return_counts=True)
    assert len(orders) == 24 and all(sorted(order) == [*members, NONE] for order in orders)
    assert stats.chisquare(counts).pvalue > 1e-3


def test_draws_of_neighbouring_turns_and_purposes_are_independent():
    draws = [(Purpose.EDGE, 0), (Purpose.EDGE, 1), (Purpose.ABSTRACT, 0)]
    a, b, c = (np.asarray(below(KEYS.bits(*draw), 7)) for draw in draws)
    assert stats.chisquare(np.bincount(49 * a + 7 * b + c, minlength=343)).pvalue > 1e-3


def test_below_large_is_the_products_top_word():
    bits, bounds = RANDOM.integers(1, 2**32, (2, 1000), dtype=np.uint64)
    ours = below_large(bits.astype(np.uint32), bounds.astype(np.uint32))
    assert set(((bits * bounds) >> 32) - ours) <= {0, 1, 2}


def test_pieces_are_joined_cut_and_padded():
    pieces = [[], [1], [2, 3, 4], [5, 6]]
    chosen = RANDOM.integers(0, 4, (9, 50))
    symbols, lengths = jax.jit(lambda c: concatenate(PieceTable.of(pieces), c, 14))(chosen)
    for lane in range(50):
        expected = [symbol for index in chosen[:, lane] for symbol in pieces[index]]
        assert lengths[lane] == len(expected)
        assert symbols[:, lane].tolist() == (expected + [0] * 14)[:14]

"""Converts a problem set and a seed into the pytree that the jitted generator takes."""

import dataclasses
import hashlib
import math
from typing import Any

import jax
import numpy as np
from scipy import special

from igsm.data.integers.bitsets import SLOTS, BitSet
from igsm.data.integers.draws import Key
from igsm.data.settings import MAX_OP, SPLITS, ProblemSet, Style, World
from igsm.data.text.wording import grouped_names
from igsm.errors import UserError
from igsm.language.lexicon import MOST_GROUPS

MAX_INDEX = 2**32
_NEGLIGIBLE = 2.0**-40
_MOST_PARAMETERS = 72
# What a model learns from: training rows, the sample of their lengths, and few-shot examples.
_TRAINING_STREAMS = ("rows", "lengths", "shots")


@dataclasses.dataclass(frozen=True)
class Capacity:
    """The sizes of the generator's arrays. Problems do not depend on them, but programs do."""

    op: int
    ip: int
    solution: int  # operations; more than `op` only with reask
    reask: bool
    retries: int  # before one sentence

    @staticmethod
    def rounded(op: int) -> int:
        """Nearby sizes share a compiled program."""
        return min(MAX_OP, math.ceil(op / 8) * 8)

    @staticmethod
    def covering(problems: ProblemSet) -> "Capacity":
        op = Capacity.rounded(problems.max_op)
        retries = min(_MOST_PARAMETERS, most_retries(problems.retry_rate, sentences=1))
        solution = max(op, problems.longest_solution)
        return Capacity(op, problems.max_ip, solution, problems.reask, retries)


def most_retries(rate: float, sentences: int) -> int:
    """A count that the retries of that many sentences pass less than once in a trillion."""
    if not rate:
        return 0
    from scipy import stats  # which takes half a second

    return int(stats.nbinom.isf(_NEGLIGIBLE, sentences, 1 - rate))


def _size_thresholds(max_ip: int) -> np.ndarray:
    """For each size `s`, where 32 random bits turn from meaning 2 to 3, and from 3 to 4."""
    relative = (np.arange(MAX_OP + 1)[:, None] - 1) / (max_ip - 1)
    shares = special.softmax(-((relative - [0.2, 0.5, 0.8]) ** 2), axis=1)
    # Rounded to 24 bits, so that the last digit of the host's exp() changes nothing.
    return np.minimum(shares.cumsum(1)[:, :2].T * 2**24, 2**24 - 1).astype(np.uint32) << 8


def _op_thresholds(problems: ProblemSet) -> np.ndarray:
    shares = np.pad(problems.op_shares, (0, MAX_OP - problems.max_op))
    return np.round(shares.cumsum() * 2**31).astype(np.uint32)


def _op_set(problems: ProblemSet) -> BitSet:
    is_drawn = np.isin(np.arange(SLOTS), problems.ops)
    return BitSet(tuple(np.packbits(is_drawn, bitorder="little").view("<u4")))


def _reasks_within_set(problems: ProblemSet, stream: str) -> bool:
    """Training data keeps to its buckets and ops. `reask op=N` is the paper's, in any split."""
    is_for_training = problems.split == "train" and not problems.exact_op
    return problems.reask and (is_for_training or stream in _TRAINING_STREAMS)


def _group_sizes(world: World) -> np.ndarray:
    sizes = np.zeros((16, MOST_GROUPS), np.int32)
    listed = (groups for hierarchy in grouped_names(world) for groups in hierarchy.values())
    for category, groups in enumerate(listed):
        sizes[category, : len(groups)] = list(map(len, groups))
    return sizes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Source:
    """Little is static, so other seeds, splits and sizes reuse a compiled program."""

    capacity: Capacity = dataclasses.field(metadata={"static": True})
    style: Style = dataclasses.field(metadata={"static": True})
    reasks_within_set: bool = dataclasses.field(metadata={"static": True})
    key: Key
    max_op: Any
    min_ip: Any
    max_ip: Any
    exact_op: Any
    uniform_op: Any
    ops: BitSet  # those that the set has
    is_reweighted: Any
    op_thresholds: Any  # where 31 random bits turn from meaning one op to the next
    buckets: Any  # a bit for each bucket of the split
    size_thresholds: Any
    reask: Any
    retry_threshold: Any
    retry_weak: Any
    modulus: Any
    hierarchies: Any
    groups: Any  # how many each of the 16 categories has
    group_sizes: Any  # [16 x MOST_GROUPS]
    ordered_letters: Any
    ordered_names: Any

    @staticmethod
    def create(
        problems: ProblemSet, seed: int, stream: str = "problems", capacity: Capacity | None = None
    ) -> "Source":
        """Streams with different names are independent."""
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise UserError(f"a seed must be a whole number from 0 up, not {seed!r}")
        # Format, variants and world stay out of the key: they dress up the same problems.
        named = f"{seed} {stream} {problems.split} {problems.max_op} {problems.max_ip}"
        named += f" {problems.exact_op:d}"
        if problems.is_reweighted:
            named += f" {problems.min_op} {[*map(float, problems.op_weights)]}"
        if problems.min_ip:
            named += f" ip>={problems.min_ip}"
        digest = hashlib.sha256(named.encode()).digest()
        world, sizes = problems.world, _group_sizes(problems.world)
        return Source(
            capacity=capacity or Capacity.covering(problems),
            style=Style.of(problems),
            reasks_within_set=_reasks_within_set(problems, stream),
            key=Key(*np.frombuffer(digest[:8], "<u4")),
            max_op=np.int32(problems.max_op),
            min_ip=np.int32(problems.min_ip),
            max_ip=np.int32(problems.max_ip),
            exact_op=np.bool_(problems.exact_op),
            uniform_op=np.bool_(problems.uniform_op),
            ops=_op_set(problems),
            is_reweighted=np.bool_(problems.is_reweighted),
            op_thresholds=_op_thresholds(problems),
            buckets=np.int32(sum(1 << bucket for bucket in SPLITS[problems.split])),
            size_thresholds=_size_thresholds(problems.max_ip),
            reask=np.bool_(problems.reask),
            retry_threshold=np.uint32(problems.retry_rate * 2**32),
            retry_weak=np.bool_(problems.retry_weak),
            modulus=np.int32(world.modulus),
            hierarchies=np.int32(len(grouped_names(world))),
            groups=np.count_nonzero(sizes, axis=1).astype(np.int32),
            group_sizes=sizes.ravel(),
            ordered_letters=np.bool_(world.ordered_letters),
            ordered_names=np.bool_(world.ordered_names),
        )

    def has_bucket(self, bucket: jax.Array) -> jax.Array:
        return self.buckets >> bucket & 1 == 1

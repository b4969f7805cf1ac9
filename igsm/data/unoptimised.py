"""Generates up to 128 problems with compiler optimisations off, where compiling takes the time."""

from typing import Any

import jax
import numpy as np

from igsm.compilation import unoptimised
from igsm.data.feasibility import trial_ops
from igsm.data.graphs.problems import complete, find_cores
from igsm.data.records import Chunk
from igsm.data.settings import ProblemSet
from igsm.data.source import MAX_INDEX, Source
from igsm.data.text.sentences import longest_problem, tokens_of

_LANES, _ROUNDS = 128, np.int32(150)


def small_chunk(problems: ProblemSet, count: int, seed: int, start: int) -> Chunk | None:
    """The chunk that `chunks` would give, or None if the request needs `chunks` itself."""
    if not (0 < count <= _LANES and 0 <= start <= MAX_INDEX - count):
        return None
    if not (options := unoptimised(jax.default_backend())):
        return None

    def jit_unoptimised(function: Any) -> Any:
        return jax.jit(function, compiler_options=options)

    source, width = Source.create(problems, seed), longest_problem(problems)
    indices, zeros = (start + np.arange(_LANES)).astype(np.uint32), np.zeros(_LANES, np.int32)
    find = jit_unoptimised(find_cores)
    trial = find(source, indices, zeros, trial_ops(problems, _LANES), _ROUNDS)
    if not np.asarray(trial[-1]).all():
        return None
    drawn = jit_unoptimised(complete)(source, *find(source, indices, zeros, zeros, _ROUNDS))
    spelled = jit_unoptimised(lambda drawn: tokens_of(source.style, drawn, width))(drawn)
    found, tokens, lengths = (np.asarray(each)[:count] for each in (drawn.found, *spelled))
    is_complete = found.all() and lengths.max() <= width
    return Chunk(range(start, start + count), drawn, tokens, lengths) if is_complete else None

"""Draws problems in chunks of one shape, and checks that a set has problems to draw."""

import functools

import numpy as np

from igsm.data.forks import require_not_forked
from igsm.data.graphs.problems import Problems, draw_problems, find_cores
from igsm.data.settings import ProblemSet
from igsm.data.source import Capacity, Source

CHUNK = 1024
_TRIAL_ROUNDS = 1000


def draw_chunk(source: Source, indices: np.ndarray) -> Problems:
    require_not_forked()
    problems = draw_problems(source, indices)
    if not np.all(problems.found):
        raise RuntimeError("the generator ran out of attempts; raise max_ip or lower op")
    return problems


def trial_ops(problems: ProblemSet, lanes: int) -> np.ndarray:
    """Each `op` of the set in turn."""
    return np.resize(problems.ops[::-1], lanes).astype(np.int32)


def is_well_within_reach(problems: ProblemSet) -> bool:
    """Whether its sizes are among those at which `check_feasible` is known to pass."""
    return not problems.min_ip and problems.max_op <= min(32, 1.5 * problems.max_ip)


@functools.cache
def check_feasible(problems: ProblemSet, capacity: Capacity | None = None) -> None:
    """Refuses a set with an `op` that takes over about 10,000 tries a problem.

    Whether an `op` can be reached has no closed form, so this tries to draw some of each.
    """
    require_not_forked()
    source = Source.create(problems, seed=0, stream="reach", capacity=capacity)
    lanes = np.arange(CHUNK, dtype=np.int32)
    ops = trial_ops(problems, CHUNK)
    trial = find_cores(source, lanes.astype(np.uint32), 0 * lanes, ops, np.int32(_TRIAL_ROUNDS))
    found = np.asarray(trial[-1])
    for op in np.unique(ops):
        if found[ops == op].mean() < 0.1:
            raise problems.out_of_reach(op)

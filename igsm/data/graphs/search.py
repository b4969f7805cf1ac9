"""Draws graphs until one has the wanted `op` and split, for many problems at once.

A problem makes *attempts*, each with new sizes, and within an attempt *tries*, each with a new
structure, until the needed parameters can be ordered. It keeps the first attempt that has its
`op` and split. Every (problem, attempt, try) has its own key, so they can run in any order:
each round spreads all lanes over the unfinished problems, and so nothing waits on the unluckiest.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from igsm.data.graphs.buckets import bucket_of
from igsm.data.graphs.formulas import Formulas, define_needed, room_of
from igsm.data.graphs.needed import Backwards, choose_needed, order_needed
from igsm.data.graphs.operations import operations_of
from igsm.data.graphs.parameters import least_cost
from igsm.data.graphs.sizes import draw_sizes
from igsm.data.graphs.structure import Structure, draw_structure
from igsm.data.integers.bitsets import BitSet
from igsm.data.integers.draws import Key
from igsm.data.source import Source

_TRIES_PER_ATTEMPT = 1000
_FEWEST_LANES = 128

Tree = TypeVar("Tree")


class Core(NamedTuple):
    """What decides a problem's `op` and bucket."""

    structure: Structure
    steps: Formulas
    bucket: Array


class _Try(NamedTuple):
    key: Key
    structure: Structure
    backwards: Backwards
    extras: Array
    has_op: Array
    ends_attempt: Array


class _Progress(NamedTuple):
    rounds: Array | int
    found: Array
    attempt: Array
    tried: Array
    cores: Array  # [problems, numbers]: see `_as_rows`


def _as_rows(cores: Core) -> Array:
    """All of a lane's numbers side by side, so that storing it is one copy."""
    fields = jax.tree.leaves(cores)
    return jnp.concatenate([x.astype(jnp.int32).reshape(-1, x.shape[-1]) for x in fields]).T


def _from_rows(rows: Array, like: Core) -> Core:
    fields, structure = jax.tree.flatten(like)
    parts = jnp.split(rows.T, np.cumsum([x.size // x.shape[-1] for x in fields[:-1]]))
    typed = (part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, fields, strict=True))
    return jax.tree.unflatten(structure, typed)


def take_lanes(tree: Tree, lanes: Array) -> Tree:
    return jax.tree.map(lambda array: jnp.take(array, lanes, axis=-1, mode="clip"), tree)


def spread(waiting: Array, lanes: int) -> tuple[Array, Array, Array]:
    """Deals lanes out to the waiting in turn: each lane's owner and rank, and how many wait."""
    count = jnp.maximum(waiting.sum(), 1)
    lane = jnp.arange(lanes)
    return jnp.flatnonzero(waiting, size=len(waiting))[lane % count], lane // count, count


def _try_once(source: Source, key: Key, op: Array, attempt: Array, tried: Array) -> _Try:
    sizes = draw_sizes(source, key.child(attempt, _TRIES_PER_ATTEMPT), op)
    key = key.child(attempt, tried)
    structure = draw_structure(key, sizes)
    chosen = choose_needed(key, sizes, structure)
    backwards = order_needed(key, chosen, structure.edges, source.capacity.op)
    base = least_cost(chosen, structure.edges)
    reached = jnp.minimum(sizes.ceiling, base + room_of(backwards).sum(0))
    has_op = sizes.promising & backwards.complete & (reached == op) & (tried < _TRIES_PER_ATTEMPT)
    ends_attempt = backwards.complete | (tried >= _TRIES_PER_ATTEMPT - 1)
    return _Try(key, structure, backwards, op - base, has_op, ends_attempt)


def _finish(source: Source, tried: _Try) -> Core:
    extras = jnp.where(tried.has_op, tried.extras, 0)
    steps = define_needed(tried.key, tried.backwards, extras, source.modulus)
    return Core(tried.structure, steps, bucket_of(operations_of(steps, tried.structure.edges)))


def _run_round(source: Source, keys: Key, ops: Array, progress: _Progress) -> _Progress:
    lanes = max(len(ops), _FEWEST_LANES)
    lane = jnp.arange(lanes)
    problem, rank, waiting = spread(~progress.found, lanes)

    # A problem's lanes form runs of tries, one run an attempt. Runs lengthen as tries fail.
    share = lanes // waiting
    root = 1 << (31 - lax.clz(share)) // 2
    run = jnp.clip(4 * progress.tried[problem], root, share)
    attempt = progress.attempt[problem] + rank // run
    tried = jnp.where(rank < run, progress.tried[problem], 0) + rank % run
    result = _try_once(source, take_lanes(keys, problem), ops[problem], attempt, tried)

    run_start = lane - rank % run * waiting
    decider = jnp.full(lanes, lanes).at[run_start].min(jnp.where(result.ends_attempt, lane, lanes))
    decider = decider[run_start]
    survives = result.has_op & (decider == lane)

    # A hash costs several tries. The longer the problems, the fewer tries get that far.
    hashes = lanes // (4 if source.capacity.op <= 24 else 8)
    hashed = jnp.flatnonzero(survives, size=hashes)
    cores = _finish(source, take_lanes(result, hashed))
    queue = jnp.cumsum(survives) - 1
    postponed = survives & (queue >= hashes)
    in_split = source.has_bucket(take_lanes(cores.bucket, queue))
    accepted = survives & ~postponed & in_split

    # Each problem gets as far as its first lane that is not a plain rejection.
    is_last = lane + waiting >= lanes
    undecided = (decider == lanes) & (is_last | (rank % run == run - 1))
    stops = accepted | postponed | undecided | is_last
    stop = jnp.full(len(ops), lanes - 1).at[problem].min(jnp.where(stops, lane, lanes))
    newly_found = accepted[stop] & ~progress.found
    # Each problem fetches its core. To scatter the cores, a TPU would loop over them.
    new_cores = _as_rows(cores).at[queue[stop]].get(mode="clip")
    return _Progress(
        progress.rounds + 1,
        progress.found | newly_found,
        jnp.where(postponed | undecided, attempt, attempt + 1)[stop],
        jnp.where(postponed | undecided, tried + undecided, 0)[stop],
        jnp.where(newly_found[:, None], new_cores, progress.cores),
    )


def search(source: Source, keys: Key, ops: Array, max_rounds: Array | int) -> tuple[Core, Array]:
    """Each key's core, and whether it was found. A round costs about one try a problem."""
    zeros = jnp.zeros_like(ops)
    numbers = jnp.zeros((source.capacity.op, len(ops)), jnp.int32)
    blank = Core(
        Structure(jnp.zeros((4, len(ops)), jnp.int32), BitSet.full(ops.shape)),
        Formulas(numbers, (numbers,) * 4, numbers, numbers, numbers > 0),
        zeros,
    )
    end = lax.while_loop(
        lambda progress: ~progress.found.all() & (progress.rounds < max_rounds),
        lambda progress: _run_round(source, keys, ops, progress),
        _Progress(0, zeros > 0, zeros, zeros, _as_rows(blank)),
    )
    return _from_rows(end.cores, blank), end.found

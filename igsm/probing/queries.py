"""Draws each problem's samples without replacement, and labels them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from igsm.data.graphs.labels import Facts
from igsm.errors import UserError
from igsm.probing.definitions import Probe, Query

HARD_NEGATIVES = "unneeded but used"


class Among(NamedTuple):
    """Which parameters A ranges over. The names are those of result lines."""

    parameters: str = "all"
    distance: int | None = None  # only for "needed"

    def shown(self) -> dict[str, object]:
        return {key: value for key, value in self._asdict().items() if value}

    def candidates(self, facts: Facts) -> Array:
        if self.distance is not None:
            return facts.distance == self.distance
        kinds = {
            "all": lambda: facts.exists,
            "unneeded": lambda: facts.exists & ~facts.needed,
            "unneeded in graph": lambda: facts.in_graph & ~facts.needed,
            HARD_NEGATIVES: lambda: facts.used & ~facts.needed,
            "unmentioned": lambda: facts.exists & ~facts.in_graph,
        }
        return kinds[self.parameters]()


class Pool(NamedTuple):
    """What each problem's samples are drawn from."""

    candidates: Array  # [problems, slots]: for A
    first_step: Array  # [problems]: the fewest and the most sentences read
    last_step: Array

    @staticmethod
    def of(probe: Probe, facts: Facts, among: Among) -> "Pool":
        last_step = facts.needed.sum(1) * (probe.place == "solution")
        return Pool(among.candidates(facts), jnp.zeros_like(last_step), last_step)


class Labelled(NamedTuple):
    queries: Query  # [problems, samples]
    valid: Array  # false where the pool ran out
    labels: Array  # [problems, samples, probes]
    by_rule: Array  # as `labels`: the guess of each probe's rule, if it has one


def _distinct(key: Array, total: Array, count: int) -> Array:
    """`count` different numbers below `total`, or -1 for any too many (Floyd's algorithm)."""
    tops = total - count + jnp.arange(count)
    draws = jax.random.randint(key, (count,), 0, tops + 1)

    def take(turn: Array, taken: Array) -> Array:
        fresh = jnp.where((taken == draws[turn]).any(), tops[turn], draws[turn])
        return taken.at[turn].set(jnp.where(tops[turn] < 0, -1, fresh))

    return lax.fori_loop(0, count, take, jnp.full(count, -1))


def _nth(chosen: Array, rank: Array) -> Array:
    return (jnp.cumsum(chosen) <= rank[:, None]).sum(1)


@functools.partial(jax.jit, static_argnames=("probes", "count"))
def _draw(
    probes: tuple[Probe, ...], count: int, facts: Facts, pool: Pool, indices: Array, seed: Array
) -> Labelled:
    def of_problem(facts: Facts, pool: Pool, index: Array) -> Labelled:
        others = facts.exists.sum() - 1 if probes[0].pair else 1
        places = pool.last_step - pool.first_step + 1
        key = jax.random.fold_in(jax.random.key(seed), index)
        drawn = _distinct(key, pool.candidates.sum() * others * places, count)
        valid, drawn = drawn >= 0, jnp.maximum(drawn, 0)
        a = jnp.where(valid, _nth(pool.candidates, drawn // places // others), 0)
        rank = drawn // places % others
        b = _nth(facts.exists, rank + (rank >= jnp.cumsum(facts.exists)[a] - 1))
        queries = Query(a, b, pool.first_step + drawn % places)

        def answers(functions: Iterable[Callable[[Facts, Query], Array]]) -> Array:
            each = [jax.vmap(function, (None, 0))(facts, queries) for function in functions]
            if any(answer.shape != (count,) for answer in each):
                raise UserError("a probe's label function must return one number for a sample")
            return jnp.stack(each, 1).astype(jnp.int32) * valid[:, None]

        labels = answers(probe.label for probe in probes)
        return Labelled(queries, valid, labels, answers(x.rule or x.label for x in probes))

    return jax.vmap(of_problem)(facts, pool, indices)


def draw_queries(
    probes: Sequence[Probe], facts: Facts, pool: Pool, indices: range, seed: int, count: int
) -> Labelled:
    """Up to `count` samples for each problem. The probes must agree in `place` and `pair`.

    `indices` numbers the first problems; any further ones get no samples.
    """
    lanes = np.arange(len(pool.candidates))
    pool = pool._replace(candidates=pool.candidates & (lanes < len(indices))[:, None])
    numbers = (indices.start + lanes).astype(np.uint32)
    drawn = _draw(tuple(probes), count, facts, pool, numbers, np.uint32(seed % 2**32))
    for probe, labels in zip(probes, np.asarray(drawn.labels).T, strict=True):
        if not 0 <= labels.min() <= labels.max() < probe.classes:
            raise UserError(
                f"the probe {probe.name!r} has {probe.classes} classes, but its labels run "
                f"from {labels.min()} to {labels.max()}"
            )
    return drawn

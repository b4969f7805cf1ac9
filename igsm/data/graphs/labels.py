"""The probes' labels, read off a problem's arrays. Here the problem is the first axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from igsm.data.graphs.dependencies import all_dependencies, direct_inputs, every_slot
from igsm.data.graphs.parameters import ABSTRACTS, every_parameter
from igsm.data.graphs.problems import Problems
from igsm.data.integers.bitsets import NONE, BitSet, at, position


class Facts(NamedTuple):
    """All that is true of each problem's 96 parameter slots: [problems, slots] unless noted."""

    exists: Array  # an abstract parameter, or a pair of adjacent items, edge or not
    in_graph: Array  # an abstract parameter or an edge
    needed: Array
    distance: Array  # of the shortest path from the question; -1 if not needed
    step: Array  # that defines it, from 0; NONE if none does
    value: Array  # -1 if not needed
    inputs: Array  # [problems, slots, slots]: the second is a direct input of the first
    depends: Array  # the same, through any chain
    modulus: Array  # [problems]
    used: Array  # a statement or the question uses it, be it through a total

    def known(self, steps: Array | np.ndarray) -> Array:
        """After that many sentences of the solution. For one problem, `steps` is a scalar."""
        return self.step < steps[..., None]

    def can_next(self, steps: Array | np.ndarray) -> Array:
        known = self.known(steps)
        return self.exists & ~known & ~(self.inputs & ~known[..., None, :]).any(-1)


def _distances(inputs: BitSet, question: Array) -> Array:
    def widen(state: tuple[Array, Array]) -> tuple[Array, Array]:
        reached, distance = state
        used = inputs.where(distance == reached).map(
            lambda word: jnp.bitwise_or.reduce(word, axis=0)
        )
        return reached + 1, jnp.where(used.has(slots) & (distance < 0), reached + 1, distance)

    slots = every_slot(len(question))
    start = (jnp.int32(0), jnp.where(slots == question, 0, -1))
    return lax.while_loop(lambda state: (state[1] == state[0]).any(), widen, start)[1]


def _used(inputs: Array, is_stated: Array, is_question: Array) -> Array:
    used = is_question
    for _ in range(4):  # a statement, and then totals, which nest at most three deep
        used |= (inputs & (is_stated | used)[..., None]).any(1)
    return used


@jax.jit
def facts_of(problems: Problems, modulus: int) -> Facts:
    structure, operations = problems.structure, problems.operations
    slots = every_slot(len(problems.found))
    inputs = direct_inputs(problems.sentences, structure.edges)
    existing = every_parameter(structure.widths)
    step = position(problems.order, slots)
    needed = step < len(problems.order)
    closing = position(jnp.where(operations.last, operations.parameter, NONE), slots)
    uses = inputs.map(jnp.transpose).dense()
    return Facts(
        exists=existing.dense(),
        in_graph=(structure.edges | existing.masked(ABSTRACTS)).dense(),
        needed=needed.T,
        distance=_distances(inputs, problems.question).T,
        step=jnp.where(needed, step, NONE).T,
        value=jnp.where(needed, at(problems.values.result, closing), -1).T,
        inputs=uses,
        depends=all_dependencies(inputs).map(jnp.transpose).dense(),
        modulus=jnp.full_like(problems.bucket, modulus),
        used=_used(uses, structure.edges.dense(), (slots == problems.question).T),
    )

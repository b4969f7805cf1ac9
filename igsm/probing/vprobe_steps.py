"""Many steps of a V-probe in one compiled loop, with another probe on each device.

A step's batch is of problems of like length. The loop has a branch for each padded length, so
short problems cost less than long ones, in whatever order they come.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from igsm.probing import adam, vprobe
from igsm.probing.samples import Samples
from igsm.runs.mesh import AXES
from igsm.runs.mesh.memory.probing import Branch
from igsm.runs.weights import with_options
from models import Transformer


class Learner(NamedTuple):
    weights: vprobe.Weights
    moments: optax.ScaleByAdamState


class Assignment(NamedTuple):
    """What one device does in one call: the steps from `first` up to, not including, `stop`."""

    learner: Learner
    layer: Any
    on_trained: Any  # or on the untrained model
    class_weights: Any
    batches: Samples  # [steps, problems, ...]
    branches: Any  # [steps]: which one takes each batch
    rates: Any  # [steps]
    decay: Any
    first: Any
    stop: Any


@functools.partial(jax.jit, static_argnames=("branches", "depth", "mesh"))
def take_steps(
    assignments: Assignment,
    trained: Transformer,
    untrained: Transformer,
    branches: Sequence[Branch],
    depth: int,
    mesh: Mesh,
) -> tuple[Learner, Array]:
    """Each device's learner after its steps of AdamW, and the sum of their losses.

    The devices are on axis 0, and none waits for another. `depth` is the deepest of their layers.
    """

    def on_device(assignments: Assignment, trained: Transformer, untrained: Transformer) -> Any:
        assignment = jax.tree.map(lambda each: each[0], assignments)
        model = jax.tree.map(
            functools.partial(jnp.where, assignment.on_trained), trained, untrained
        )
        ways = [functools.partial(_gradient, way, model, depth, assignment) for way in branches]

        def step(number: Array, carried: tuple[Learner, Array]) -> tuple[Learner, Array]:
            (weights, moments), total = carried
            batch, rate = assignment.batches.select(number), assignment.rates[number]
            loss, gradient = lax.switch(assignment.branches[number], ways, weights, batch)
            return Learner(
                *adam.step(weights, moments, gradient, rate, assignment.decay)
            ), total + loss

        ended = lax.fori_loop(
            assignment.first, assignment.stop, step, (assignment.learner, jnp.zeros(()))
        )
        return jax.tree.map(lambda each: each[None], ended)

    each, whole = PartitionSpec(AXES), PartitionSpec()
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=(each, whole, whole), out_specs=each, check_vma=False
    )(assignments, trained, untrained)


def _gradient(
    branch: Branch,
    model: Transformer,
    depth: int,
    assignment: Assignment,
    weights: vprobe.Weights,
    batch: Samples,
) -> tuple[Array, vprobe.Weights]:
    model = with_options(model, remat=branch.remat)

    def in_parts(field: Array) -> Array:
        empty = [(0, -len(field) % branch.rows)] + [(0, 0)] * (field.ndim - 1)
        return jnp.pad(field, empty).reshape(-1, branch.rows, *field.shape[1:])

    def add(total: Any, part: Samples) -> tuple[Any, None]:
        more = jax.value_and_grad(vprobe.loss)(
            weights, model, part, depth, assignment.layer, assignment.class_weights
        )
        return optax.tree.add(total, more), None

    parts = jax.tree.map(in_parts, batch._replace(tokens=batch.tokens[:, : branch.width]))
    return lax.scan(add, (jnp.zeros(()), optax.tree.zeros_like(weights)), parts)[0]

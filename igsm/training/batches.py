"""Batches: fresh rows in order, or a fixed set in Grain's. Each device makes its own."""

import functools
from typing import Any

import grain
import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from ml_collections import ConfigDict

from igsm.compilation import unoptimised
from igsm.data.rows import Rows, pack_rows
from igsm.data.source import Source
from igsm.data.text.vocabulary import vocabulary
from igsm.data.trace_cache import traced_once
from igsm.runs.config.allowed import ROW_LIMIT
from igsm.runs.config.settings import problem_set
from igsm.runs.mesh import AXES, batch_sharding, place, replicated
from igsm.runs.mesh.memory.training import rows_per_call

# Unoptimised, a CPU compiles the generator in a quarter of the time, and runs it at a third of the
# speed. Its arithmetic is in integers, so the rows are the same.
_MOST_UNOPTIMISED_CALLS = 8


def source_of(config: ConfigDict) -> Source:
    """The stream of the run's rows, as NumPy arrays."""
    return jax.tree.map(np.asarray, Source.create(problem_set(config), config.seed, stream="rows"))


def row_order(config: ConfigDict) -> grain.MapDataset[int]:
    """The index of each row in turn, of a fixed set that is shuffled anew each epoch."""
    return grain.MapDataset.range(config.data.rows).shuffle(seed=config.seed).repeat()


def batch_shapes(config: ConfigDict, mesh: Mesh) -> Rows:
    shape = (config.train.batch_size, config.data.context)
    array: Any = jax.ShapeDtypeStruct(shape, np.int32, sharding=batch_sharding(mesh))
    return Rows(array, array, array if problem_set(config).world.kind.is_plan else None)


@functools.partial(jax.jit, static_argnames=("context", "mesh", "questions"))
def generate_rows(
    source: Source, indices: jax.Array, context: int, mesh: Mesh, questions: int = 1
) -> Rows:
    """Each device makes the rows of its own share of `indices`."""
    return jax.shard_map(
        lambda source, indices: pack_rows(source, indices, context, questions),
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec(AXES)),
        out_specs=PartitionSpec(AXES),
        check_vma=False,
    )(source, indices)


@functools.partial(jax.jit, static_argnames=("size", "mesh"))
def _take(rows: Rows, part: jax.Array, size: int, mesh: Mesh) -> Rows:
    """Part number `part`, of `size` rows, of each device's share."""

    def take(rows: Rows, part: jax.Array) -> Rows:
        return jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, part * size, size).astype(np.int32), rows
        )

    spec = PartitionSpec(AXES)
    return jax.shard_map(take, mesh=mesh, in_specs=(spec, PartitionSpec()), out_specs=spec)(
        rows, part
    )


@functools.cache
def _generator(
    structure: Any, shapes: tuple, context: int, mesh: Mesh, questions: int, optimised: bool
) -> Any:
    """Jitted, from a source and indices of these shapes to rows."""
    platform = mesh.devices.flat[0].platform
    if mesh.size > 1 or platform != jax.default_backend():
        generate = functools.partial(generate_rows, context=context, mesh=mesh, questions=questions)
    else:
        arguments = structure.unflatten(shapes)
        table = vocabulary(arguments[0].style.world).table
        pack = functools.partial(pack_rows, context=context, questions=questions)
        generate = traced_once(pack, arguments, context, questions, table)
    return jax.jit(generate, compiler_options={} if optimised else unoptimised(platform))


class Batches:
    """`batches[n]` is the batch after `n` steps. Neither the mesh nor a resume changes a token."""

    def __init__(self, config: ConfigDict, mesh: Mesh, first_row: int = 0) -> None:
        self._mesh, self._first_row = mesh, first_row
        self._order = row_order(config) if config.data.rows else None
        self._share = config.train.batch_size // mesh.size
        rows = rows_per_call(mesh.devices.flat[0].platform, self._share)
        self.steps_per_call = rows // self._share
        self._source = place(source_of(config), replicated(mesh))
        self._parts = place(list(np.arange(self.steps_per_call, dtype=np.int32)), replicated(mesh))
        self._made: tuple[int, Rows] | None = None
        indices = jax.ShapeDtypeStruct((rows * mesh.size,), np.uint32)
        shapes = jax.eval_shape(lambda *given: given, self._source, indices)
        leaves, structure = jax.tree.flatten(shapes)
        layout = (config.data.context, mesh, config.data.questions)
        optimised = config.train.steps > _MOST_UNOPTIMISED_CALLS * self.steps_per_call
        self._generate = _generator(structure, tuple(leaves), *layout, optimised)

    def trace(self) -> jax.stages.Traced:
        """The generator's program. Compiling it ahead spares the first batch the wait."""
        return self._generate.trace(self._source, self._indices(0))

    def __getitem__(self, done: int) -> Rows:
        call, part = divmod(done, self.steps_per_call)
        if self._made is None or self._made[0] != call:
            rows = self._generate(self._source, self._indices(call))
            self._made = (call, rows)
        return _take(self._made[1], self._parts[part], self._share, self._mesh)

    def _indices(self, call: int) -> jax.Array:
        """The rows of one call, by device and then by step. A process looks up only its own."""
        steps, devices = self.steps_per_call, self._mesh.size
        count = steps * devices * self._share
        places = call * count + np.arange(count).reshape(steps, devices, -1).swapaxes(0, 1).ravel()

        def look_up(shard: tuple[slice, ...] | None) -> np.ndarray:
            rows = places[shard]
            if self._order is not None:  # else Grain's 6 microseconds a row would hold a GPU up
                rows = np.array([self._order[place] for place in rows.tolist()])
            return ((self._first_row + rows) % ROW_LIMIT).astype(np.uint32)

        # The loop's one transfer to the devices: four bytes a row.
        with jax.transfer_guard_host_to_device("allow"):
            return jax.make_array_from_callback((count,), batch_sharding(self._mesh), look_up)

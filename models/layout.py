"""All that the model knows of devices: rows of a batch are spread over the whole mesh."""

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec


def row_mesh(x_B: jax.Array) -> AbstractMesh | None:
    """The mesh that `x_B` lives on, unless it is on one device or inside `shard_map`."""
    mesh = jax.typeof(x_B).sharding.mesh
    return mesh if mesh.size > 1 and mesh.are_all_axes_auto else None


def by_row(x_B: jax.Array) -> jax.Array:
    """Keeps activations split by row, so that sharded weights are gathered instead."""
    mesh = row_mesh(x_B)
    if mesh is None or x_B.shape[0] % mesh.size or not isinstance(x_B, jax.core.Tracer):
        return x_B
    rows = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    return jax.lax.with_sharding_constraint(x_B, rows)


def gathered(table: jax.Array) -> jax.Array:
    """A whole copy on each device. To index a split table, the compiler would gather the batch."""
    mesh = row_mesh(table)
    if mesh is None or not isinstance(table, jax.core.Tracer):
        return table
    return jax.lax.with_sharding_constraint(table, NamedSharding(mesh, PartitionSpec()))

"""Shards the model's weights and activations over a device mesh.

Rows of a batch are spread over the whole mesh, and weights over its axis `fsdp`.
"""

from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

# The axis of each matrix that runs over the model's width, by the end of its name. Heads are
# never split, since counts such as 13 divide no mesh. Biases and norms are too small to split.
_WIDTH_AXIS = {"embedding": 1, "attention_out.kernel": 2, "mlp_out.kernel": 2, "kernel": 1}


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    """A name such as `blocks.query.kernel`."""
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def laid_out(shapes: Any, mesh: Mesh) -> Any:
    """`shapes`, of a model or of an optimizer's state for one, each with its sharding."""

    def lay_out(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        axis = next((a for end, a in _WIDTH_AXIS.items() if leaf_name(path).endswith(end)), None)
        sharding = NamedSharding(mesh, PartitionSpec())
        if axis is not None and axis < leaf.ndim and leaf.shape[axis] % mesh.shape["fsdp"] == 0:
            sharding = NamedSharding(mesh, PartitionSpec(*[None] * axis, "fsdp"))
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return jax.tree.map_with_path(lay_out, shapes)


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

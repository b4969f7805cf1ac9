"""The mesh of devices, and how batches and weights lie on it."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from igsm.errors import UserError

AXES = ("data", "fsdp")

# The axis of each matrix that runs over the model's width, by the end of its name. Heads are
# never split, since counts such as 13 divide no mesh. Biases and norms are too small to split.
_WIDTH_AXIS = {"embedding": 1, "attention_out.kernel": 2, "mlp_out.kernel": 2, "kernel": 1}


def make_mesh(fsdp: int = 1, devices: Sequence[jax.Device] | None = None) -> Mesh:
    """All devices, in groups of `fsdp` that share one copy of the weights."""
    devices = devices or jax.devices()
    slices = len({getattr(device, "slice_index", 0) for device in devices})
    per_slice = len(devices) // slices
    # A group is part of a slice, or whole slices, so that it gathers over the fastest links.
    sizes = [
        size
        for size in range(1, len(devices) + 1)
        if len(devices) % size == 0 and (per_slice % size == 0 or size % per_slice == 0)
    ]
    if fsdp not in sizes:
        raise UserError(
            f"mesh.fsdp={fsdp} does not fit {len(devices)} device(s); "
            f"use one of {', '.join(map(str, sizes))}"
        )
    inner = min(fsdp, per_slice)
    within, across = (per_slice // inner, inner), (slices * inner // fsdp, fsdp // inner)
    if slices == 1:
        grid = mesh_utils.create_device_mesh(within, devices, allow_split_physical_axes=True)
    else:
        grid = mesh_utils.create_hybrid_device_mesh(
            within, across, devices, allow_split_physical_axes=True
        )
    return Mesh(grid, AXES, axis_types=(AxisType.Auto, AxisType.Auto))


def batch_sharding(mesh: Mesh) -> NamedSharding:
    """Splits axis 0 over all devices."""
    return NamedSharding(mesh, PartitionSpec(AXES))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    """A name such as `blocks.query.kernel`."""
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def laid_out(shapes: Any, mesh: Mesh) -> Any:
    """`shapes`, of a model or of an optimizer's state for one, each with its sharding."""

    def lay_out(path: jax.tree_util.KeyPath, leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        axis = next((a for end, a in _WIDTH_AXIS.items() if leaf_name(path).endswith(end)), None)
        sharding = replicated(mesh)
        if axis is not None and leaf.shape[axis] % mesh.shape["fsdp"] == 0:
            sharding = NamedSharding(mesh, PartitionSpec(*[None] * axis, "fsdp"))
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return jax.tree.map_with_path(lay_out, shapes)


def shardings_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


def place(tree: Any, sharding: NamedSharding) -> Any:
    """Puts NumPy arrays that every process holds on the mesh, with no traffic between them."""
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__), tree
    )

"""What a run would cost, from shapes and the compiler's plan. No weight is allocated."""

import math
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.runs.settings import model_config, training_flops, training_tokens, validate
from igsm.training.start import check_devices
from igsm.training.state import state_shapes
from igsm.training.step import trace_step


def bytes_per_device(shapes: Any) -> int:
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(shapes)
    )


def dry_run(config: ConfigDict, mesh: Mesh) -> dict[str, str]:
    """The lines of the report, by their headings."""
    validate(config)
    check_devices(config, mesh)
    model, train, state = model_config(config), config.train, state_shapes(config, mesh)
    device, tokens, flops = mesh.devices.flat[0], training_tokens(config), training_flops(config)
    plan = trace_step(config, mesh).lower().compile().memory_analysis()
    weights, optimizer = bytes_per_device(state.model), bytes_per_device(state.optimizer)
    report = {
        "model": f"{model.layers} layers, {model.heads} heads, width {model.width}, {model.dtype}",
        "parameters": f"{model.parameters():,} ({model.parameters(False):,} outside embeddings)",
        "tokens": f"{tokens:,} ({tokens // train.steps:,} a step)",
        "FLOPs": f"{flops:.3g} ({flops / train.steps:.3g} a step)",
        "mesh": f"{mesh.size} {device.device_kind}: data {mesh.shape['data']} x "
        f"fsdp {mesh.shape['fsdp']}",
        "rows per device": f"{train.batch_size // mesh.size} in {train.microbatches} part(s)",
        "weights per device": _mebibytes(weights),
        "optimizer per device": _mebibytes(optimizer),
    }
    if plan is not None:
        work = plan.temp_size_in_bytes
        report["step's work per device"] = f"{_mebibytes(work)}, as compiled for {device.platform}"
        report["memory per device"] = _mebibytes(weights + optimizer + work)
    return report


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"

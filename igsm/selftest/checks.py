"""Checks the generator, attention, sharding and checkpoints. A wrong result raises Failure."""

import functools
import hashlib
import math
import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax.sharding import Mesh

from igsm.data.rows import Role, Rows
from igsm.runs import checkpoints, files
from igsm.runs.config import load_config
from igsm.runs.config.settings import model_config
from igsm.runs.lease import Lease
from igsm.runs.mesh import batch_sharding, make_mesh, place, replicated, to_host
from igsm.runs.mesh.memory.training import rows_per_call
from igsm.runs.mesh.processes import exchange, is_main_process, is_shared
from igsm.runs.weights import model_shapes, random_model
from igsm.selftest.setting import Failure, NotApplicable, Setting, stepper, within
from igsm.training.batches import generate_rows, source_of
from igsm.training.step import trace_step
from models.attention import causal_attention, fastest_kernel

# SHA-256 of the first rows that `med` trains on with seed 0, as 16-bit little-endian token ids.
MED_ROWS, MED_DIGEST = 256, "62d6b9956fd0c4db66a83566d9b0f82301ef48745d38097fa03b0a1420456d7c"


def generator(setting: Setting) -> str:
    """Every device makes the same rows, with the very program that training uses."""
    config, mesh, hardware = setting
    count = rows_per_call(hardware.platform, config.train.batch_size // mesh.size)
    indices = place(np.tile(np.arange(count, dtype=np.uint32), mesh.size), batch_sharding(mesh))
    source = place(source_of(config), replicated(mesh))
    for shard in generate_rows(
        source, indices, config.data.context, mesh
    ).tokens.addressable_shards:
        tokens = np.asarray(shard.data)[:MED_ROWS].astype("<u2")
        if (digest := hashlib.sha256(tokens.tobytes()).hexdigest()) != MED_DIGEST:
            raise Failure(f"device {shard.device.id} makes other tokens, with the digest {digest}")
    return f"the first {MED_ROWS} rows of med have the right digest on every device"


def fused_attention(setting: Setting) -> str:
    """With the rows spread over all devices, as in training."""
    config, mesh, hardware = setting
    length, head_dim = config.data.context, config.model.head_dim
    kernel = fastest_kernel(hardware, length, head_dim, "bfloat16")
    if kernel == "plain":
        raise NotApplicable("these devices have no fused kernel")

    def with_gradients(kernel: str, dtype: str, inputs: list[jax.Array]) -> jax.Array:
        q, k, v, cotangent = (each.astype(dtype) for each in inputs)
        out, pull_back = jax.vjp(lambda *qkv: causal_attention(*qkv, kernel), q, k, v)  # type: ignore[call-arg]
        return jnp.stack([out, *pull_back(cotangent)], axis=1).astype(jnp.float32)

    @jax.jit
    def errors(inputs: list[jax.Array]) -> jax.Array:
        """Of each row, so that one wrong device among many shows."""
        plain = with_gradients("plain", "float32", inputs)
        difference = with_gradients(kernel, "bfloat16", inputs) - plain
        return jnp.sqrt((difference**2).sum((2, 3, 4)) / (plain**2).sum((2, 3, 4)))

    def draw(seed: int) -> jax.Array:
        shape = (2 * mesh.size, 3, length, head_dim)
        return jax.random.normal(jax.random.key(seed), shape).astype(jnp.bfloat16)

    inputs = list(map(jax.jit(draw, out_shardings=batch_sharding(mesh)), range(4)))
    what = f"on {mesh.size} device(s), {kernel} and its gradients differ from plain attention"
    return within(to_host(errors(inputs)).max(), 0.02, what)


def sharded_step(setting: Setting) -> str:
    devices = setting.mesh.size
    if devices == 1:
        raise NotApplicable("there is one device")
    config, rng = load_config("smoke", {"train.batch_size": 2 * devices}), np.random.default_rng(0)
    tokens = rng.integers(0, model_config(config).vocab_size, (2 * devices, config.data.context))
    rows = Rows(tokens.astype(np.int32), np.full(tokens.shape, Role.SOLUTION, np.int32))  # type: ignore[arg-type]

    def figures(mesh: Mesh) -> np.ndarray:
        step = stepper(config, mesh, trace_step(config, mesh).lower().compile())
        steps = [jax.device_get(step(place(rows, batch_sharding(mesh)))) for _ in range(3)]
        return np.array([[x["loss"], x["gradient_norm"], x["weight_norm"]] for x in steps])

    sharded, alone = figures(_split_mesh()), figures(make_mesh(1, jax.local_devices()[:1]))
    error = np.abs(sharded / alone - 1).max()
    return within(error, 1e-3, f"three steps on {devices} devices differ from those on one")


def saving(setting: Setting, workdir: epath.Path | None) -> str:
    """In a new folder within `workdir`, or within the system's temporary one."""
    parent = workdir or files.resolve(tempfile.gettempdir())
    folder = parent / exchange(f"igsm-selftest-{uuid.uuid4().hex}")[0]
    try:
        if jax.process_count() > 1 and not is_shared(folder):
            if workdir:
                raise Failure("the hosts do not all see --workdir")
            raise NotApplicable("the hosts share no temporary folder; give --workdir")
        return _save_list_and_restore(folder)
    finally:
        exchange(None)
        if is_main_process() and folder.exists():
            folder.rmtree()


def _save_list_and_restore(folder: epath.Path) -> str:
    config, mesh = load_config("smoke", {"train.keep_last": 1}), _split_mesh()
    _on_all(lambda: Lease(folder / "lease.json").release() if is_main_process() else None)
    saved = folder / "checkpoints"  # the saver keeps its record beside this
    model, saver = random_model(config, mesh), checkpoints.Saver(saved, config)
    try:
        for step in (1, 2):
            _on_all(functools.partial(saver.save, step, weights=model))
            _on_all(saver.wait)
            # The second listing must lack the step that another process has since removed.
            if any(listed != [step] for listed in _on_all(lambda: checkpoints.list_steps(saved))):
                raise Failure(f"after the save of step {step}, a listing has other steps")
    finally:
        saver.close()
    restored = checkpoints.restore(saved / "2", "weights", model_shapes(config, mesh))
    same: Callable[..., Any] = jax.jit(lambda *models: jax.tree.map(jnp.array_equal, *models))
    if not all(jax.device_get(jax.tree.leaves(same(model, restored)))):
        raise Failure("the restored weights differ from the saved ones")
    return "two checkpoints were saved and listed, and the second restored"


def _on_all(action: Callable[[], Any]) -> list[Any]:
    """Every process's result. If it fails on one, all stop here, and so stay in step."""
    try:
        result = action()
    except Exception:
        exchange((False, None))
        raise
    worked, results = zip(*exchange((True, result)), strict=True)
    if not all(worked):
        raise Failure(f"process {worked.index(False)} could not write or list; see its messages")
    return list(results)


def _split_mesh() -> Mesh:
    """With the weights split too, where the devices allow."""
    return make_mesh(math.gcd(jax.device_count(), 2))

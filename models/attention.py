"""Attention: plain under any mask, or causal in a fused kernel."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from models.layout import row_mesh
from models.platform import platform
from models.products import matmul

# Finite, so that a query which may see nothing gets an average and not NaN.
_MASKED = -1e30
_NUMBERS_AT_ONCE = 2**16  # of the keys, so that they and the values fit in a core's own cache


def _scores(q_BHTK: jax.Array, k_BHSK: jax.Array, mask_BTS: jax.Array) -> jax.Array:
    q_BHTK = q_BHTK * q_BHTK.shape[-1] ** -0.5
    scores = matmul(q_BHTK, k_BHSK.mT, jnp.float32)
    return scores + jnp.where(mask_BTS[:, None], 0, _MASKED)


def _mix(weights_BHTS: jax.Array, v_BHSK: jax.Array) -> jax.Array:
    return matmul(weights_BHTS.astype(v_BHSK.dtype), v_BHSK, v_BHSK.dtype)


def attention_map(q_BHTK: jax.Array, k_BHSK: jax.Array, mask_BTS: jax.Array) -> jax.Array:
    """Each query's weights on the keys, [B, H, T, S]."""
    return jax.nn.softmax(_scores(q_BHTK, k_BHSK, mask_BTS))


def masked_attention(
    q_BHTK: jax.Array,
    k_BHSK: jax.Array,
    v_BHSK: jax.Array,
    mask_BTS: jax.Array,
    dropout: Callable[[jax.Array], jax.Array] = lambda weights: weights,
) -> jax.Array:
    scores = _scores(q_BHTK, k_BHSK, mask_BTS)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    # The softmax's division comes last, where there is far less to divide.
    mixed = _mix(dropout(weights), v_BHSK)
    return (mixed / weights.sum(-1, keepdims=True)).astype(v_BHSK.dtype)


def cached_attention(
    q_BHTK: jax.Array,
    cache_LBHSK: Sequence[jax.Array],
    layer: jax.Array,
    mask_BTS: jax.Array,
    rows_B: jax.Array,
) -> jax.Array:
    """Attends to one layer of the cache's keys and values, in its rows `rows_B`.

    A cache is mostly empty, and the time goes on reading it. So it is read a block at a time, by
    groups of rows of like length, each as far as it can see.
    """
    count, heads, _, head_dim = q_BHTK.shape
    slots = mask_BTS.shape[-1]
    size, together = _block_shape(count, slots, heads * head_dim)
    mask_BTS = jnp.broadcast_to(mask_BTS, (count, *mask_BTS.shape[1:]))
    reach_B = jnp.where(mask_BTS.any(1), jnp.arange(slots), 0).max(1)

    def attend(group: jax.Array | slice) -> jax.Array:
        def block_at(start: jax.Array) -> tuple[jax.Array, ...]:
            # By row: for a plain slice, a GPU's compiler would transpose the whole cache.
            def of_row(row: jax.Array) -> list[jax.Array]:
                corner, shape = (layer, row, 0, start, 0), (1, 1, heads, size, head_dim)
                return [jax.lax.dynamic_slice(each, corner, shape)[0, 0] for each in cache_LBHSK]

            mask = jax.lax.dynamic_slice_in_dim(mask_BTS, start, size, 2)[group]
            return *jax.vmap(of_row)(rows_B[group]), mask

        return _by_blocks(q_BHTK[group], block_at, size, slots, reach_B[group].max())

    if together == count:
        return attend(slice(None))
    order = jnp.argsort(reach_B)
    sorted_BHTK = jax.lax.map(attend, order.reshape(-1, together)).reshape(q_BHTK.shape)
    return sorted_BHTK[jnp.argsort(order)]


def _block_shape(rows: int, slots: int, width: int) -> tuple[int, int]:
    """Its slots and rows. An accelerator waits for each kernel, and a CPU for its memory."""
    if platform() != "cpu":
        return min(slots, 512), rows
    size = min(slots, 64 if slots > 256 else 32)
    fitting = max(1, _NUMBERS_AT_ONCE // (size * width))
    return size, max(each for each in range(1, fitting + 1) if rows % each == 0)


def _by_blocks(
    q_BHTK: jax.Array,
    block_at: Callable[[jax.Array], tuple[jax.Array, ...]],
    size: int,
    slots: int,
    last: jax.Array,
) -> jax.Array:
    """Attention up to the slot `last`. A block that a row cannot see changes none of its bits."""

    def add_block(number: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        start = jnp.minimum(number * size, slots - size)
        k, v, mask = block_at(start)
        scores = _scores(q_BHTK, k, mask & (start + jnp.arange(size) >= number * size))
        old_peak, total, mixed = sums
        peak = jnp.maximum(old_peak, scores.max(-1, keepdims=True))
        weights, kept = jnp.exp(scores - peak), jnp.exp(old_peak - peak)
        mixed = kept * mixed + _mix(weights, v)
        return peak, kept * total + weights.sum(-1, keepdims=True), mixed

    zeros = jnp.zeros(q_BHTK.shape, jnp.float32)
    nothing = (zeros[..., :1] + _MASKED, zeros[..., :1], zeros)
    _, total, mixed = jax.lax.fori_loop(0, last // size + 1, add_block, nothing)
    return (mixed / total).astype(q_BHTK.dtype)


def plain_attention(q_BHTK: jax.Array, k_BHTK: jax.Array, v_BHTK: jax.Array) -> jax.Array:
    """Causal. Up to three bands of queries each skip the keys that come after them."""
    length = q_BHTK.shape[2]
    count = min(3, max(1, length // 64))
    edges = [length * band // count for band in range(count + 1)]
    bands = [
        masked_attention(
            q_BHTK[:, :, start:stop],
            # Else a CPU's compiler transposes the keys once for all bands, in a slow kernel.
            jax.lax.optimization_barrier(k_BHTK[:, :, :stop]),
            v_BHTK[:, :, :stop],
            jnp.tri(stop - start, stop, start, dtype=bool)[None],
        )
        for start, stop in itertools.pairwise(edges)
    ]
    return jnp.concatenate(bands, axis=2)


def cudnn_attention(q_BHTK: jax.Array, k_BHTK: jax.Array, v_BHTK: jax.Array) -> jax.Array:
    q, k, v = (x.swapaxes(1, 2) for x in (q_BHTK, k_BHTK, v_BHTK))
    out = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn")
    return out.swapaxes(1, 2)


def splash_attention(
    q_BHTK: jax.Array, k_BHTK: jax.Array, v_BHTK: jax.Array, interpret: bool = False
) -> jax.Array:
    # Pallas is slow to import, and only a TPU needs it.
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, heads, length, head_dim = q_BHTK.shape
    block = next(size for size in (512, 256, 128) if length % size == 0 or size == 128)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.CausalMask((length, length))] * heads),
        block_sizes=splash.BlockSizes(
            block_q=block,
            block_kv=block,
            block_q_dkv=block,
            block_kv_dkv=block,
            block_q_dq=block,
            block_kv_dq=block,
        ),
        residual_checkpoint_name="attention",  # for `is_product`
        interpret=interpret,
    )
    # The kernel applies no scale of its own.
    return jax.vmap(kernel)(q_BHTK * head_dim**-0.5, k_BHTK, v_BHTK)


def choose_kernel(device: Any, length: int, head_dim: int, dtype: str) -> str:
    """What "auto" stands for. Splash would round float32 products to bfloat16."""
    return "plain" if dtype == "float32" else fastest_kernel(device, length, head_dim, dtype)


def fastest_kernel(device: Any, length: int, head_dim: int, dtype: str) -> str:
    """Of those that `device` has for these shapes. It needs a `platform`, as a JAX device has."""
    if device.platform == "tpu" and length % 128 == 0 and head_dim % 64 == 0:
        return "splash"
    # Only NVIDIA's devices give a number here; cuDNN's kernel needs Ampere (8.0) or later.
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    has_cudnn = device.platform == "gpu" and major.isdigit() and int(major) >= 8
    fits = dtype == "bfloat16" and length % 2 == 0 and head_dim % 8 == 0 and head_dim <= 128
    return "cudnn" if has_cudnn and fits else "plain"


def causal_attention(
    q_BHTK: jax.Array, k_BHTK: jax.Array, v_BHTK: jax.Array, kernel: str = "auto"
) -> jax.Array:
    rows, _, length, head_dim = q_BHTK.shape
    mesh = row_mesh(q_BHTK)
    if kernel == "auto":
        kernel = choose_kernel(jax.devices()[0], length, head_dim, q_BHTK.dtype.name)
    if kernel == "plain" or (mesh is not None and rows % mesh.size):
        return plain_attention(q_BHTK, k_BHTK, v_BHTK)
    fused = cudnn_attention if kernel == "cudnn" else splash_attention
    if mesh is None:
        return fused(q_BHTK, k_BHTK, v_BHTK)
    # The compiler cannot split a kernel, so each device runs it on its own rows.
    spec = PartitionSpec(mesh.axis_names)
    per_device = jax.shard_map(fused, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return per_device(q_BHTK, k_BHTK, v_BHTK)

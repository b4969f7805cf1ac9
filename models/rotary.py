"""Rotary positions: pair (i, i + turned / 2) of each head turns, as in GPT-NeoX and Llama."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from models.config import ModelConfig


class Rotation(NamedTuple):
    """Each place's cosines and sines, repeated for all heads."""

    cos_BTD: jax.Array
    sin_BTD: jax.Array


def rotation(config: ModelConfig, positions_BT: jax.Array) -> Rotation | None:
    if config.positions != "rotary":
        return None
    speeds = config.rotary_base ** -(np.arange(0, config.turned, 2) / config.turned)
    if stretch := config.rotary_stretch:
        turns = stretch.context * speeds / (2 * np.pi)
        speeds *= np.interp(turns, (stretch.few, stretch.many), (1 / stretch.factor, 1))
    # In float32: bfloat16 confuses positions past 256.
    angles = positions_BT[..., None].astype(jnp.float32) * speeds.astype(np.float32)
    # Repeated by a product, which XLA does not fuse. Else every user computes the sines anew.
    pairs = np.pad(np.tile(np.eye(len(speeds)), 2), ((0, 0), (0, config.head_dim - config.turned)))
    repeat = np.tile(pairs, config.heads).astype(np.float32)
    cos, sin = (jnp.dot(f(angles), repeat, precision="highest") for f in (jnp.cos, jnp.sin))
    return Rotation(cos + (1 - repeat.sum(0)), sin)


def rotate(config: ModelConfig, x_BTD: jax.Array, by: Rotation | None) -> jax.Array:
    if by is None:
        return x_BTD
    half, heads = config.turned // 2, x_BTD.reshape(-1, config.head_dim)

    def by_slices() -> jax.Array:
        """A GPU fuses them with what follows."""
        first, second, rest = jnp.split(heads, [half, 2 * half], axis=1)
        return jnp.concatenate([-second, first, jnp.zeros_like(rest)], axis=1)

    def by_product() -> jax.Array:
        """Exact too, and on a CPU far faster."""
        swap = np.pad(np.kron([[0, 1], [-1, 0]], np.eye(half)), (0, config.head_dim - 2 * half))
        return jnp.dot(heads, swap.astype(x_BTD.dtype), precision="highest")

    swapped = jax.lax.platform_dependent(cuda=by_slices, default=by_product).reshape(x_BTD.shape)
    cos, sin = (table[..., : x_BTD.shape[-1]] for table in by)
    return (x_BTD * cos + swapped * sin).astype(x_BTD.dtype)

"""Rotary positions: pair (i, i + turned / 2) of each head turns, as in GPT-NeoX and Llama."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from models.config import ModelConfig
from models.platform import platform


class Rotation(NamedTuple):
    """Each place's cosines and sines, repeated for all heads."""

    cos_BTD: jax.Array
    sin_BTD: jax.Array


def rotary_speeds(config: ModelConfig) -> np.ndarray:
    """Each pair's angle from one position to the next."""
    speeds = config.rotary_base ** -(np.arange(0, config.turned, 2) / config.turned)
    if stretch := config.rotary_stretch:
        turns = stretch.context * speeds / (2 * np.pi)
        bounds = (stretch.low_freq_factor, stretch.high_freq_factor)
        speeds *= np.interp(turns, bounds, (1 / stretch.factor, 1))
    return speeds.astype(np.float32).astype(jnp.dtype(config.rotary_dtype)).astype(np.float32)


def rotation(config: ModelConfig, positions_BT: jax.Array) -> Rotation | None:
    if config.positions != "rotary":
        return None
    speeds = rotary_speeds(config)
    # In float32: bfloat16 confuses positions past 256.
    angles = positions_BT[..., None].astype(jnp.float32) * speeds
    # Repeated by a product, which XLA does not fuse. Else every user computes the sines anew.
    pairs = np.pad(np.tile(np.eye(len(speeds)), 2), ((0, 0), (0, config.head_dim - config.turned)))
    repeat = np.tile(pairs, config.heads).astype(np.float32)
    cos, sin = (jnp.dot(f(angles), repeat, precision="highest") for f in (jnp.cos, jnp.sin))
    return Rotation(cos + (1 - repeat.sum(0)), sin)


def rotate(config: ModelConfig, x_BTD: jax.Array, by: Rotation | None) -> jax.Array:
    if by is None:
        return x_BTD
    half, heads = config.turned // 2, x_BTD.reshape(-1, config.head_dim)

    if platform() == "gpu":  # which fuses slices with what follows
        first, second, rest = jnp.split(heads, [half, 2 * half], axis=1)
        swapped = jnp.concatenate([-second, first, jnp.zeros_like(rest)], axis=1)
    else:  # a product is exact too, and on a CPU far faster
        swap = np.pad(np.kron([[0, 1], [-1, 0]], np.eye(half)), (0, config.head_dim - 2 * half))
        swapped = jnp.dot(heads, swap.astype(x_BTD.dtype), precision="highest")
    cos, sin = (table[..., : x_BTD.shape[-1]] for table in by)
    return (x_BTD * cos + swapped.reshape(x_BTD.shape) * sin).astype(x_BTD.dtype)

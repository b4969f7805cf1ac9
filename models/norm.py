"""Layer norm and RMS norm, with a derivative that takes few passes over the memory."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from models.config import ModelConfig


class _LayerNorm(nnx.LayerNorm):
    def __call__(self, x: jax.Array, *, mask: jax.Array | None = None) -> jax.Array:
        assert mask is None and self.scale is not None and self.bias is not None
        standard = _standardized(x.astype(jnp.float32), True, self.epsilon)
        return standard * self.scale[...] + self.bias[...]


class _RMSNorm(nnx.RMSNorm):
    def __call__(self, x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        assert mask is None and self.scale is not None
        return _standardized(x.astype(jnp.float32), False, self.epsilon) * self.scale[...]


def make_norm(config: ModelConfig, rngs: nnx.Rngs) -> nnx.LayerNorm | nnx.RMSNorm:
    kind = _LayerNorm if config.norm == "layer" else _RMSNorm
    return kind(config.width, epsilon=config.norm_epsilon, rngs=rngs)


def _mean(x: jax.Array) -> jax.Array:
    return x.mean(-1, keepdims=True)


def _centre_and_gain(x: jax.Array, centred: bool, epsilon: float) -> tuple[jax.Array, jax.Array]:
    centre = _mean(x) if centred else jnp.zeros(())
    return centre, jax.lax.rsqrt(_mean(jnp.square(x - centre)) + epsilon)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _standardized(x: jax.Array, centred: bool, epsilon: float) -> jax.Array:
    centre, gain = _centre_and_gain(x, centred, epsilon)
    return (x - centre) * gain


@_standardized.defjvp
def _derivative(
    centred: bool, epsilon: float, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Neither mean waits for the other, as it would by the chain rule, so one pass takes both."""
    (x,), (dx,) = primals, tangents
    # Else a GPU's compiler computes them again in each kernel that reads `y`, and fuses less.
    centre, gain = jax.lax.optimization_barrier(_centre_and_gain(x, centred, epsilon))
    y = (x - centre) * gain
    across = dx - y * _mean(y * dx)
    return y, gain * (across - _mean(dx) if centred else across)

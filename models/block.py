"""One layer of the transformer, and the small parts that a config chooses for it."""

import jax
import jax.numpy as jnp
from flax import nnx

from models.config import ModelConfig, precision_of
from models.layout import by_row
from models.rotary import Rotation, rotate


def make_norm(config: ModelConfig, rngs: nnx.Rngs) -> nnx.LayerNorm | nnx.RMSNorm:
    kind = nnx.LayerNorm if config.norm == "layer" else nnx.RMSNorm
    return kind(config.width, epsilon=config.norm_epsilon, use_fast_variance=False, rngs=rngs)


def dropout(x: jax.Array, rate: float, key: jax.Array | None, site: int) -> jax.Array:
    if key is None or rate == 0:
        return x
    kept = jax.random.bernoulli(jax.random.fold_in(key, site), 1 - rate, x.shape)
    return jnp.where(kept, x / (1 - rate), 0)


class _Linear(nnx.Linear):
    """Flattens its input first, which spares a CPU two slow transpositions in the gradient."""

    def __call__(self, inputs: jax.Array, out_sharding: None = None) -> jax.Array:
        flat = super().__call__(inputs.reshape(-1, inputs.shape[-1]))
        return flat.reshape(*inputs.shape[:-1], -1)


class Block(nnx.Module):
    """One pre-norm layer, in two halves. The caller attends between them."""

    def __init__(self, config: ModelConfig, key: jax.Array) -> None:
        rngs, width = nnx.Rngs(key), config.width

        def linear(inputs: int, outputs: int, std: float, qkv: bool = False) -> _Linear:
            return _Linear(
                inputs,
                outputs,
                use_bias=config.biases == "all" or (qkv and config.biases == "qkv"),
                kernel_init=nnx.initializers.normal(std),
                dtype=jnp.dtype(config.dtype),
                precision=precision_of(config.dtype),
                rngs=rngs,
            )

        # GPT-2 shrinks whatever writes to the residual stream.
        reads, writes = config.init_std, config.init_std / (2 * config.layers) ** 0.5
        self.config = config
        self.attention_norm = make_norm(config, rngs)
        self.query = linear(width, width, reads, qkv=True)
        self.key = linear(width, config.kv_width, reads, qkv=True)
        self.value = linear(width, config.kv_width, reads, qkv=True)
        self.attention_out = linear(width, width, writes)
        self.mlp_norm = make_norm(config, rngs)
        self.mlp_in = linear(width, config.hidden, reads)
        self.mlp_out = linear(config.hidden, width, writes)
        if config.mlp == "swiglu":
            self.mlp_gate = linear(width, config.hidden, reads)

    def project(
        self, x_BTD: jax.Array, rotation: Rotation | None
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Queries, keys and values, each [B, H, T, K]. A group's heads each get its keys."""
        config, normed = self.config, self.attention_norm(x_BTD)

        def heads(linear: _Linear, rotation: Rotation | None) -> jax.Array:
            y_BTD = rotate(config, by_row(linear(normed)), rotation)
            y_BTHK = y_BTD.reshape(*x_BTD.shape[:2], -1, config.head_dim)
            return jnp.repeat(y_BTHK, config.heads // y_BTHK.shape[2], axis=2).swapaxes(1, 2)

        return heads(self.query, rotation), heads(self.key, rotation), heads(self.value, None)

    def update(
        self, x_BTD: jax.Array, attended_BHTK: jax.Array, dropout_key: jax.Array | None = None
    ) -> jax.Array:
        """The residual stream after this layer."""
        attended = self.attention_out(attended_BHTK.swapaxes(1, 2).reshape(x_BTD.shape))
        x_BTD = by_row(x_BTD + dropout(attended, self.config.dropout, dropout_key, 0))
        return by_row(x_BTD + dropout(self._mlp(x_BTD), self.config.dropout, dropout_key, 1))

    def _mlp(self, x_BTD: jax.Array) -> jax.Array:
        normed = self.mlp_norm(x_BTD)
        hidden = by_row(self.mlp_in(normed))
        if self.config.mlp == "swiglu":
            return self.mlp_out(jax.nn.silu(by_row(self.mlp_gate(normed))) * hidden)
        return self.mlp_out(jax.nn.gelu(hidden, approximate=True))

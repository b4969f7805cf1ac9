"""One layer of the transformer. A block of your own can subclass it and override one part."""

import jax
import jax.numpy as jnp
from flax import nnx

from models.config import CANON_TAPS, ModelConfig
from models.context import Context
from models.layout import by_row
from models.norm import make_norm
from models.products import is_product, matmul


class _Linear(nnx.Linear):
    """Flattens its input first, which spares a CPU two slow transpositions in the gradient."""

    def __call__(self, inputs: jax.Array, out_sharding: None = None) -> jax.Array:
        flat, kernel = inputs.reshape(-1, inputs.shape[-1]), self.kernel[...].astype(self.dtype)
        flat = matmul(flat.astype(self.dtype), kernel, kernel.dtype)
        if self.bias is not None:
            flat += self.bias[...].astype(self.dtype)
        return flat.reshape(*inputs.shape[:-1], -1)


class Canon(nnx.Module):
    """Adds to each channel a weighted sum of itself at this token and the three before it."""

    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        bound = CANON_TAPS**-0.5  # the usual start of a convolution
        shape = (CANON_TAPS, channels)
        self.taps = nnx.Param(jax.random.uniform(rngs(), shape, minval=-bound, maxval=bound))

    def __call__(self, x_BTC: jax.Array, context: Context) -> jax.Array:
        recent = [x_BTC, *context.earlier(x_BTC, CANON_TAPS - 1)]
        mixed = sum(self.taps[back] * each for back, each in enumerate(recent))
        return (x_BTC + mixed).astype(x_BTC.dtype)


class Block(nnx.Module):
    """Attention and then an MLP, each after a norm, and each added to the residual stream."""

    def __init__(self, config: ModelConfig, key: jax.Array) -> None:
        rngs, width = nnx.Rngs(key), config.width

        def linear(inputs: int, outputs: int, shrink: float, qkv: bool = False) -> _Linear:
            return _Linear(
                inputs,
                outputs,
                use_bias=config.biases == "all" or (qkv and config.biases == "qkv"),
                kernel_init=nnx.initializers.normal(config.matrix_std(inputs) / shrink),
                dtype=jnp.dtype(config.dtype),
                rngs=rngs,
            )

        # GPT-2 shrinks whatever writes to the residual stream.
        reads, writes = 1, (2 * config.depth) ** 0.5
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
        if config.canon:
            self.canons = nnx.Dict(
                {part: Canon(size, rngs) for part, size in config.canon_channels.items()}
            )

    def __call__(self, x_BTD: jax.Array, context: Context) -> jax.Array:
        attended = self.attention(self.through("attention_norm", x_BTD, context), context)
        after_BTD = by_row(x_BTD + context.dropout(attended, 0))
        read_BTD = x_BTD if self.config.parallel else after_BTD
        computed = self.mlp(self.through("mlp_norm", read_BTD, context), context)
        return by_row(after_BTD + context.dropout(computed, 1))

    def attention(self, normed_BTD: jax.Array, context: Context) -> jax.Array:
        normed_BTD = normed_BTD.astype(self.config.dtype)  # once, and not for each of the three
        q, k, v = (self.through(part, normed_BTD, context) for part in ("query", "key", "value"))
        return self.attention_out(context.attend(context.rotate(q), context.rotate(k), v))

    def mlp(self, normed_BTD: jax.Array, context: Context) -> jax.Array:
        def activations(normed_BTD: jax.Array) -> jax.Array:
            hidden = self.through("mlp_in", normed_BTD, context)
            if self.config.mlp == "swiglu":
                return jax.nn.silu(self.through("mlp_gate", normed_BTD, context)) * hidden
            return jax.nn.gelu(hidden, self.config.mlp == "gelu")

        # The widest arrays: computing them again costs less than storing them. Other blocks may
        # write to the context here, which nothing under a checkpoint may do.
        if self.config.unroll and self.config.is_plain:
            activations = jax.checkpoint(activations, policy=is_product)
        return self.mlp_out(activations(normed_BTD.astype(self.config.dtype)))

    def through(self, part: str, x_BTD: jax.Array, context: Context) -> jax.Array:
        """That norm or linear layer, and then its Canon layer if the model has them."""
        y_BTC = by_row(getattr(self, part)(x_BTD))
        return self.canons[part](y_BTC, context) if self.config.canon else y_BTC


def make_block(config: ModelConfig, key: jax.Array) -> Block:
    return (config.block.build if config.block else Block)(config, key)

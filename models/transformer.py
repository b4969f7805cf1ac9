"""The transformer. It is a pytree of its weights: pass it through plain `jax.jit`."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from models.attention import causal_attention, masked_attention, rotary_angles, rotate
from models.config import ModelConfig
from models.layout import by_row, gathered


class Cache(NamedTuple):
    """The rotated keys and the values of the tokens read so far."""

    keys_LBHSK: jax.Array
    values_LBHSK: jax.Array


def _layer_norm(width: int, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)


def _dropout(x: jax.Array, rate: float, key: jax.Array | None, site: int) -> jax.Array:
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
        linear = functools.partial(_Linear, dtype=jnp.dtype(config.dtype), rngs=rngs)
        reads = nnx.initializers.normal(config.init_std)
        # GPT-2 shrinks whatever writes to the residual stream.
        writes = nnx.initializers.normal(config.init_std / (2 * config.layers) ** 0.5)
        self.config = config
        self.attention_norm = _layer_norm(width, rngs)
        self.query = linear(width, width, kernel_init=reads)
        self.key = linear(width, width, kernel_init=reads)
        self.value = linear(width, width, kernel_init=reads)
        self.attention_out = linear(width, width, kernel_init=writes)
        self.mlp_norm = _layer_norm(width, rngs)
        self.mlp_in = linear(width, config.hidden, kernel_init=reads)
        self.mlp_out = linear(config.hidden, width, kernel_init=writes)

    def project(
        self, x_BTD: jax.Array, cos: jax.Array, sin: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Queries, keys and values, each [B, H, T, K]."""
        normed = self.attention_norm(x_BTD)
        q, k, v = (
            by_row(linear(normed)).reshape(*x_BTD.shape[:2], self.config.heads, -1).swapaxes(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        return rotate(q, cos, sin), rotate(k, cos, sin), v

    def update(
        self, x_BTD: jax.Array, attended_BHTK: jax.Array, dropout_key: jax.Array | None = None
    ) -> jax.Array:
        """The residual stream after this layer."""
        attended = self.attention_out(attended_BHTK.swapaxes(1, 2).reshape(x_BTD.shape))
        x_BTD = by_row(x_BTD + _dropout(attended, self.config.dropout, dropout_key, 0))
        hidden = jax.nn.gelu(by_row(self.mlp_in(self.mlp_norm(x_BTD))), approximate=True)
        return by_row(x_BTD + _dropout(self.mlp_out(hidden), self.config.dropout, dropout_key, 1))


class Transformer(nnx.Module):
    """GPT-2 with rotary positions. Every weight of `blocks` has the layer on axis 0."""

    def __init__(self, config: ModelConfig, key: jax.Array) -> None:
        embedding_key, blocks_key = jax.random.split(key)
        shape = (config.vocab_size, config.width)
        self.config = config
        self.embedding = nnx.Param(config.embedding_std * jax.random.normal(embedding_key, shape))
        self.blocks = jax.vmap(functools.partial(Block, config))(
            jax.random.split(blocks_key, config.layers)
        )
        self.final_norm = _layer_norm(config.width, nnx.Rngs(key))

    def __call__(
        self,
        tokens_BT: jax.Array,
        dropout_key: jax.Array | None = None,
        mask_BTT: jax.Array | None = None,
    ) -> jax.Array:
        """The next token's logits [B, T, V], in float32. Dropout applies only with a key."""
        x_BTD = _dropout(self.embed(tokens_BT), self.config.dropout, dropout_key, 0)
        return self.logits(self._run(self.blocks, x_BTD, None, mask_BTT, dropout_key)[0])

    def embed(self, tokens: jax.Array) -> jax.Array:
        return gathered(self.embedding[...])[tokens]

    def logits(self, x: jax.Array) -> jax.Array:
        """The final norm and the tied output layer, on states [..., D]."""
        normed = self.final_norm(x).astype(self.config.dtype)
        embedding_VD = self.embedding[...].astype(self.config.dtype)
        return jnp.einsum("...d,vd->...v", normed, embedding_VD, preferred_element_type=jnp.float32)

    def states(
        self,
        x_BTD: jax.Array,
        positions_BT: jax.Array | None = None,
        mask_BTT: jax.Array | None = None,
        depth: int | None = None,
    ) -> jax.Array:
        """The float32 residual stream [depth + 1, B, T, D]: the input, then after each layer.

        `mask_BTT[b, query, key]` replaces the causal mask.
        """
        if depth is not None and not 0 <= depth <= self.config.layers:
            raise ValueError(f"depth must be from 0 to {self.config.layers}, not {depth}")
        x_BTD = x_BTD.astype(jnp.float32)
        blocks = jax.tree.map(lambda weight: weight[:depth], self.blocks)
        _, after_LBTD = self._run(blocks, x_BTD, positions_BT, mask_BTT, None)
        return jnp.concatenate([x_BTD[None], after_LBTD])

    def init_cache(self, batch: int, length: int) -> Cache:
        config = self.config
        shape = (config.layers, batch, config.heads, length, config.head_dim)
        return Cache(jnp.zeros(shape, config.dtype), jnp.zeros(shape, config.dtype))

    def extend(
        self,
        tokens_BT: jax.Array,
        positions_BT: jax.Array,
        cache: Cache,
        at: jax.Array | int,
        mask_BTS: jax.Array,
    ) -> tuple[jax.Array, Cache]:
        """Reads more tokens into the cache's slots `at` to `at + T`; `at` may differ by row.

        Returns their states [B, T, D] after the last layer, for `logits`, and the cache.
        """
        cos, sin = self._rotation(positions_BT)
        rows_B1 = jnp.arange(len(tokens_BT))[:, None]
        slots_BT = jnp.reshape(at, (-1, 1)) + jnp.arange(tokens_BT.shape[1])

        # The cache is carried, not scanned over, so that it is updated in place.
        def layer(
            carry: tuple[jax.Array, Cache], numbered: tuple[jax.Array, Block]
        ) -> tuple[tuple[jax.Array, Cache], None]:
            (x_BTD, cache), (index, block) = carry, numbered
            q, k, v = block.project(x_BTD, cos, sin)
            keys, values = (
                old.at[index, rows_B1, :, slots_BT].set(new.swapaxes(1, 2), unique_indices=True)
                for old, new in zip(cache, (k, v), strict=True)
            )
            attended = masked_attention(q, keys[index], values[index], mask_BTS)
            return (block.update(x_BTD, attended), Cache(keys, values)), None

        numbered = (jnp.arange(self.config.layers), self.blocks)
        return jax.lax.scan(layer, (self.embed(tokens_BT), cache), numbered)[0]

    def _rotation(self, positions_BT: jax.Array) -> tuple[jax.Array, jax.Array]:
        angles = rotary_angles(positions_BT, self.config.head_dim, self.config.rotary_base)
        return jnp.cos(angles), jnp.sin(angles)

    def _run(
        self,
        blocks: Block,
        x_BTD: jax.Array,
        positions_BT: jax.Array | None,
        mask_BTT: jax.Array | None,
        dropout_key: jax.Array | None,
    ) -> tuple[jax.Array, jax.Array]:
        """The last state and each layer's. The compiler drops the second if it goes unused."""
        if positions_BT is None:
            positions_BT = jnp.arange(x_BTD.shape[1])[None]
        cos, sin = self._rotation(positions_BT)

        def layer(
            x_BTD: jax.Array, numbered: tuple[jax.Array, Block]
        ) -> tuple[jax.Array, jax.Array]:
            number, block = numbered
            q, k, v = block.project(x_BTD, cos, sin)
            if mask_BTT is None:
                attended = causal_attention(q, k, v, self.config.attention)
            else:
                attended = masked_attention(q, k, v, mask_BTT)
            key = None if dropout_key is None else jax.random.fold_in(dropout_key, number)
            x_BTD = block.update(x_BTD, attended, key)
            return x_BTD, x_BTD

        if self.config.remat:
            layer = jax.checkpoint(layer, prevent_cse=self.config.unroll)
        # From 1, since the embeddings' dropout takes number 0.
        numbers = 1 + jnp.arange(jax.tree.leaves(blocks)[0].shape[0])
        if not self.config.unroll or len(numbers) == 0:
            return jax.lax.scan(layer, by_row(x_BTD), (numbers, blocks))
        # Not scan's own `unroll`, which still stacks all that the backward pass needs.
        states = [by_row(x_BTD)]
        for index in range(len(numbers)):
            numbered = jax.tree.map(operator.itemgetter(index), (numbers, blocks))
            states.append(layer(states[-1], numbered)[0])
        return states[-1], jnp.stack(states[1:])

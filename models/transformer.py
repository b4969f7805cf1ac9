"""The transformer. It is a pytree of its weights: pass it through plain `jax.jit`."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from models.attention import cached_attention, causal_attention, masked_attention
from models.block import Block, dropout, make_norm
from models.config import ModelConfig, precision_of
from models.layout import by_row, gathered
from models.rotary import Rotation, rotation


class Cache(NamedTuple):
    """The rotated keys and the values of the tokens read so far."""

    keys_LBHSK: jax.Array
    values_LBHSK: jax.Array


class Transformer(nnx.Module):
    """Every weight of `blocks` has the layer on axis 0."""

    def __init__(self, config: ModelConfig, key: jax.Array) -> None:
        def table(key: jax.Array, rows: int) -> nnx.Param:
            return nnx.Param(config.embedding_std * jax.random.normal(key, (rows, config.width)))

        embedding_key, blocks_key, position_key, output_key = jax.random.split(key, 4)
        self.config = config
        self.embedding = table(embedding_key, config.vocab_size)
        self.blocks = jax.vmap(functools.partial(Block, config))(
            jax.random.split(blocks_key, config.layers)
        )
        self.final_norm = make_norm(config, nnx.Rngs(key))
        if config.positions == "learned":
            self.position_embedding = table(position_key, config.max_positions)
        if not config.tied:
            self.output_embedding = table(output_key, config.vocab_size)

    def __call__(
        self,
        tokens_BT: jax.Array,
        dropout_key: jax.Array | None = None,
        mask_BTT: jax.Array | None = None,
    ) -> jax.Array:
        """The next token's logits [B, T, V], in float32. Dropout applies only with a key."""
        return self.logits(self.final_states(tokens_BT, dropout_key, mask_BTT))

    def final_states(
        self,
        tokens_BT: jax.Array,
        dropout_key: jax.Array | None = None,
        mask_BTT: jax.Array | None = None,
    ) -> jax.Array:
        """The states [B, T, D] after the last layer, for when few of their logits are wanted."""
        x_BTD, turn = self.positioned(self.embed(tokens_BT))
        x_BTD = dropout(x_BTD, self.config.dropout, dropout_key, 0)
        return self._run(self.blocks, x_BTD, turn, mask_BTT, dropout_key)[0]

    def embed(self, tokens: jax.Array) -> jax.Array:
        return gathered(self.embedding[...])[tokens]

    def positioned(
        self, x_BTD: jax.Array, positions_BT: jax.Array | None = None
    ) -> tuple[jax.Array, Rotation | None]:
        """The first layer's input, in float32, and the rotation of every layer's heads."""
        config, length = self.config, x_BTD.shape[1]
        positions_BT = jnp.arange(length)[None] if positions_BT is None else positions_BT
        if config.positions == "learned":
            if length > config.max_positions:
                raise ValueError(f"the model has {config.max_positions} positions, not {length}")
            x_BTD += gathered(self.position_embedding[...])[positions_BT]
        return x_BTD.astype(jnp.float32), rotation(config, positions_BT)

    @property
    def output_VD(self) -> jax.Array:
        return (self.embedding if self.config.tied else self.output_embedding)[...]

    def logits(self, x: jax.Array) -> jax.Array:
        """The final norm and the output layer, on states [..., D]."""
        normed = self.final_norm(x).astype(self.config.dtype)
        output_VD = self.output_VD.astype(self.config.dtype)
        return jnp.einsum(
            "...d,vd->...v",
            normed,
            output_VD,
            precision=precision_of(self.config.dtype),
            preferred_element_type=jnp.float32,
        )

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
        x_BTD, turn = self.positioned(x_BTD, positions_BT)
        blocks = jax.tree.map(lambda weight: weight[:depth], self.blocks)
        _, after_LBTD = self._run(blocks, x_BTD, turn, mask_BTT, None)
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
        x_BTD, turn = self.positioned(self.embed(tokens_BT), positions_BT)
        rows_B1 = jnp.arange(len(tokens_BT))[:, None]
        slots_BT = jnp.reshape(at, (-1, 1)) + jnp.arange(tokens_BT.shape[1])

        # The cache is carried, not scanned over, so that it is updated in place.
        def layer(
            carry: tuple[jax.Array, Cache], numbered: tuple[jax.Array, Block]
        ) -> tuple[tuple[jax.Array, Cache], None]:
            (x_BTD, cache), (index, block) = carry, numbered
            q, k, v = block.project(x_BTD, turn)
            keys, values = (
                old.at[index, rows_B1, :, slots_BT].set(new.swapaxes(1, 2), unique_indices=True)
                for old, new in zip(cache, (k, v), strict=True)
            )
            attended = cached_attention(q, (keys, values), index, mask_BTS)
            return (block.update(x_BTD, attended), Cache(keys, values)), None

        numbered = (jnp.arange(self.config.layers), self.blocks)
        return jax.lax.scan(layer, (x_BTD, cache), numbered)[0]

    def _run(
        self,
        blocks: Block,
        x_BTD: jax.Array,
        turn: Rotation | None,
        mask_BTT: jax.Array | None,
        dropout_key: jax.Array | None,
    ) -> tuple[jax.Array, jax.Array]:
        """The last state and each layer's. The compiler drops the second if it goes unused."""
        rate = self.config.attention_dropout
        if mask_BTT is None and rate and dropout_key is not None:
            mask_BTT = jnp.tri(x_BTD.shape[1], dtype=bool)[None]  # the kernels have no dropout

        def layer(
            x_BTD: jax.Array, numbered: tuple[jax.Array, Block]
        ) -> tuple[jax.Array, jax.Array]:
            number, block = numbered
            q, k, v = block.project(x_BTD, turn)
            key = None if dropout_key is None else jax.random.fold_in(dropout_key, number)
            if mask_BTT is None:
                attended = causal_attention(q, k, v, self.config.attention)
            else:
                attended = masked_attention(q, k, v, mask_BTT, lambda w: dropout(w, rate, key, 2))
            x_BTD = block.update(x_BTD, attended, key)
            return x_BTD, x_BTD

        if self.config.remat:
            layer = jax.checkpoint(layer, prevent_cse=self.config.unroll)
        # From 1, since the embeddings' dropout takes number 0.
        numbers = 1 + jnp.arange(jax.tree.leaves(blocks)[0].shape[0])
        if not self.config.unroll or len(numbers) == 0:
            return jax.lax.scan(layer, by_row(x_BTD), (numbers, blocks))
        # Not scan's own `unroll`, which still stacks all that the backward pass needs.
        # Nor indexing, whose gradient pads each layer's to the size of all.
        states, (stacks, structure) = [by_row(x_BTD)], jax.tree.flatten((numbers, blocks))
        for own in zip(*map(jnp.unstack, stacks), strict=True):
            states.append(layer(states[-1], jax.tree.unflatten(structure, own))[0])
        return states[-1], jnp.stack(states[1:])

"""The transformer. It is a pytree of its weights: pass it through plain `jax.jit`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from models.block import make_block
from models.cache import Cache, CachingContext, empty_cache
from models.config import TOKEN_USES, ModelConfig
from models.context import Context, dropout
from models.layout import gathered
from models.norm import make_norm
from models.products import matmul
from models.rotary import Rotation, rotation
from models.walk import Walked, walk


class Transformer(nnx.Module):
    """Every weight of `blocks` has the layer on axis 0."""

    def __init__(self, config: ModelConfig, key: jax.Array) -> None:
        def table(key: jax.Array, rows: int, std: float = config.embedding_std) -> nnx.Param:
            return nnx.Param(std * jax.random.normal(key, (rows, config.width)))

        embedding_key, blocks_key, position_key, output_key = jax.random.split(key, 4)
        self.config = config
        if config.embedding == "summed":
            token_key, group_key, use_key = jax.random.split(embedding_key, 3)
            # Small, so that at first the tokens of a group differ only by their use.
            self.embedding = table(token_key, config.vocab_size, config.embedding_std / 10)
            self.group_embedding = table(group_key, config.token_groups)
            self.use_embedding = table(use_key, TOKEN_USES)
        else:
            self.embedding = table(embedding_key, config.vocab_size)
        self.blocks = jax.vmap(functools.partial(make_block, config))(
            jax.random.split(blocks_key, config.layers)
        )
        self.final_norm = make_norm(config, nnx.Rngs(key))
        if config.positions == "learned":
            self.position_embedding = table(position_key, config.max_positions)
        if not config.tied:
            std = config.width**-0.5 if config.init == "fan_in" else config.embedding_std
            self.output_embedding = table(output_key, config.vocab_size, std)

    def __call__(
        self,
        tokens_BT: jax.Array,
        dropout_key: jax.Array | None = None,
        mask_BTT: jax.Array | None = None,
        positions_BT: jax.Array | None = None,
    ) -> jax.Array:
        """The next token's logits [B, T, V], in float32. Dropout applies only with a key."""
        return self.logits(self.final_states(tokens_BT, dropout_key, mask_BTT, positions_BT))

    def final_states(
        self,
        tokens_BT: jax.Array,
        dropout_key: jax.Array | None = None,
        mask_BTT: jax.Array | None = None,
        positions_BT: jax.Array | None = None,
    ) -> jax.Array:
        """The states [B, T, D] after the last layer, for when few of their logits are wanted."""
        return self._read(self.embed(tokens_BT), positions_BT, mask_BTT, dropout_key)[1].x_BTD

    def embed(self, tokens: jax.Array) -> jax.Array:
        self.check_ids(tokens)
        return gathered(self.input_VD)[tokens]

    def check_ids(self, tokens: jax.typing.ArrayLike) -> None:
        """JAX would read an id past the table as the last. Under `jit` they are unknown."""
        if isinstance(tokens, jax.core.Tracer) or not np.size(tokens):
            return
        size = self.config.vocab_size
        with jax.ensure_compile_time_eval():
            ids = tokens if isinstance(tokens, jax.Array) else np.asarray(tokens)
            least, most = int(ids.min()), int(ids.max())
        if not 0 <= least <= most < size:
            wrong = least if least < 0 else most
            raise ValueError(f"{wrong} is no token id: the vocabulary has 0 to {size - 1}")

    @property
    def input_VD(self) -> jax.Array:
        if self.config.embedding == "table":
            return self.embedding[...]
        shared = self.group_embedding[...][:, None] + self.use_embedding[...]
        return self.embedding[...] + shared.reshape(-1, self.config.width)[: self.config.vocab_size]

    def positioned(
        self, x_BTD: jax.Array, positions_BT: jax.Array | None = None
    ) -> tuple[jax.Array, Rotation | None]:
        """The first layer's input, in float32, and the rotation of every layer's heads."""
        config, length = self.config, x_BTD.shape[1]
        may_repeat = isinstance(positions_BT, jax.core.Tracer)  # as in a row of probes' samples
        positions_BT = jnp.arange(length)[None] if positions_BT is None else positions_BT
        if config.positions == "learned":
            if length > config.max_positions and not may_repeat:
                raise ValueError(f"the model has {config.max_positions} positions, not {length}")
            x_BTD += gathered(self.position_embedding[...])[positions_BT]
        return x_BTD.astype(jnp.float32), rotation(config, positions_BT)

    @property
    def output_VD(self) -> jax.Array:
        return self.input_VD if self.config.tied else self.output_embedding[...]

    def logits(self, x: jax.Array) -> jax.Array:
        """The final norm and the output layer, on states [..., D]."""
        normed = self.final_norm(x).astype(self.config.dtype).reshape(-1, self.config.width)
        output_DV = self.output_VD.astype(self.config.dtype).T
        return matmul(normed, output_DV, jnp.float32).reshape(*x.shape[:-1], self.config.vocab_size)

    def states(
        self,
        x_BTD: jax.Array,
        positions_BT: jax.Array | None = None,
        mask_BTT: jax.Array | None = None,
        depth: int | None = None,
    ) -> jax.Array:
        """The float32 residual stream [depth + 1, B, T, D]: the input, then after each layer.

        A looped layer counts once in each loop. `mask_BTT[b, query, key]` replaces the causal mask.
        """
        if depth is not None and not 0 <= depth <= self.config.depth:
            raise ValueError(f"depth must be from 0 to {self.config.depth}, not {depth}")
        first_BTD, walked = self._read(x_BTD, positions_BT, mask_BTT, None, depth)
        return jnp.concatenate([first_BTD[None], walked.seen])

    def init_cache(self, batch: int, length: int) -> Cache:
        return empty_cache(self.config, batch, length)

    def extend(
        self,
        tokens_BT: jax.Array,
        positions_BT: jax.Array,
        cache: Cache,
        at: jax.Array | int,
        mask_BTS: jax.Array,
        rows_B: jax.Array | None = None,
    ) -> tuple[jax.Array, Cache]:
        """Reads more tokens into the cache's slots `at` to `at + T`; `at` may differ by row.

        Returns their states [B, T, D] after the last layer, for `logits`, and the cache. The
        tokens may be for only some of its rows, `rows_B`, and the mask for only its first slots.
        """
        config, (x_BTD, turn) = self.config, self.positioned(self.embed(tokens_BT), positions_BT)
        slots_BT = jnp.reshape(at, (-1, 1)) + jnp.arange(tokens_BT.shape[1])
        rows_B = jnp.arange(len(tokens_BT)) if rows_B is None else jnp.asarray(rows_B)

        def context_at(depth: jax.Array, cache: Cache) -> Context:
            shared = (config, depth, positions_BT, turn, mask_BTS)
            return CachingContext(*shared, carried=cache, slots_BT=slots_BT, rows_B=rows_B)

        return walk(config, self.blocks, x_BTD, context_at, cache, may_unroll=True)[:2]

    def _read(
        self,
        x_BTD: jax.Array,
        positions_BT: jax.Array | None,
        mask_BTT: jax.Array | None,
        dropout_key: jax.Array | None,
        depth: int | None = None,
    ) -> tuple[jax.Array, Walked]:
        """The first layer's input, and the walk from there over whole texts."""
        config, (x_BTD, turn) = self.config, self.positioned(x_BTD, positions_BT)
        x_BTD = dropout(x_BTD, config.dropout, dropout_key, 0)
        positions_BT = jnp.arange(x_BTD.shape[1])[None] if positions_BT is None else positions_BT

        def context_at(depth: jax.Array, _: None) -> Context:
            # From 1, since the embeddings' dropout takes number 0.
            key = None if dropout_key is None else jax.random.fold_in(dropout_key, depth + 1)
            return Context(config, depth, positions_BT, turn, mask_BTT, key)

        return x_BTD, walk(config, self.blocks, x_BTD, context_at, stop=depth, for_gradients=True)

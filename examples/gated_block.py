"""A block whose keys also look one token back, and whose attention is gated.

igsm train --config=smoke --config.model.block=examples/gated_block.py:GatedBlock --workdir=DIR
"""

import jax
import jax.numpy as jnp
from flax import nnx

from models import Block, Context, ModelConfig


class GatedBlock(Block):
    def __init__(self, config: ModelConfig, key: jax.Array) -> None:
        ours, theirs = jax.random.split(key)
        super().__init__(config, theirs)  # the norms, the four projections and the MLP
        self.gate = nnx.Linear(config.width, config.width, dtype=config.dtype, rngs=nnx.Rngs(ours))
        self.look_back = nnx.Param(jnp.zeros(config.kv_width))

    def attention(self, normed_BTD: jax.Array, context: Context) -> jax.Array:
        q, k, v = (self.through(part, normed_BTD, context) for part in ("query", "key", "value"))
        # Other tokens are reached through the context alone, which knows of caches and masks.
        (previous,) = context.earlier(k, count=1)
        share = jax.nn.sigmoid(self.look_back[...])
        k = (1 - share) * k + share * previous
        attended = context.attend(context.rotate(q), context.rotate(k), v)
        return self.attention_out(jax.nn.sigmoid(self.gate(normed_BTD)) * attended)

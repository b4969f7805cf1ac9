"""`Context`: the interface through which a block reaches other tokens, such as by attention.

Training, decoding and patching each give a block another kind of context. So a block is written
once, and is right in all three as long as it treats each token alone apart from these calls.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from models.attention import causal_attention, masked_attention
from models.config import ModelConfig
from models.rotary import Rotation, rotate


def dropout(x: jax.Array, rate: float, key: jax.Array | None, site: int) -> jax.Array:
    if key is None or rate == 0:
        return x
    kept = jax.random.bernoulli(jax.random.fold_in(key, site), 1 - rate, x.shape)
    return jnp.where(kept, x / (1 - rate), 0)


@dataclasses.dataclass
class Context:
    """For one layer of a pass over whole texts. Other passes override the private methods."""

    config: ModelConfig
    depth: jax.Array | int  # how many layers come before this one, over all loops
    positions_BT: jax.Array  # B may be 1
    rotation: Rotation | None
    mask_BTS: jax.Array | None = None  # which keys each query sees; None is causal
    dropout_key: jax.Array | None = None

    carried: Any = None  # handed on from layer to layer, as the cache is
    seen: Any = None  # gathered from every layer

    def rotate(self, x_BTD: jax.Array) -> jax.Array:
        """Queries or keys, turned by their positions if the model's positions are rotary."""
        return rotate(self.config, x_BTD, self.rotation)

    def attend(self, q_BTD: jax.Array, k_BTD: jax.Array, v_BTD: jax.Array) -> jax.Array:
        """Attention's output, with the heads side by side. A block calls this exactly once.

        The keys and values may have fewer heads, each of which then serves a group of queries.
        """
        config = self.config

        def by_head(x_BTD: jax.Array) -> jax.Array:
            x_BTHK = x_BTD.astype(config.dtype).reshape(*x_BTD.shape[:2], -1, config.head_dim)
            return jnp.repeat(x_BTHK, config.heads // x_BTHK.shape[2], axis=2).swapaxes(1, 2)

        heads_BHTK = self._attend(by_head(q_BTD), by_head(k_BTD), by_head(v_BTD))
        return heads_BHTK.swapaxes(1, 2).reshape(q_BTD.shape)

    def earlier(self, x_BTC: jax.Array, count: int) -> list[jax.Array]:
        """`x` as it was 1, 2, ... `count` tokens back, among the tokens that each one may see.

        It is 0 where there are not so many, as at the start of a problem that is kept apart.
        """
        if self.mask_BTS is None:
            padded = jnp.pad(x_BTC, ((0, 0), (count, 0), (0, 0)))
            return [padded[:, count - back : -back] for back in range(1, count + 1)]
        x_BSC, slot_BT = self._history(x_BTC)
        slot_S, found = jnp.arange(x_BSC.shape[1]), []
        for _ in range(count):
            slot_BT = jnp.where(self.mask_BTS & (slot_S < slot_BT[..., None]), slot_S, -1).max(-1)
            there_BTC = jnp.take_along_axis(x_BSC, jnp.maximum(slot_BT, 0)[..., None], axis=1)
            found.append(jnp.where(slot_BT[..., None] >= 0, there_BTC, 0))
        return found

    def dropout(self, x: jax.Array, site: int) -> jax.Array:
        """At the model's rate, in training alone. Each `site` has its own mask; 2 is taken."""
        return dropout(x, self.config.dropout, self.dropout_key, site)

    def finish(self, before_BTD: jax.Array, after_BTD: jax.Array) -> jax.Array:
        """The residual stream that the next layer gets. The walk calls this, not the block."""
        self.seen = after_BTD
        return after_BTD

    def _attend(self, q_BHTK: jax.Array, k_BHTK: jax.Array, v_BHTK: jax.Array) -> jax.Array:
        mask_BTS, rate, key = self.mask_BTS, self.config.attention_dropout, self.dropout_key
        if mask_BTS is None and rate and key is not None:
            mask_BTS = jnp.tri(q_BHTK.shape[2], dtype=bool)[None]  # the kernels have no dropout
        if mask_BTS is None:
            return causal_attention(q_BHTK, k_BHTK, v_BHTK, self.config.attention)
        return masked_attention(
            q_BHTK, k_BHTK, v_BHTK, mask_BTS, lambda w: dropout(w, rate, key, 2)
        )

    def _history(self, x_BTC: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`x` at every key's slot, and the slot of each of these tokens."""
        return x_BTC, jnp.arange(x_BTC.shape[1])[None]

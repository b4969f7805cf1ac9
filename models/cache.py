"""The key-value cache for decoding, and the context that writes to it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from models.attention import cached_attention
from models.config import ModelConfig
from models.context import Context
from models.inspection import survey


class Cache(NamedTuple):
    """The rotated keys and the values. There is an entry for each layer in each loop."""

    keys_LBHSK: jax.Array
    values_LBHSK: jax.Array
    # The input of each call of `Context.earlier`, as Canon layers make. All slots are kept, not
    # only the last few, so that a slot can be read or written again.
    history_LBSC: tuple[jax.Array, ...] = ()


def empty_cache(config: ModelConfig, rows: int, slots: int) -> Cache:
    shape = (config.depth, rows, config.heads, slots, config.head_dim)
    history = tuple(
        jnp.zeros((config.depth, rows, slots, each.shape[-1]), each.dtype)
        for each in (() if config.is_plain else survey(config).history)
    )
    return Cache(jnp.zeros(shape, config.dtype), jnp.zeros(shape, config.dtype), history)


@dataclasses.dataclass(kw_only=True)
class CachingContext(Context):
    """Writes these tokens into the cache, which it carries so that it is updated in place."""

    slots_BT: jax.Array
    rows_B: jax.Array  # of the cache
    _calls_of_earlier: int = 0

    def _attend(self, q_BHTK: jax.Array, k_BHTK: jax.Array, v_BHTK: jax.Array) -> jax.Array:
        here = (self.depth, self.rows_B[:, None], slice(None), self.slots_BT)
        keys, values = (
            old.at[here].set(new.swapaxes(1, 2), unique_indices=True)
            for old, new in zip(self.carried[:2], (k_BHTK, v_BHTK), strict=True)
        )
        self.carried = self.carried._replace(keys_LBHSK=keys, values_LBHSK=values)
        assert self.mask_BTS is not None
        layer = jnp.asarray(self.depth)
        return cached_attention(q_BHTK, (keys, values), layer, self.mask_BTS, self.rows_B)

    def _history(self, x_BTC: jax.Array) -> tuple[jax.Array, jax.Array]:
        history, call = list(self.carried.history_LBSC), self._calls_of_earlier
        here = (self.depth, self.rows_B[:, None], self.slots_BT)
        history[call] = history[call].at[here].set(x_BTC, unique_indices=True)
        self.carried = self.carried._replace(history_LBSC=tuple(history))
        self._calls_of_earlier += 1
        assert self.mask_BTS is not None
        return history[call][self.depth, self.rows_B, : self.mask_BTS.shape[-1]], self.slots_BT

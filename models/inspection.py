"""Runs a block alone, to count its weights and check that it keeps the rules of `Context`."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from models.block import make_block
from models.config import ModelConfig
from models.context import Context
from models.rotary import rotation


class Survey(NamedTuple):
    """Of one block."""

    weights: int
    matrix_weights: int  # those with two axes or more, each of which costs a product
    history: tuple[jax.ShapeDtypeStruct, ...]  # the input of each call of `Context.earlier`


@dataclasses.dataclass
class _Alone(Context):
    """Lets no token see another, and notes the block's calls."""

    attended: int = 0
    history: list[jax.Array] = dataclasses.field(default_factory=list)

    @staticmethod
    def at(config: ModelConfig, positions_BT: jax.Array) -> "_Alone":
        return _Alone(config, jnp.int32(0), positions_BT, rotation(config, positions_BT))

    def earlier(self, x_BTC: jax.Array, count: int) -> list[jax.Array]:
        self.history.append(x_BTC)
        return [x_BTC] * count

    def _attend(self, q_BHTK: jax.Array, k_BHTK: jax.Array, v_BHTK: jax.Array) -> jax.Array:
        self.attended += 1
        return q_BHTK + k_BHTK + v_BHTK


@functools.cache
def survey(config: ModelConfig) -> Survey:
    """Computes nothing. Raises ValueError for a block that breaks the rules of `Context`."""

    def run() -> tuple[list[jax.Array], list[jax.Array]]:
        block, x_BTD = make_block(config, jax.random.key(0)), jnp.zeros((2, 3, config.width))
        context = _Alone.at(config, jnp.arange(3)[None])
        result = block(x_BTD, context)
        if context.attended != 1:
            raise ValueError(f"it must call context.attend once, not {context.attended} times")
        if (jnp.shape(result), jnp.result_type(result)) != (x_BTD.shape, x_BTD.dtype):
            raise ValueError("it must return a float32 array of the shape of its input")
        return jax.tree.leaves(block), context.history

    weights, history = jax.eval_shape(run)
    if any(each.dtype != jnp.float32 for each in weights):
        raise ValueError("every array that it holds must be a float32 weight")
    matrices = sum(each.size for each in weights if each.ndim >= 2)
    return Survey(sum(each.size for each in weights), matrices, tuple(history))


def mixes_tokens_by_itself(config: ModelConfig) -> bool:
    """Whether the block reaches other tokens or rows behind its context's back.

    Such a block might see the future in training, and would compute something else in decoding.
    """
    config = dataclasses.replace(config, dtype="float32")

    @jax.jit
    def difference(key: jax.Array) -> jax.Array:
        # With noise, since a new part often starts at zero.
        noisy = lambda x: x + 0.05 * jax.random.normal(key, x.shape)  # noqa: E731
        block = jax.tree.map(noisy, make_block(config, key))
        x_BTD, positions_BT = jax.random.normal(key, (2, 6, config.width)), jnp.arange(6)[None]
        with jax.default_matmul_precision("highest"):
            together = block(x_BTD, _Alone.at(config, positions_BT))[1:, 3:4]
            alone = block(x_BTD[1:, 3:4], _Alone.at(config, positions_BT[:, 3:4]))
        return jnp.linalg.norm(together - alone) / jnp.linalg.norm(alone)

    return bool(difference(jax.random.key(0)) > 1e-4)

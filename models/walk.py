"""The loop over a model's layers, shared by training, decoding, probes and patching."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from models.block import Block
from models.config import ModelConfig
from models.context import Context
from models.layout import by_row
from models.products import is_product

# From a layer's depth, counted from 0, and what the layer before it carried.
ContextAt = Callable[[jax.Array, Any], Context]


class Walked(NamedTuple):
    x_BTD: jax.Array
    carried: Any  # the last context's
    seen: Any  # every context's, with the depth on a new axis 0; the compiler drops it if unused


def walk(
    config: ModelConfig,
    blocks: Block,
    x_BTD: jax.Array,
    context_at: ContextAt,
    carried: Any = None,
    *,
    stop: int | None = None,
    start: jax.Array | None = None,
    for_gradients: bool = False,
    may_unroll: bool = False,
) -> Walked:
    """Applies the layers from depth `start` up to `stop`, round the stack once for each loop.

    A `start` may be traced, and then nothing is `seen`. The config's `remat` applies only
    `for_gradients`, and its `unroll` only then or where the caller says that it `may_unroll`.
    """
    stop = config.depth if stop is None else stop

    def layer(state: Any, depth: jax.Array, block: Block | None = None) -> tuple[Any, Any]:
        if block is None:
            block = jax.tree.map(lambda weights: weights[depth % config.layers], blocks)
        before_BTD, context = state[0], context_at(depth, state[1])
        with _full_precision(config):
            after_BTD = context.finish(before_BTD, block(before_BTD, context))
        return (after_BTD, context.carried), context.seen

    if for_gradients and config.remat:
        layer = jax.checkpoint(layer, prevent_cse=config.unroll)
    elif for_gradients and not config.unroll:
        # A scan would store the result of every operation, for every layer.
        layer = jax.checkpoint(layer, prevent_cse=False, policy=is_product)
    state, depths = (by_row(x_BTD), carried), jnp.arange(stop)
    if start is not None:
        state, seen = jax.lax.fori_loop(start, stop, lambda at, now: layer(now, at)[0], state), None
    elif (for_gradients or may_unroll) and config.unroll and stop:
        # Not scan's own `unroll`, which still stacks all that the backward pass needs.
        # Nor indexing, whose gradient pads each layer's to the size of all.
        stacks, structure = jax.tree.flatten(blocks)
        each = [
            jax.tree.unflatten(structure, leaves)
            for leaves in zip(*map(jnp.unstack, stacks), strict=True)
        ]
        every = []
        for number, depth in enumerate(jnp.unstack(depths)):
            (x_BTD, carried), seen = layer(state, depth, each[number % config.layers])
            # Else a CPU's compiler sums the residual stream's gradient anew for every layer.
            state = (jax.lax.optimization_barrier(x_BTD), carried)
            every.append(seen)
        seen = jax.tree.map(lambda *parts: jnp.stack(parts), *every)
    else:
        # Scanning over the weights gives the cheapest gradient, but goes round them only once.
        once = (
            jax.tree.map(lambda weights: weights[:stop], blocks) if stop <= config.layers else None
        )
        state, seen = jax.lax.scan(lambda now, at: layer(now, *at), state, (depths, once))
    return Walked(*state, seen)


def _full_precision(config: ModelConfig) -> contextlib.AbstractContextManager:
    """For a float32 model, in a user's block too. See `precision_of`."""
    if config.dtype == "float32":
        return jax.default_matmul_precision("highest")
    return contextlib.nullcontext()

"""Activation patching: reads a model's activations, and reruns it with some replaced.

Besides the package's axes, N counts the variants that are run side by side, C the tokens whose
logits are wanted, and W the window: each row's last tokens, from the first patched one on. What
comes before the window or below the first patched layer is taken from the unpatched run.
"""

import dataclasses
import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from models.attention import attention_map, masked_attention
from models.context import Context
from models.transformer import Transformer
from models.walk import walk

__all__ = ["Activations", "logits_of", "patch", "read", "scan_heads"]

# Enough for matrix products to reach their rate, and few enough to bound the memory.
_TOKENS_AT_ONCE = 4096


class Activations(NamedTuple):
    states: Array  # [L + 1, B, T, D]: the residual stream before each layer, and after the last
    queries: Array  # [L, B, H, T, K], after any rotation
    keys: Array
    values: Array
    heads: Array  # each head's output: its weighted values, before the output projection
    attention: Array  # [L, B, H, T, T]


class _Reading(Context):
    def _attend(self, q_BHTK: Array, k_BHTK: Array, v_BHTK: Array) -> Array:
        causal = jnp.tri(q_BHTK.shape[2], dtype=bool)[None]
        heads = masked_attention(q_BHTK, k_BHTK, v_BHTK, causal)
        self.seen = (q_BHTK, k_BHTK, v_BHTK, heads, attention_map(q_BHTK, k_BHTK, causal))
        return heads

    def finish(self, before_BTD: Array, after_BTD: Array) -> Array:
        self.seen = Activations(after_BTD, *self.seen)
        return after_BTD


def read(model: Transformer, tokens_BT: ArrayLike) -> Activations:
    """Pad short rows on the right, with any token."""
    model.check_ids(tokens_BT)
    return _read(model, tokens_BT)


@jax.jit
def _read(model: Transformer, tokens_BT: ArrayLike) -> Activations:
    first, rotation = model.positioned(model.embed(jnp.asarray(tokens_BT)))
    places_1T = jnp.arange(first.shape[1])[None]
    context_at = lambda depth, _: _Reading(model.config, depth, places_1T, rotation)  # noqa: E731
    seen = walk(model.config, model.blocks, first, context_at).seen
    return seen._replace(states=jnp.concatenate([first[None], seen.states]))


def logits_of(
    model: Transformer,
    run: Activations,
    *,
    last: ArrayLike = -1,
    choices: ArrayLike | None = None,
    log_probabilities: bool = False,
) -> Array:
    """The logits at each row's token `last`: [B, V], or [B, C] of `choices[B, C]`."""
    last_B = _checked_last(model, run, last, choices)
    states_BD = run.states[-1, np.arange(len(last_B)), last_B]
    return _read_out(model, states_BD[None], choices, log_probabilities)[0]


class _Variant(NamedTuple):
    """Or N of them, along a further first axis."""

    heads_LH: Array | np.ndarray
    layers_L: Array | np.ndarray
    positions_BT: Array | np.ndarray


def patch(
    model: Transformer,
    base: Activations,
    donor: Activations | None,
    positions: ArrayLike,
    *,
    heads: ArrayLike | None = None,
    layers: ArrayLike | None = None,
    last: ArrayLike = -1,
    choices: ArrayLike | None = None,
    log_probabilities: bool = False,
) -> Array:
    """As `logits_of`, for each of N variants of the run `base`.

    Variant n replaces the outputs of `heads[n, layer, head]`, and what `layers[n, layer]` add to
    the residual stream, with the donor's, or with zero if there is none. It does so at `positions`:
    booleans of shape [T], [B, T] or [N, B, T]. A donor of one row serves all rows.
    """
    depth, rows, head_count, length, _ = base.heads.shape
    if heads is None and layers is None:
        raise ValueError("give heads, layers or both")
    count = len(np.asarray(layers if heads is None else heads))
    variants = _Variant(
        _mask("heads", heads, (count, depth, head_count)),
        _mask("layers", layers, (count, depth)),
        _mask("positions", positions, (count, rows, length)),
    )
    if donor is not None and donor.heads.shape[1::2] not in ((rows, length), (1, length)):
        raise ValueError(
            f"the donor must have 1 or {rows} rows of {length} tokens, as the base has"
        )
    last_B = _checked_last(model, base, last, choices)

    patched_BT = variants.positions_BT.any(0)
    window = int(np.where(patched_BT, last_B[:, None] + 1 - np.arange(length), 0).max(initial=1))
    if not model.config.is_plain:
        window = length  # of the tokens before it, the base has only the keys and values
    elif window > 1:
        unit = max(4, 2 ** window.bit_length() // 16)  # few sizes, so few programs
        window = min(length, -(-window // unit) * unit)
    touched_NL = variants.heads_LH.any(-1) | variants.layers_L
    lowest_N = np.where(touched_NL.any(-1), touched_NL.argmax(-1), depth)

    def run(some: np.ndarray) -> Array:
        chosen = jax.tree.map(operator.itemgetter(some), variants)
        return _resume(model, base, donor, chosen, last_B, lowest_N[some].min(), window)

    # Variants that start at the same layer go together, in batches of one size.
    most = min(max(1, _TOKENS_AT_ONCE // (rows * window)), np.bincount(lowest_N).max(), head_count)
    size = next(each for each in range(most, 0, -1) if count % each == 0 or 2 * each <= most)
    order = np.argsort(lowest_N, kind="stable")
    batches = np.pad(order, (0, -count % size), mode="edge").reshape(-1, size)
    states_NBD = jnp.concatenate([run(some) for some in batches])[np.argsort(order)]
    return _read_out(model, states_NBD, choices, log_probabilities)


def scan_heads(
    model: Transformer,
    base: Activations,
    donor: Activations | None,
    positions: ArrayLike,
    choices: ArrayLike,
    *,
    last: ArrayLike = -1,
    log_probabilities: bool = False,
) -> Array:
    """How the logits of `choices[B, C]` change when each head alone is patched: [L, H, B, C]."""
    depth, heads = model.config.depth, model.config.heads
    each = np.eye(depth * heads, dtype=bool).reshape(-1, depth, heads)
    options = {"last": last, "choices": choices, "log_probabilities": log_probabilities}
    patched = patch(model, base, donor, positions, heads=each, **options)  # type: ignore[arg-type]
    change = patched - logits_of(model, base, **options)  # type: ignore[arg-type]
    return change.reshape(depth, heads, *change.shape[1:])


def _checked_last(
    model: Transformer, run: Activations, last: ArrayLike, choices: ArrayLike | None
) -> np.ndarray:
    """JAX would take an index out of range for the nearest one."""
    rows, length = run.states.shape[1:3]
    if choices is not None:
        wanted, size = np.asarray(choices), model.config.vocab_size
        if wanted.shape[:-1] != (rows,) or not ((wanted >= 0) & (wanted < size)).all():
            raise ValueError(f"choices must be {rows} rows of token ids below {size}")
    last_B = np.broadcast_to(last, rows)
    if ((last_B < -length) | (last_B >= length)).any():
        raise ValueError(f"last must index {length} tokens, not be {last}")
    return last_B % length


def _mask(name: str, given: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool) if given is None else np.asarray(given)
    fits = mask.shape == shape or (name == "positions" and mask.shape in (shape[1:], shape[2:]))
    if mask.dtype != bool or not fits:
        raise ValueError(
            f"{name} must be booleans {list(shape)}, not {mask.dtype}{list(mask.shape)}"
        )
    return np.broadcast_to(mask, shape)


@dataclasses.dataclass(kw_only=True)
class _Patching(Context):
    """One variant's window, whose places are its `positions_BT`."""

    base: Activations
    donor: Activations | None
    variant: _Variant
    sees_BWS: Array

    def inside(self, x_BTD: ArrayLike) -> Array:
        return jnp.take_along_axis(x_BTD, self.positions_BT[..., None], axis=1)

    def _attend(self, q_BHTK: Array, k_BHTK: Array, v_BHTK: Array) -> Array:
        depth, before = self.depth, self.sees_BWS.shape[-1] - q_BHTK.shape[2]
        k = jnp.concatenate([self.base.keys[depth, :, :, :before], k_BHTK], axis=2)
        v = jnp.concatenate([self.base.values[depth, :, :, :before], v_BHTK], axis=2)
        given = jnp.zeros(())
        if self.donor is not None:
            places = self.positions_BT[:, None, :, None]
            given = jnp.take_along_axis(self.donor.heads[depth], places, 2)
        here_BW1 = self.inside(self.variant.positions_BT[..., None])
        replaced = here_BW1[:, None] & self.variant.heads_LH[depth][:, None, None]
        unpatched = masked_attention(q_BHTK, k, v, self.sees_BWS)
        return jnp.where(replaced, given.astype(unpatched.dtype), unpatched)

    def finish(self, before_BTD: Array, after_BTD: Array) -> Array:
        depth, given = self.depth, jnp.zeros(())
        if self.donor is not None:
            given = self.inside(self.donor.states[depth + 1] - self.donor.states[depth])
        replaced = self.inside(self.variant.positions_BT[..., None]) & self.variant.layers_L[depth]
        return jnp.where(replaced, before_BTD + given, after_BTD)


@functools.partial(jax.jit, static_argnames="window")
def _resume(
    model: Transformer,
    base: Activations,
    donor: Activations | None,
    variants: _Variant,
    last_B: Array,
    lowest: Array,
    window: int,
) -> Array:
    """Each variant's final states at `last_B`, [N, B, D]."""
    length = base.states.shape[2]
    start_B1 = jnp.maximum(last_B + 1 - window, 0)[:, None]
    places_BW = start_B1 + jnp.arange(window)
    _, rotation = model.positioned(base.states[0, :, :window], places_BW)
    # The keys are those of the unpatched run up to the window, and then the window's own.
    earlier = length - window
    sees_BWS = jnp.concatenate(
        [
            jnp.repeat(jnp.arange(earlier) < start_B1[:, None], window, axis=1),
            places_BW[:, None] <= places_BW[..., None],
        ],
        axis=-1,
    )

    def finish(variant: _Variant) -> Array:
        def context_at(depth: Array, _: None) -> _Patching:
            return _Patching(
                model.config,
                depth,
                places_BW,
                rotation,
                base=base,
                donor=donor,
                variant=variant,
                sees_BWS=sees_BWS,
            )

        first_BWD = context_at(lowest, None).inside(base.states[lowest])
        x_BWD = walk(model.config, model.blocks, first_BWD, context_at, start=lowest).x_BTD
        return x_BWD[jnp.arange(len(last_B)), last_B - start_B1[:, 0]]

    return jax.vmap(finish)(variants)


@functools.partial(jax.jit, static_argnames="log_probabilities")
def _read_out(
    model: Transformer, states_NBD: Array, choices_BC: Array | None, log_probabilities: bool
) -> Array:
    if choices_BC is None:
        logits = model.logits(states_NBD)
        return jax.nn.log_softmax(logits) if log_probabilities else logits
    # The whole output layer can cost more than the patched layers did.
    output_BCD = model.output_VD[jnp.asarray(choices_BC)].astype(jnp.float32)
    chosen = jnp.einsum(
        "nbd,bcd->nbc", model.final_norm(states_NBD), output_BCD, precision="highest"
    )
    if not log_probabilities:
        return chosen
    rows = max(1, 256 // states_NBD.shape[1])
    totals = jax.lax.map(
        lambda x_BD: jax.nn.logsumexp(model.logits(x_BD), -1), states_NBD, batch_size=rows
    )
    return chosen - totals[..., None]

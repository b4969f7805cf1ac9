"""Decoding in one compiled loop with a key-value cache.

Each row keeps its prompt and output in one buffer as long as the context, and a token's place is
its slot in the cache. So one compiled shape serves all prompts, and no row affects another.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from igsm.data.integers.concatenation import MAX_LENGTH
from igsm.errors import UserError
from igsm.runs.mesh import AXES
from models import Transformer
from models.cache import AnyCache

DECODERS = ("greedy", "sample", "beam")
PREFILL_TOKENS = 32


@dataclasses.dataclass(frozen=True)
class Decoder:
    name: str = "greedy"
    temperature: float = 1.0
    beams: int = 4

    def __post_init__(self) -> None:
        if self.name not in DECODERS:
            raise UserError(f"no decoder {self.name!r}; choose from {', '.join(DECODERS)}")
        if not self.temperature > 0 or self.beams < 1:
            raise UserError("eval.temperature must be above 0, and eval.beams at least 1")

    def settings(self) -> dict[str, object]:
        """Those that can change its output."""
        relevant = {"greedy": 1, "sample": 2, "beam": 3}[self.name]
        return dict(list(dataclasses.asdict(self).items())[:relevant])


class Texts(NamedTuple):
    tokens: Array  # [rows, context]
    lengths: Array  # [rows]; a row of length 0, or as long as the context, is left alone


def _prefill(model: Transformer, prompts: Texts, is_open: Array) -> AnyCache:
    rows, context = prompts.tokens.shape
    width = min(PREFILL_TOKENS, context)

    def read(turn: Array, cache: AnyCache) -> AnyCache:
        start = jnp.minimum(turn * width, context - width)
        places = start + jnp.arange(width)
        tokens = lax.dynamic_slice_in_dim(prompts.tokens, start, width, axis=1)
        visible = jnp.arange(context) <= places[:, None]
        return model.extend(tokens, places[None], cache, start, visible[None])[1]

    # What lies past a short prompt is read too, but is overwritten before anything attends to it.
    turns = -(-jnp.where(is_open, prompts.lengths, 0).max() // width)
    return lax.fori_loop(0, turns, read, model.init_cache(rows, context))


def _next_logits(model: Transformer, texts: Texts, cache: AnyCache) -> tuple[Array, AnyCache]:
    last = jnp.maximum(texts.lengths - 1, 0)[:, None]
    visible = jnp.arange(texts.tokens.shape[1]) <= last
    token = jnp.take_along_axis(texts.tokens, last, axis=1)
    states, cache = model.extend(token, last, cache, last, visible[:, None])
    return model.logits(states[:, 0]), cache


def _append(texts: Texts, token: Array, is_open: Array) -> Texts:
    here = (jnp.arange(texts.tokens.shape[1]) == texts.lengths[:, None]) & is_open[:, None]
    return Texts(jnp.where(here, token[:, None], texts.tokens), texts.lengths + is_open)


def _gumbel(keys: Array, places: Array, count: int) -> Array:
    def draw(key: Array, place: Array) -> Array:
        return jax.random.gumbel(jax.random.fold_in(key, place), (count,))

    return jax.vmap(draw)(keys, places)


def _has_room(texts: Texts, limits: Array) -> Array:
    return (texts.lengths > 0) & (texts.lengths < limits)


def _single(
    model: Transformer, prompts: Texts, limits: Array, keys: Array, decoder: Decoder, end: int
) -> Texts:
    def advance(state: tuple[Texts, AnyCache, Array]) -> tuple[Texts, AnyCache, Array]:
        texts, cache, is_open = state
        logits, cache = _next_logits(model, texts, cache)
        if decoder.name == "sample":
            logits = logits / decoder.temperature + _gumbel(keys, texts.lengths, logits.shape[1])
        token = logits.argmax(-1)
        texts = _append(texts, token, is_open)
        return texts, cache, is_open & (token != end) & _has_room(texts, limits)

    is_open = _has_room(prompts, limits)
    start = (prompts, _prefill(model, prompts, is_open), is_open)
    return lax.while_loop(lambda state: state[2].any(), advance, start)[0]


class _Search(NamedTuple):
    live: Texts  # [rows * beams]
    cache: AnyCache
    scores: Array  # [rows, beams]: each live beam's log-probability
    best: Texts  # [rows]: the best finished beam, or until there is one the best live beam
    finished: Array  # [rows, beams]: the best finished beams' log-probabilities per token
    is_open: Array


def _beam(
    model: Transformer, prompts: Texts, limits: Array, keys: Array, decoder: Decoder, end: int
) -> Texts:
    """Beam search that samples its candidates, by the rules of Hugging Face's `generate`."""
    rows, beams = len(prompts.lengths), decoder.beams
    row = jnp.arange(rows)

    def select(texts: Texts, which: Array) -> Texts:
        return Texts(texts.tokens[which], texts.lengths[which])

    def either(condition: Array, this: Texts, that: Texts) -> Texts:
        tokens = jnp.where(condition[:, None], this.tokens, that.tokens)
        return Texts(tokens, jnp.where(condition, this.lengths, that.lengths))

    def advance(state: _Search) -> _Search:
        logits, cache = _next_logits(model, state.live, state.cache)
        size, lengths = logits.shape[1], state.live.lengths[::beams]
        steps = jax.nn.log_softmax(logits) / decoder.temperature
        totals = (state.scores.reshape(-1, 1) + steps).reshape(rows, -1)

        # Twice as many candidates as beams, drawn without replacement, so that enough go on.
        drawn = lax.top_k(totals + _gumbel(keys, lengths, beams * size), 2 * beams)[1]
        scores = jnp.take_along_axis(totals, drawn, axis=1)
        parent, token = drawn // size + beams * row[:, None], drawn % size
        written = (lengths + 1 - prompts.lengths)[:, None]
        ends = (token == end) & (jnp.arange(2 * beams) < beams) & state.is_open[:, None]
        ended = jnp.where(ends, scores / written, -jnp.inf)
        finisher = select(state.live, parent[row, ended.argmax(1)])
        finisher = _append(finisher, jnp.full(rows, end), state.is_open)
        best = either(ended.max(1) > state.finished[:, 0], finisher, state.best)
        finished = lax.top_k(jnp.concatenate([state.finished, ended], axis=1), beams)[0]

        scores, kept = lax.top_k(jnp.where(token == end, -jnp.inf, scores), beams)
        parent, token = (
            jnp.take_along_axis(each, kept, axis=1).ravel() for each in (parent, token)
        )
        live = _append(select(state.live, parent), token, jnp.repeat(state.is_open, beams))
        leader = select(live, beams * row)
        best = either(state.is_open & jnp.isinf(finished[:, 0]), leader, best)
        can_improve = scores[:, 0] / written[:, 0] > finished[:, -1]
        cache = jax.tree.map(lambda layers: layers[:, parent], cache)
        is_open = state.is_open & can_improve & _has_room(leader, limits)
        return _Search(live, cache, scores, best, finished, is_open)

    is_open, copies = _has_room(prompts, limits), jnp.repeat(row, beams)
    cache = jax.tree.map(lambda layers: layers[:, copies], _prefill(model, prompts, is_open))
    nothing = jnp.full((rows, beams), -jnp.inf)
    start = _Search(
        select(prompts, copies), cache, nothing.at[:, 0].set(0), prompts, nothing, is_open
    )
    return lax.while_loop(lambda state: state.is_open.any(), advance, start).best


@functools.partial(jax.jit, static_argnames=("decoder", "end", "mesh"))
def decode(
    model: Transformer,
    prompts: Texts,
    seeds: Array,
    decoder: Decoder,
    end: int,
    mesh: Mesh,
    most: int = MAX_LENGTH,
) -> Texts:
    """Continues each prompt until the token `end`, the buffer's end, or `most` tokens.

    `seeds` is uint32[rows, 2]. Each device takes its own rows, and stops when they have ended.
    """

    def on_device(model: Transformer, prompts: Texts, limits: Array, seeds: Array) -> Texts:
        keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
        search = _beam if decoder.name == "beam" else _single
        return search(model, prompts, limits, keys, decoder, end)

    rows = PartitionSpec(AXES)
    texts = jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(PartitionSpec(), rows, rows, rows),
        out_specs=rows,
        check_vma=False,
    )(model, prompts, jnp.minimum(prompts.lengths + most, prompts.tokens.shape[1]), seeds)
    return lax.with_sharding_constraint(texts, jax.NamedSharding(mesh, PartitionSpec()))

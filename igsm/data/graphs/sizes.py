"""Draws a problem's sizes: its `op`, and its numbers of category layers, items and edges."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from igsm.data.integers.draws import Key, Purpose, between
from igsm.data.source import Source

_DRAWS_PER_ATTEMPT = 8


class Sizes(NamedTuple):
    ceiling: Array  # the paper's s: the most operations
    abstract_budget: Array  # n
    budget: Array  # m
    layers: Array  # d: of categories
    narrowest: Array  # w0
    widest: Array  # w1
    edges: Array  # e
    growth: Array  # p, as a threshold on 32 random bits
    promising: Array  # false if these sizes cannot lead to the target


def draw_target(source: Source, key: Key) -> Array:
    first, second = (between(key.bits(Purpose.TARGET, turn), 1, source.max_op) for turn in (0, 1))
    drawn = jnp.where(source.uniform_op, first, jnp.minimum(first, second))
    bits = key.bits(Purpose.TARGET, 0) >> 1
    weighted = 1 + (bits[..., None] >= source.op_thresholds).sum(-1)
    drawn = jnp.where(source.is_reweighted, weighted, drawn)
    return jnp.where(source.exact_op, source.max_op, drawn)


def _least_room(instances: Array) -> Array:
    """The room for extra operations when that many instance parameters come first."""
    return jnp.maximum(2 * instances - 5, 0)


def _never_ordered(abstract_budget: Array, layers: Array, widest: Array, edges: Array) -> Array:
    """Sizes that would fail all their 1,000 tries, which are half of all tries at op=32.

    They choose every parameter of a complete structure with 3 or more layers. Whatever the
    question, each of its inputs then feeds another total too, and nothing can be placed next.
    """
    steps = layers - 1
    sums, products = steps * widest * (widest - 1), steps * (steps - 1) // 2 * widest
    whole_cost = edges + sums + products * (2 * widest - 1)
    return (layers > 2) & (edges == steps * widest**2) & (abstract_budget >= whole_cost)


def _draw_once(source: Source, key: Key, op: Array, draw: Array) -> Sizes:
    turns = iter(range(16))

    def bits() -> Array:
        return key.bits(Purpose.SIZES, 16 * draw + next(turns))

    def pair(low: Array | int, high: Array) -> tuple[Array, Array]:
        return between(bits(), low, high), between(bits(), low, high)

    # The smaller of two draws from 1 up, given that it is at least op.
    ceiling = jnp.minimum(*pair(op, source.max_op))
    abstract_budget = jnp.maximum(*pair(1, ceiling))
    budget = between(bits(), abstract_budget, ceiling)
    three, four = (row[ceiling] for row in jnp.asarray(source.size_thresholds))
    layers, *widths = (2 + (word >= three) + (word >= four) for word in (bits(), bits(), bits()))
    narrowest, widest = jnp.minimum(*widths), jnp.maximum(*widths)
    fewest = (layers - 1) * narrowest
    edges = jnp.minimum(*pair(jnp.maximum(fewest, source.min_ip), source.max_ip))
    edges = jnp.minimum(edges, (layers - 1) * widest**2)

    # Under a higher ceiling, the chosen parameters and all their room must come to op exactly.
    # Either they spend the whole budget, or they include every edge.
    spends_budget = budget + _least_room(budget - abstract_budget) <= op
    takes_every_edge = (edges < budget) & (edges + _least_room(edges) <= op)
    promising = (fewest <= source.max_ip) & ((ceiling == op) | spends_budget | takes_every_edge)
    promising &= (edges >= source.min_ip) & ~_never_ordered(abstract_budget, layers, widest, edges)
    growth = key.bits(Purpose.GROWTH_RATE)
    return Sizes(
        ceiling, abstract_budget, budget, layers, narrowest, widest, edges, growth, promising
    )


def draw_sizes(source: Source, key: Key, op: Array) -> Sizes:
    """The first promising one of several draws, which cost far less than a structure does."""
    draws = jnp.arange(_DRAWS_PER_ATTEMPT)[:, None]
    promising = _draw_once(source, key, op, draws).promising
    return _draw_once(source, key, op, jnp.where(promising, draws, draws[-1]).min(0))

"""Breaks a solution's steps into its operations, one for each semicolon, and computes them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from igsm.data.graphs.formulas import NO_NUMBER, TIMES, Formulas
from igsm.data.graphs.parameters import is_instance, slot, unpack
from igsm.data.integers.bitsets import NONE, BitSet, at, position

STATE, COPY, ADD, SUBTRACT, MULTIPLY = range(5)
THE_NUMBER = -1  # an operand that is no variable


class Operations(NamedTuple):
    """[op, lanes]. Variables are numbered in the order in which the text first shows them."""

    parameter: Array  # of the step that it belongs to; NONE past the end
    step: Array
    first: Array  # of its step
    last: Array
    operator: Array
    variable: Array  # that takes the result
    step_variable: Array
    left: Array
    right: Array
    number: Array


def _children(parameter: Array, edges: BitSet) -> Array:
    """A bit for each child of the parameter's owner."""
    layer, item, _ = unpack(parameter)
    first, second, third = edges.words
    word = jnp.where(layer == 0, first, jnp.where(layer == 1, second, third))
    return (word >> 8 * item.astype(jnp.uint32) & 15).astype(jnp.int32)


def _nth_child(children: Array, rank: Array) -> Array:
    passed = (lax.population_count(children & mask) <= rank for mask in (1, 3, 7))
    return sum(passed, jnp.zeros_like(children))


def _term_count(steps: Formulas, edges: BitSet) -> Array:
    children = lax.population_count(_children(steps.parameter, edges))
    return jnp.where(is_instance(steps.parameter), steps.input_count(), children)


def step_costs(steps: Formulas, edges: BitSet) -> Array:
    terms = _term_count(steps, edges)
    inputs = jnp.where(steps.parameter & 7 > 4, 2 * terms, terms + (steps.joint != NO_NUMBER))
    return jnp.where(steps.parameter == NONE, 0, jnp.maximum(inputs - 1, 1))


def operations_of(steps: Formulas, edges: BitSet) -> Operations:
    costs = step_costs(steps, edges)
    ends = lax.associative_scan(jnp.add, costs)
    starts = ends - costs
    index = jnp.arange(len(costs))[:, None]
    step = (ends[:, None] <= index).sum(0)
    formula: Formulas = jax.tree.map(lambda field: at(field, step), steps)
    start = at(starts, step)
    within, last = index - start, index == at(ends, step) - 1
    layer, item, target = unpack(formula.parameter)
    children, terms = _children(formula.parameter, edges), _term_count(formula, edges)

    def term(rank: Array | int) -> Array:
        edge = slot(layer, item, _nth_child(children, jnp.asarray(rank)))
        stated = formula.inputs[0]
        for place, each in enumerate(formula.inputs[1:], 1):
            stated = jnp.where(rank == place, each, stated)
        return jnp.where(is_instance(formula.parameter), stated, edge)

    # A higher total takes a product, then a product and an addition for each further child.
    higher = (target > 4) & (terms > 0)
    is_product = higher & ((within == 0) | (within % 2 == 1))
    child = _nth_child(children, (within + 1) // 2)
    left = jnp.where(higher, slot(layer, item, child), term(0))
    right = jnp.where(higher, slot(layer + 1, child, target - 1), term(within + 1))
    left, right = (at(starts, position(steps.parameter, each)) for each in (left, right))

    # The operation at index i, unless last, makes variable i + 1, so the one before made i.
    so_far = jnp.where(within == 0, left, index)
    joins_number = last & (formula.joint != NO_NUMBER)
    cases: list[tuple[Array, ArrayLike, ArrayLike, ArrayLike]] = [
        (terms == 0, STATE, THE_NUMBER, THE_NUMBER),
        (is_product, MULTIPLY, left, right),
        (higher, ADD, index - 1, index),
        (joins_number, jnp.where(formula.joint == TIMES, MULTIPLY, ADD), THE_NUMBER, so_far),
        (terms == 1, COPY, left, THE_NUMBER),
    ]
    otherwise = [jnp.where(formula.difference, SUBTRACT, ADD), so_far, right]
    for applies, *instead in reversed(cases):
        otherwise = [jnp.where(applies, a, b) for a, b in zip(instead, otherwise, strict=True)]
    operator, left, right = otherwise
    parameter = jnp.where(index < ends[-1], formula.parameter, NONE)
    variable = jnp.where(last, start, index + 1)
    return Operations(
        parameter, step, within == 0, last, operator, variable, start, left, right, formula.number
    )


class Values(NamedTuple):
    """The numbers of each operation, [op, lanes]."""

    left: Array
    right: Array
    result: Array


def compute(operations: Operations, modulus: Array) -> Values:
    variables = jnp.arange(len(operations.parameter))[:, None]

    def apply(values: Array, operation: Operations) -> tuple[Array, Values]:
        left, right = (
            jnp.where(operand == THE_NUMBER, operation.number, at(values, operand))
            for operand in (operation.left, operation.right)
        )
        results = (left, left, left + right, left - right + modulus, left * right)
        result = lax.rem(lax.select_n(operation.operator, *results), modulus)
        taken = (variables == operation.variable) & (operation.parameter != NONE)
        return jnp.where(taken, result, values), Values(left, right, result)

    return lax.scan(apply, jnp.zeros_like(operations.parameter), operations)[1]

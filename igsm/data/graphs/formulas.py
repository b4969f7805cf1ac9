"""Draws the formula of each instance parameter: its inputs, its number and its operator."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from igsm.data.graphs.needed import Backwards
from igsm.data.graphs.parameters import NUMBER, computable, every_parameter, is_instance
from igsm.data.graphs.structure import Structure
from igsm.data.integers.bitsets import NONE, BitSet, at, position
from igsm.data.integers.draws import Key, Purpose, between

MAX_INPUTS = 4
NO_NUMBER, MORE_THAN, TIMES = range(3)  # a number alone counts as more than nothing


class Formulas(NamedTuple):
    """A sequence of definitions, [length, lanes]. An abstract parameter's has no inputs."""

    parameter: Array  # NONE past the end
    inputs: tuple[Array, ...]  # four, in the order of the text, then NONE
    joint: Array  # how the number joins the inputs
    number: Array
    difference: Array

    def input_count(self) -> Array:
        return sum((each != NONE for each in self.inputs), jnp.zeros_like(self.parameter))

    def select(self, parameters: Array) -> "Formulas":
        """The definitions of `parameters`; blank for those that have none here."""
        index = position(self.parameter, parameters)
        found = (index < len(self.parameter)) & is_instance(parameters)
        blank = Formulas(parameters, (NONE,) * MAX_INPUTS, NO_NUMBER, 0, False)  # type: ignore[arg-type]
        return jax.tree.map(
            lambda field, default: jnp.where(found, at(field, index), default), self, blank
        )


def room_of(backwards: Backwards) -> Array:
    """How many extra operations each needed parameter can take."""
    count = (backwards.parameters != NONE).sum(0)
    place = count - 1 - jnp.arange(len(backwards.parameters))[:, None]
    return jnp.where(is_instance(backwards.parameters), jnp.clip(place - 1, 0, 2), 0)


def _hand_out_extras(key: Key, backwards: Backwards, extras: Array) -> tuple[BitSet, BitSet]:
    """The parameters that get at least one extra operation, and those that get two."""
    room = room_of(backwards)
    fits_one, fits_two = (
        BitSet.collect(jnp.where(room >= count, backwards.parameters, NONE)) for count in (1, 2)
    )

    def hand_out(turn: Array, given: tuple[BitSet, BitSet]) -> tuple[BitSet, BitSet]:
        once, twice = given
        picked = ((fits_one - once) | (fits_two - twice)).pick(key.bits(Purpose.EXTRA, turn))
        taker = BitSet.of(jnp.where(turn < extras, picked, NONE))
        return once | taker, twice | (once & taker)

    nobody = BitSet.full(extras.shape)
    return lax.fori_loop(0, extras.max(), hand_out, (nobody, nobody))


class _Request(NamedTuple):
    """How a sequence of parameters is to take its inputs."""

    parameter: Array
    link: Array
    takes_number: Array
    pool: BitSet
    picks: Array
    whole: Array  # it takes the whole pool, which then keeps its own order


def _take_inputs(key: Key, request: _Request, defined: Array, modulus: Array) -> Formulas:
    parameter = request.parameter
    turns = jnp.arange(MAX_INPUTS)[:, None, None]
    picked = request.pool.sample(lambda turn: key.bits(Purpose.INPUT, 4 * parameter + turn), 4)
    picked = jnp.where((turns < request.picks) & is_instance(parameter), picked, NONE)
    has_number = is_instance(parameter) & (request.takes_number | (picked == NUMBER).any(0))
    picked = jnp.where(picked == NUMBER, NONE, picked)

    # Sort by counting, so that the link comes first and NONE last.
    defined_at = jnp.where(picked == NONE, NONE, position(defined, picked))
    sort_key = MAX_INPUTS * jnp.where(request.whole | (picked == NONE), defined_at, 0) + turns
    linked = request.link != NONE
    ranks = [linked + sum(other < this for other in sort_key) for this in sort_key]
    inputs = []
    for place in range(MAX_INPUTS):
        taken = request.link if place == 0 else jnp.full_like(parameter, NONE)
        for rank, candidate in zip(ranks, picked, strict=True):
            taken = jnp.where(rank == place, candidate, taken)
        inputs.append(taken)

    times = has_number & (inputs[0] != NONE) & key.coin(Purpose.JOINT, parameter)
    number = between(key.bits(Purpose.NUMBER, parameter), times.astype(jnp.int32), modulus - 1)
    has_two = (inputs[1] != NONE) & (inputs[2] == NONE)
    return Formulas(
        parameter,
        tuple(inputs),
        jnp.where(times, TIMES, jnp.where(has_number, MORE_THAN, NO_NUMBER)),
        jnp.where(has_number, number, 0),
        has_two & key.coin(Purpose.DIFFERENCE, parameter),
    )


def _earlier(members: Array) -> BitSet:
    """For each place, the set of the members before it."""
    alone = BitSet.of(members)
    return alone.map(lambda word: lax.associative_scan(jnp.bitwise_or, word)) - alone


def define_needed(key: Key, backwards: Backwards, extras: Array, modulus: Array) -> Formulas:
    """The needed parameters' definitions, in the order of the solution."""
    once, twice = _hand_out_extras(key, backwards, extras)
    place = jnp.arange(len(backwards.parameters))[:, None]
    turn = (backwards.parameters != NONE).sum(0) - 1 - place
    parameter, link = (
        jnp.where(turn >= 0, at(each, turn), NONE)
        for each in (backwards.parameters, backwards.links)
    )
    plain_count = 1 + key.coin(Purpose.INPUT_COUNT, parameter)
    count = jnp.where(once.has(parameter), 3 + twice.has(parameter), plain_count)
    count = jnp.minimum(count, place + 1)
    wanted = count - (link != NONE)
    takes_number = (wanted > 0) & key.coin(Purpose.TAKES_NUMBER, parameter)
    pool = (_earlier(parameter) - BitSet.of(link)) | BitSet.of(NUMBER).where(~takes_number)
    whole = count == place + 1
    request = _Request(parameter, link, takes_number, pool, wanted - takes_number, whole)
    return _take_inputs(key, request, parameter, modulus)


def define_unneeded(
    key: Key, structure: Structure, needed: Array, modulus: Array, capacity: int
) -> Formulas:
    """The definitions of the edges that are not among the `needed` parameters."""
    edges = structure.edges
    remaining = edges - BitSet.collect(needed)
    parameter = remaining.sample(lambda turn: key.bits(Purpose.UNNEEDED, turn), capacity)
    independent = key.coin(Purpose.INDEPENDENT, parameter)
    defined = (edges - remaining) | _earlier(parameter)
    known = defined | (computable(defined, edges) & every_parameter(structure.widths))
    pool = _earlier(jnp.where(independent, parameter, NONE)).where(independent, known)

    heads_in_a_row = lax.clz(key.bits(Purpose.INPUT_COUNT, parameter)).astype(jnp.int32)
    count = jnp.minimum(1 + heads_in_a_row, jnp.minimum(MAX_INPUTS, pool.size() + 1))
    whole = count == pool.size() + 1
    takes_number = whole | key.coin(Purpose.TAKES_NUMBER, parameter)
    no_link = jnp.full_like(parameter, NONE)
    request = _Request(parameter, no_link, takes_number, pool, count - takes_number, whole)
    return _take_inputs(key, request, jnp.concatenate([needed, parameter]), modulus)

"""What a probe asks: where the text is cut, and the label of each sample."""

import dataclasses
from collections.abc import Callable, Collection
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from igsm.data.graphs.labels import Facts
from igsm.errors import UserError

PLACES = ("problem", "question", "solution")


class Query(NamedTuple):
    """One sample: parameter slots that index `Facts`, and the solution sentences read so far."""

    a: Array
    b: Array  # only for a pair
    steps: Array  # 0 unless the place is "solution"


@dataclasses.dataclass(frozen=True)
class Probe:
    """`label(facts, query)` gives one sample's class, from one problem's facts, under `jax.jit`.

    The text is cut after the `problem` (before the question in `pq`, after both in `qp`), after
    the `question` and problem, or after any number of the `solution`'s sentences.
    """

    name: str
    label: Callable[[Facts, Query], Array]
    place: str = "question"
    pair: bool = False  # it is about two different parameters, A and B
    classes: int = 2
    negative: int = 0  # the class that is reported as negative; all others are positive
    balanced: bool = False  # in fitting, each class weighs the same however rare it is
    rule: Callable[[Facts, Query], Array] | None = None  # a guess with no model, as a control

    def __post_init__(self) -> None:
        if self.place not in PLACES:
            raise UserError(f"a probe's place is one of {', '.join(PLACES)}, not {self.place!r}")
        if self.classes < 2:
            raise UserError(f"the probe {self.name!r} needs at least 2 classes")


def _nece(facts: Facts, query: Query) -> Array:
    return facts.needed[query.a]


def _is_used(facts: Facts, query: Query) -> Array:
    return facts.used[query.a]


def _dep(facts: Facts, query: Query) -> Array:
    return facts.depends[query.a, query.b]


def _known(facts: Facts, query: Query) -> Array:
    return facts.known(query.steps)[query.a]


def _value(facts: Facts, query: Query) -> Array:
    return jnp.where(_known(facts, query), facts.value[query.a], facts.modulus)


def _can_next(facts: Facts, query: Query) -> Array:
    waits = facts.inputs[query.a] & ~facts.known(query.steps)
    return ~_known(facts, query) & ~waits.any()


def _nece_next(facts: Facts, query: Query) -> Array:
    return _can_next(facts, query) & _nece(facts, query)


def paper_probes(modulus: int, balance: Collection[str] = ()) -> dict[str, Probe]:
    probes = (
        Probe("nece", _nece, rule=_is_used),
        Probe("dep", _dep, "problem", pair=True),
        Probe("known", _known, "solution"),
        Probe("value", _value, "solution", classes=modulus + 1, negative=modulus),
        Probe("can_next", _can_next, "solution"),
        Probe("nece_next", _nece_next, "solution"),
    )
    return {x.name: dataclasses.replace(x, balanced=x.name in balance) for x in probes}

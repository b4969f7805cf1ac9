"""A solution's bucket, from the SHA-256 of its template."""

import string

import jax.numpy as jnp
from jax import Array

from igsm.data.graphs.operations import ADD, COPY, Operations
from igsm.data.graphs.parameters import is_instance
from igsm.data.integers.bitsets import NONE
from igsm.data.integers.concatenation import EMPTY
from igsm.data.integers.sha256 import sha256
from igsm.data.settings import BUCKETS

_LETTERS = string.ascii_letters
_OPERANDS = "0" + _LETTERS  # a number is operand -1
_DEFINITIONS = [f" Define {kind} as {name}." for kind in ("Inter", "Inst") for name in _LETTERS]
_TARGETS = [f"{so} {name} =" for so in ("", " so") for name in _LETTERS]
_LEFTS = [f" {name}" for name in _OPERANDS]
_ENDINGS = [".", " = 0."] + [f" {o} {name} = 0 {o} 0 = 0." for o in "+-*" for name in _OPERANDS]
_PARTS = (_DEFINITIONS, _TARGETS, _LEFTS, _ENDINGS)
_TABLE = [b"", *(piece.encode() for part in _PARTS for piece in part)]
_LONGEST_OPERATION = sum(max(map(len, part)) for part in _PARTS)


def template_of(operations: Operations) -> Array:
    """Its pieces of text, [pieces, lanes]. They are equal just when the templates are."""
    binary = 2 + len(_OPERANDS) * (operations.operator - ADD) + operations.right + 1
    within_part = (
        len(_LETTERS) * is_instance(operations.parameter) + operations.step_variable,
        len(_LETTERS) * operations.last + operations.variable,
        operations.left + 1,
        jnp.where(operations.operator <= COPY, operations.operator, binary),
    )
    pieces, start = [], 1
    for part, index in zip(_PARTS, within_part, strict=True):
        pieces.append(jnp.where(operations.parameter != NONE, start + index, EMPTY))
        start += len(part)
    pieces[0] = jnp.where(operations.first, pieces[0], EMPTY)
    return jnp.stack(pieces, 1).reshape(-1, operations.parameter.shape[1])


def bucket_of(operations: Operations) -> Array:
    digest = sha256(_TABLE, template_of(operations), len(operations.parameter) * _LONGEST_OPERATION)
    weights = jnp.array([pow(2, 32 * (7 - word), BUCKETS) for word in range(8)], jnp.uint32)
    return ((digest % BUCKETS * weights[:, None]).sum(0) % BUCKETS).astype(jnp.int32)

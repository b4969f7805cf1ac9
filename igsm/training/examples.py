"""Turns packed rows into inputs, targets, positions and attention masks."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from ml_collections import ConfigDict

from igsm.data.rows import Role, Rows
from igsm.data.text.sentences import FIXED


class Examples(NamedTuple):
    inputs_BT: Array
    targets_BT: Array
    positions_BT: Array | None  # None counts along the row
    mask_BTT: Array | None  # None is causal


def target_roles(rows: Rows, end: int) -> Array:
    """Where a further question begins, the target is the end of the solution before it."""
    after_solution = _shifted((rows.roles == Role.SOLUTION) & (rows.tokens != end), False)
    in_place = jnp.where(after_solution, Role.SOLUTION, Role.PROBLEM)
    return jnp.where(rows.roles == Role.QUESTION, in_place, rows.roles)


def examples_of(data: ConfigDict, rows: Rows, end: int) -> Examples:
    """Kept apart, a problem sees what its prompt would: `end`, its statements, and one question."""
    inputs_BT, place_T = _shifted(rows.tokens, end), jnp.arange(rows.tokens.shape[1])
    if data.questions == 1 and not data.separate_problems:
        return Examples(inputs_BT, rows.tokens, None, None)
    start_BT = lax.cummax(jnp.where(inputs_BT == end, place_T, 0), axis=1)
    mask_BTT = (start_BT[..., None] <= place_T) & (place_T <= place_T[:, None])
    if data.questions == 1:
        return Examples(inputs_BT, rows.tokens, None, mask_BTT)

    opens_BT = rows.roles == Role.QUESTION
    asked_BT = lax.cummax(jnp.where(_shifted(opens_BT, False), place_T, 0), axis=1)
    is_statement_BT = asked_BT <= start_BT
    mask_BTT &= is_statement_BT[:, None] | (asked_BT[..., None] <= place_T)
    ends_solution_BT = opens_BT & (target_roles(rows, end) == Role.SOLUTION)
    targets_BT = jnp.where(ends_solution_BT, end, rows.tokens)
    return Examples(inputs_BT, targets_BT, mask_BTT.sum(-1) - 1, mask_BTT)


def valid_steps(places_earlier_BT: Array) -> Array:
    """[B, T, T]: for each place, equal weights on the targets that could have stood there."""
    place_T = jnp.arange(places_earlier_BT.shape[1])
    ahead_TT = place_T - place_T[:, None]
    valid_BTT = (ahead_TT > 0) & (ahead_TT <= places_earlier_BT[:, None])
    valid_BTT = (valid_BTT & (places_earlier_BT != FIXED)[..., None]) | (ahead_TT == 0)
    return valid_BTT / valid_BTT.sum(-1, keepdims=True)


def _shifted(x_BT: Array, first: int | bool) -> Array:
    return jnp.pad(x_BT[:, :-1], ((0, 0), (1, 0)), constant_values=first)

"""Training rows: problems end to end, cut off at the context length."""

import functools
import logging
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from igsm.data.feasibility import CHUNK, check_feasible, draw_chunk
from igsm.data.graphs.problems import Problems, ask_further, draw_problems
from igsm.data.graphs.search import spread
from igsm.data.integers.concatenation import MAX_LENGTH, Layout, spell
from igsm.data.settings import ProblemSet, Style
from igsm.data.source import Source
from igsm.data.text.sentences import Role, longest_problem, text_pieces_of
from igsm.data.text.vocabulary import vocabulary
from igsm.data.trace_cache import cached_on_disk
from igsm.errors import UserError

__all__ = ["Role", "Rows", "check_context", "pack_rows"]

_MOST_LEFT_OUT = 0.05
_LENGTH_SAMPLE = 4096
logger = logging.getLogger(__name__)


class Rows(NamedTuple):
    tokens: Array  # [rows, context]
    roles: Array
    # With plan tokens: how many places earlier each step could have come.
    places_earlier: Array | None = None


class _Packing(NamedTuple):
    marks: Array  # [context, rows]
    opens_question: Array
    places_earlier: Array
    filled: Array  # [rows]
    taken: Array
    failed: Array


def pack_rows(source: Source, indices: Array, context: int, questions: int = 1) -> Rows:
    """Row r holds problems (r, 0), (r, 1), ..., each with up to that many questions.

    A problem is left out if it is longer than the context with its own question alone. Each round
    draws one problem a row on average, all for the rows that are not yet full.
    """
    style = source.style
    table, count = vocabulary(style.world).table, len(indices)

    def waiting(state: _Packing) -> Array:
        # A row needs under `context` problems that fit, so only a failure meets this bound.
        return (state.filled < context) & (state.taken < context) & ~state.failed

    def add_problems(state: _Packing) -> _Packing:
        row, rank, _ = spread(waiting(state), count)
        which = (source, indices[row], state.taken[row] + rank)
        problems = draw_problems(*which)
        further = ask_further(*which, problems, questions - 1) if questions > 1 else None
        pieces = text_pieces_of(style, problems, further)
        layout, opens = Layout.of(table, pieces.numbers), pieces.roles == Role.QUESTION
        alone = layout.offsets[np.flatnonzero(opens)[1]] + 1 if questions > 1 else layout.length
        length = jnp.where(problems.found & (alone <= context), layout.length, 0)
        ahead = jnp.where((row[:, None] == row) & (rank[:, None] < rank), length[:, None], 0).sum(0)
        shift = jnp.where(length > 0, state.filled[row] + ahead, context)
        places = layout.places(shift, context)
        # A mark has no room for a fifth role.
        tags = np.where(opens, Role.PROBLEM, pieces.roles)[:, None]
        return _Packing(
            layout.mark(state.marks, row, shift, jnp.asarray(tags)),
            state.opens_question.at[places[opens], row].set(True, mode="drop"),
            state.places_earlier.at[places, row].set(pieces.places_earlier, mode="drop"),
            state.filled.at[row].add(length),
            state.taken.at[row].add(1),
            ~problems.found.all(),
        )

    zeros, blank = jnp.zeros(count, jnp.int32), jnp.zeros((context, count), jnp.int32)
    start = _Packing(blank.astype(jnp.uint32), blank > 0, blank, zeros, zeros, jnp.array(False))
    end = lax.while_loop(lambda state: waiting(state).any(), add_problems, start)
    tokens, roles = spell(table, end.marks, jnp.where(end.failed, 0, end.filled))
    if questions > 1:
        roles = jnp.where(end.opens_question, np.int8(Role.QUESTION), roles)
    return Rows(tokens.T, roles.T, end.places_earlier.T if style.world.kind.is_plan else None)


@functools.partial(jax.jit, static_argnames="style")
def _lengths(style: Style, problems: Problems) -> Array:
    return Layout.of(vocabulary(style.world).table, text_pieces_of(style, problems).numbers).length


def check_context(problems: ProblemSet, context: int) -> float:
    """The share of problems too long for the context. Over 5% of them is refused."""
    if not 2 <= context <= MAX_LENGTH:
        raise UserError(f"the context must be from 2 to {MAX_LENGTH} tokens, not {context}")
    table = vocabulary(problems.world).table
    share = cached_on_disk(lambda: _share_left_out(problems, context), problems, context, table)
    if context < longest_problem(problems):
        logger.info("%.1f%% of the problems are longer than the context, and left out", 100 * share)
    return share


def _share_left_out(problems: ProblemSet, context: int) -> float:
    check_feasible(problems)
    if context >= longest_problem(problems):
        return 0.0
    source = Source.create(problems, seed=0, stream="lengths")
    chunks = np.arange(_LENGTH_SAMPLE, dtype=np.uint32).reshape(-1, CHUNK)
    style = Style.of(problems)
    lengths = np.concatenate([_lengths(style, draw_chunk(source, chunk)) for chunk in chunks])
    share = float(np.mean(lengths > context))
    if share > _MOST_LEFT_OUT:
        enough = int(np.quantile(lengths, 1 - _MOST_LEFT_OUT, method="higher"))
        raise UserError(
            f"a context of {context} tokens would leave out {share:.0%} of the {problems.name} "
            f"problems: raise data.context to {enough} or more"
        )
    return share

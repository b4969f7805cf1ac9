"""Tells each token of a training row what it is part of, for `data.transform`."""

import dataclasses
import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from igsm.data.rows import Role, Rows
from igsm.data.settings import World
from igsm.data.text.vocabulary import Vocabulary, vocabulary
from igsm.language.phrases import MARKERS, Phrase
from igsm.language.uses import Use


class Part(enum.IntEnum):
    MARKER = 0  # such as <solution> and <end>
    STATEMENT = 1
    QUESTION = 2
    STEP = 3
    ANSWER = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Training rows. Each array is [rows, context]."""

    tokens: Array
    part: Array
    # Counted from 1 in each solution, with a retry in the step that follows it. 0 for all other
    # tokens, and for a step that the row's end cuts short.
    step: Array
    roles: Array  # which decide where there is a loss
    vocabulary: Vocabulary = dataclasses.field(metadata={"static": True})

    @staticmethod
    def of(rows: Rows, world: World) -> "Batch":
        words = vocabulary(world)
        parts = _parts_of_plans if world.kind.is_plan else _parts_of_text
        is_marker = np.isin(words.tokens, list(MARKERS))
        part = jnp.where(jnp.asarray(is_marker)[rows.tokens], Part.MARKER, parts(rows, words))
        return Batch(rows.tokens, part, _steps(rows, words, part == Part.STEP), rows.roles, words)

    def with_tokens(self, tokens: Array) -> "Batch":
        return dataclasses.replace(self, tokens=tokens)

    def reordered(self, order: Array) -> "Batch":
        """Each row's tokens in the `order` of their places, with all that is known of them."""
        arrays = (self.tokens, self.part, self.step, self.roles)
        tokens, part, step, roles = (jnp.take_along_axis(x, order, axis=1) for x in arrays)
        return Batch(tokens, part, step, roles, self.vocabulary)


def _parts_of_plans(rows: Rows, words: Vocabulary) -> Array:
    use = rows.tokens % len(Use)
    posed = jnp.where(use == Use.QUESTION, Part.QUESTION, Part.STATEMENT)
    return jnp.where((rows.roles == Role.SOLUTION) | (use == Use.STEP), Part.STEP, posed)


def _parts_of_text(rows: Rows, words: Vocabulary) -> Array:
    """Some tokens open a part, which lasts until the next one opens."""
    tokens, before = rows.tokens, jnp.roll(rows.tokens, 1, axis=1)
    opens_problem = before == words.id(Phrase.PROBLEM)
    starts_sentence = opens_problem | (before == words.id(Phrase.FULL_STOP))
    asks = starts_sentence & (tokens == words.encode(Phrase.HOW_MANY)[0])
    openings = {
        Part.QUESTION: asks | (rows.roles == Role.QUESTION),
        Part.STEP: tokens == words.id(Phrase.SOLUTION),
        Part.ANSWER: tokens == words.id(Phrase.ANSWER),
        Part.STATEMENT: opens_problem | (before == words.encode(Phrase.HAVE)[-1]),
    }
    opened = jnp.select(list(openings.values()), list(map(int, openings)))
    places = jnp.arange(tokens.shape[1]) * len(Part)
    return lax.cummax(jnp.where(opened > 0, places + opened, 0), axis=1) % len(Part)


def _steps(rows: Rows, words: Vocabulary, in_step: Array) -> Array:
    ends = words.step_ends(rows.tokens) & in_step & (rows.roles != Role.MISTAKE)
    earlier = ends.cumsum(1) - ends
    number = 1 + earlier - lax.cummax(jnp.where(in_step, 0, earlier), axis=1)
    return jnp.where(in_step & (earlier < ends.sum(1, keepdims=True)), number, 0)

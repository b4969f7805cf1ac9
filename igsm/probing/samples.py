"""A problem's samples as one sequence: its text once, then each sample's own few tokens."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from igsm.data.graphs.structure import Names
from igsm.data.integers.concatenation import EMPTY, Layout, concatenate
from igsm.data.settings import Style, World
from igsm.data.text.phrasebook import piece
from igsm.data.text.sentences import longest_mention, mention
from igsm.data.text.vocabulary import Vocabulary, vocabulary
from igsm.evaluation.model_words import Tokenized
from igsm.language.phrases import Phrase
from igsm.probing.queries import Labelled

ROW_UNIT = 64  # tokens


class Samples(NamedTuple):
    """JAX arrays on the device, and NumPy arrays while the host sorts them into batches."""

    tokens: Any  # [problems, width]
    shared: Any  # [problems]: how many of the tokens are text
    cuts: Any  # [problems, samples]: how much of the text each sample sees
    ends: Any  # [problems, samples]: just past each sample's own tokens
    valid: Any
    labels: Any  # [problems, samples, probes]

    def select(self, rows: Any) -> "Samples":
        return Samples(*(field[rows] for field in self))


def _cuts(style: Style, place: str, text: Array, steps: Array) -> Array:
    words = vocabulary(style.world)
    places = jnp.arange(text.shape[1])
    marker = jnp.asarray(words.ends_prompt)[text].argmax(1, keepdims=True)
    stops, kind = words.step_ends(text), style.world.kind
    if place == "solution":
        stops &= places > marker
        after_sentence = (stops.cumsum(1)[:, None] < steps[..., None]).sum(-1) + 1
        return jnp.where(steps == 0, marker + 1, after_sentence)
    if not kind.has_markers:
        marker += place == "question"
    elif place == "problem" and style.format == "pq":
        marker = jnp.where(stops & (places < marker), places + 1, 0).max(1, keepdims=True)
    return jnp.broadcast_to(marker, steps.shape)


def added_tokens(world: World, samples: int, pair: bool) -> int:
    """The most that a problem's samples add to its text."""
    return samples * ((1 + pair) * (longest_mention(world) + 1) + 1)


@functools.partial(jax.jit, static_argnames=("style", "place", "pair", "markers"))
def assemble(
    style: Style,
    place: str,
    pair: bool,
    markers: bool,
    names: Names,
    tokens: Array,
    drawn: Labelled,
) -> Samples:
    """`tokens[problems, width]` are whole problems, with the true solutions or a model's."""
    world, (queries, valid, labels, _) = style.world, drawn
    words = vocabulary(world)
    text = jnp.pad(tokens, ((0, 0), (1, 0)), constant_values=words.end)
    cuts = jnp.where(valid, _cuts(style, place, text, queries.steps), 0)
    shared = cuts.max(1)

    marking = (Phrase.PROBE_START, Phrase.PROBE_MID, Phrase.PROBE_END)
    start, middle, end = (piece(marker) if markers else EMPTY for marker in marking)
    parts: list[Array | int] = [start, *mention(world, names, queries.a.T)]
    if pair:
        parts += [middle, *mention(world, names, queries.b.T)]
    parts.append(end)
    pieces = jnp.stack([jnp.where(valid.T, part, EMPTY) for part in parts], 1).reshape(
        -1, len(text)
    )
    width = added_tokens(world, valid.shape[1], pair)
    added, _ = concatenate(words.table, pieces, width)
    ends = shared[:, None] + Layout.of(words.table, pieces).offsets[len(parts) - 1 :: len(parts)].T

    past_text = jnp.arange(text.shape[1] + width) - shared[:, None]
    appended = jnp.take_along_axis(added.T, jnp.clip(past_text, 0, width - 1), axis=1)
    tokens = jnp.where(past_text < 0, jnp.pad(text, ((0, 0), (0, width))), appended)
    return Samples(tokens, shared, cuts, ends + valid * markers, valid, labels)


def padded_width(length: int, unit: int = ROW_UNIT) -> int:
    """Few widths, so few compiled programs: multiples of `unit`, and coarser past 8 of those."""
    unit = max(unit, 2 ** (int(length - 1).bit_length() - 3))
    return -(-int(length) // unit) * unit


def in_batches(
    samples: Samples, problems: int, multiple: int, unit: int = ROW_UNIT
) -> Iterator[Samples]:
    """Batches of `problems` of like length, filled up with empty ones to a `multiple`."""
    lengths = np.where(samples.valid.any(1), samples.ends[:, -1], 0)
    order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
    size = -(-problems // multiple) * multiple
    for start in range(0, len(order), problems):
        rows = order[start : start + problems]
        tokens, *fields = samples.select(rows)
        width, missing = padded_width(lengths[rows].max(), unit), (0, size - len(rows))
        tokens = np.pad(tokens[:, :width], (missing, (0, max(0, width - tokens.shape[1]))))
        yield Samples(
            tokens, *(np.pad(each, [missing] + [(0, 0)] * (each.ndim - 1)) for each in fields)
        )


def retokenized(samples: Samples, words: Vocabulary, imported: Tokenized) -> Samples:
    """The same texts and cuts, in an imported model's tokens."""
    rows, (shared, cuts, ends) = [], map(np.zeros_like, samples[1:4])
    for at in np.flatnonzero(samples.valid.any(1)):
        edges = [samples.shared[at], *samples.ends[at]]
        tokens = [words.tokens[id_] for id_ in samples.tokens[at, : edges[-1]].tolist()]
        row, cuts[at] = imported.encode_with_cuts(tokens[: edges[0]], samples.cuts[at])
        shared[at] = len(row)
        for number, (start, stop) in enumerate(itertools.pairwise(edges)):
            row += imported.encode("".join(tokens[start:stop]))
            ends[at, number] = len(row)
        rows.append((at, row))
    ids = np.zeros((len(ends), ends.max(initial=1)), np.int32)
    for at, row in rows:
        ids[at, : len(row)] = row
    return samples._replace(tokens=ids, shared=shared, cuts=cuts, ends=ends)

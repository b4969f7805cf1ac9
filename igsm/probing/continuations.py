"""How likely a model is to go on from several places of a text in each of several ways.

The continuations share their text under a mask, as a probe's samples do.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from igsm.evaluation.evaluated import EvaluatedModel
from igsm.probing import streams
from igsm.probing.features import positions_and_mask
from igsm.probing.samples import Samples
from models import Transformer

_TOKENS_A_ROW = 128  # of continuations, each token of which takes a logit for the whole vocabulary


class Continuation(NamedTuple):
    cut: int  # how many tokens of the text it follows
    tokens: Sequence[int]


def probabilities(
    evaluated: EvaluatedModel,
    texts: Sequence[Sequence[int]],
    continuations: Sequence[Sequence[Continuation]],
) -> list[np.ndarray]:
    """For each text, that of each of its continuations. All are in the model's own tokens."""
    numbers = itertools.count()
    rows = [
        _row(text, part, numbers)
        for text, own in zip(texts, continuations, strict=True)
        for part in _parts(own)
    ]
    logarithms = np.zeros(next(numbers))
    for batch in streams.batches(evaluated, _stacked(rows)) if rows else ():
        (of_tokens,) = streams.read(evaluated, _log_probabilities, batch, evaluated.model)
        np.add.at(logarithms, batch.labels[..., 1][batch.valid], of_tokens[batch.valid])
    return np.split(np.exp(logarithms), np.cumsum(list(map(len, continuations)))[:-1])


def _parts(continuations: Sequence[Continuation]) -> Iterator[list[Continuation]]:
    part: list[Continuation] = []
    for each in continuations:
        if part and sum(len(x.tokens) for x in (*part, each)) > _TOKENS_A_ROW:
            yield part
            part = []
        part.append(each)
    yield from filter(None, [part])


def _row(text: Sequence[int], part: Sequence[Continuation], numbers: Iterator[int]) -> Samples:
    """A sample is fed the last token before its cut and then its own, each to predict the next.

    `valid` and `labels` are by fed token: the one that it predicts, and its continuation's number.
    """
    cuts = [each.cut - 1 for each in part]
    fed = [[text[each.cut - 1], *each.tokens[:-1]] for each in part]
    numbered = zip(part, numbers, strict=False)
    labels = [(token, number) for each, number in numbered for token in each.tokens]
    tokens, ends = itertools.chain(text[: max(cuts)], *fed), np.cumsum(list(map(len, fed)))
    return Samples(list(tokens), max(cuts), cuts, max(cuts) + ends, [True] * len(labels), labels)


def _stacked(rows: Sequence[Samples]) -> Samples:
    tokens, shared, cuts, ends, valid, labels = zip(*rows, strict=True)
    most = max(_TOKENS_A_ROW, *map(len, valid))

    def padded(each: Sequence, length: int = most, mode: str = "constant") -> np.ndarray:
        widths = ([(0, length - len(x))] + [(0, 0)] * (np.ndim(x) - 1) for x in each)
        return np.stack([np.pad(x, width, mode) for x, width in zip(each, widths, strict=True)])  # type: ignore[call-overload]

    tokens_NT, ends_NS = padded(tokens, max(map(len, tokens))), padded(ends, mode="edge")
    return Samples(
        tokens_NT, np.array(shared), padded(cuts), ends_NS, padded(valid), padded(labels)
    )


@jax.jit
def _log_probabilities(samples: Samples, model: Transformer) -> Array:
    positions_BT, mask_BTT = positions_and_mask(samples)
    states_BTD = model.final_states(samples.tokens, None, mask_BTT, positions_BT)
    places_BS = samples.shared[:, None] + jnp.arange(samples.valid.shape[1])
    fed_BSD = jnp.take_along_axis(states_BTD, places_BS[..., None], axis=1, mode="clip")
    each_BSV = jax.nn.log_softmax(model.logits(fed_BSD))
    return jnp.take_along_axis(each_BSV, samples.labels[..., :1], axis=2)[None, ..., 0]

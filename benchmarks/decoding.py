"""Greedy decoding of 256 problems, against transformers' `generate`, batched and cached.

The models are untrained, and would never end a solution. So in a batch both sides write as many
tokens as its longest true solution has.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.timing import NO_PEERS, Row, has_peers, on_cpu, race, seconds
from igsm.data.text.vocabulary import vocabulary
from igsm.evaluation.decoding import Decoder, Texts, decode
from igsm.evaluation.evaluated import draw
from igsm.evaluation.sets import plain_set
from igsm.language.phrases import Phrase
from igsm.runs.config import load_config
from igsm.runs.mesh import make_mesh
from igsm.runs.weights import random_model
from models import Transformer

_PROBLEMS = 256
_NO_TOKEN = -1


class Batch(NamedTuple):
    prompts: list[np.ndarray]
    solutions: list[int]  # their lengths


def batches_of(config: ConfigDict, size: int) -> list[Batch]:
    """Like goes with like, as in the evaluator."""
    words = vocabulary(plain_set(config).world)
    (chunk,) = draw(config, plain_set(config), _PROBLEMS)
    ends = (chunk.tokens == words.id(Phrase.SOLUTION)).argmax(1) + 1
    order = np.lexsort((ends, np.asarray(chunk.problems.op)[:_PROBLEMS]))
    return [
        Batch(
            [np.r_[words.end, chunk.tokens[row, : ends[row]]] for row in rows],
            (chunk.lengths - ends)[rows].tolist(),
        )
        for rows in order.reshape(-1, size)
    ]


def ours(model: Transformer, batch: Batch, context: int) -> list[np.ndarray]:
    lengths, count = np.array([len(prompt) for prompt in batch.prompts]), max(batch.solutions)
    tokens = np.array([np.pad(prompt, (0, context - len(prompt))) for prompt in batch.prompts])
    seeds, mesh = np.zeros((len(tokens), 2), np.uint32), make_mesh(1, jax.devices()[:1])
    texts = decode(
        model, Texts(*jax.device_put((tokens, lengths))), seeds, Decoder(), _NO_TOKEN, mesh, count
    )
    return [row[at : at + count] for row, at in zip(np.asarray(texts.tokens), lengths, strict=True)]


def _compare(name: str, config: ConfigDict, rounds: int) -> Row:
    work, context = f"Greedy decoding of {_PROBLEMS} problems, {name}", config.eval.context
    model = random_model(config, make_mesh(1, jax.devices()[:1]))
    own = batches_of(config, config.eval.rows_per_device)
    written = ours(model, own[0], context)
    ways: dict[str, Callable] = {"ours": lambda: [ours(model, batch, context) for batch in own]}
    if not has_peers():
        return Row(work, seconds(ways["ours"]), "s", note=NO_PEERS)

    from benchmarks import peer

    rival = peer.neox(model, context, vocabulary(plain_set(config).world).end).eval()

    def theirs(batch: Batch) -> np.ndarray:
        return peer.generate(rival, batch.prompts, max(batch.solutions), config.model.dtype)

    same = np.mean([(a == b).all() for a, b in zip(written, theirs(own[0]), strict=True)])
    # Large batches spare it its overhead, and small ones its padding.
    for size in (32, 256) if rounds > 1 else (8, 32):
        batches = batches_of(config, size)
        ways[str(size)] = lambda batches=batches: [theirs(batch) for batch in batches]
    times = race(ways, rounds)
    mine, best = times.pop("ours"), min(times, key=times.__getitem__)
    note = f"its better batch size is {best}; {same:.0%} of the first batch's outputs are the same"
    return Row(work, mine, "s", "transformers", times[best], times[best] / mine, "3", note)


def measure() -> Iterator[Row]:
    yield _compare("the demo's model", load_config("tiny"), rounds=5)
    shape = {"model.layers": 4, "model.heads": 4} | ({"model.dtype": "float32"} if on_cpu() else {})
    yield _compare("4-4 on med", load_config("med", shape), rounds=1 if on_cpu() else 3)

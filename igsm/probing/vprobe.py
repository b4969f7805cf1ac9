"""A V-probe: a linear head on one layer, with a low-rank update of the embeddings."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from igsm.probing.features import EmbeddingUpdate, features
from igsm.probing.samples import Samples
from models import ModelConfig, Transformer

KEYS = ("steps", "batch_size", "learning_rate", "weight_decay", "rank")


class Weights(NamedTuple):
    update: EmbeddingUpdate
    head_DC: Array
    bias_C: Array


def settings(config: ConfigDict) -> dict[str, object]:
    """The `probe` keys that decide what is fitted. A `patience` of 0 is left out."""
    return {key: config.probe[key] for key in KEYS + ("patience",) * bool(config.probe.patience)}


def first_weights(model: ModelConfig, rank: int, classes: int, seed: int) -> Weights:
    """On the host. The update starts at zero, so fitting starts from the model as it is."""
    zeros = functools.partial(np.zeros, dtype=np.float32)
    up = np.random.default_rng(seed).normal(0, rank**-0.5, (rank, model.width))
    update = EmbeddingUpdate(zeros((model.vocab_size, rank)), up.astype(np.float32))  # type: ignore[arg-type]
    return Weights(update, zeros((model.width, classes)), zeros(classes))  # type: ignore[arg-type]


def logits(
    weights: Weights, model: Transformer, samples: Samples, depth: int, layer: Array | None = None
) -> Array:
    """At layer `depth`, or at an earlier `layer`, which may differ from device to device."""
    states = features(model, samples, depth, weights.update)[-1 if layer is None else layer - 1]
    return jnp.dot(states, weights.head_DC, precision="highest") + weights.bias_C


def loss(
    weights: Weights,
    model: Transformer,
    samples: Samples,
    depth: int,
    layer: Array | None = None,
    class_weights_C: Array | None = None,
) -> Array:
    """Summed: batches are of like length, and a mean would favour those with few samples."""
    each = optax.softmax_cross_entropy_with_integer_labels(
        logits(weights, model, samples, depth, layer), samples.labels[..., 0]
    )
    if class_weights_C is not None:
        each *= class_weights_C[samples.labels[..., 0]]
    return jnp.where(samples.valid, each, 0).sum()


@functools.partial(jax.jit, static_argnames="layer")
def predict(samples: Samples, weights: Weights, model: Transformer, layer: int) -> Array:
    """Logits [1, problems, samples, classes]."""
    return logits(weights, model, samples, layer)[None]

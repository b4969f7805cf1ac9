"""Trains the bilinear and one-layer models of the theorems. `vmap` each function over seeds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from optax import softmax_cross_entropy_with_integer_labels as nll

from igsm.studies.reversal.sentences import Sentences


def train_bilinear(
    key: Array, tokens: int, pairs: int, width: int, init_std: float, steps: int, rate: float
) -> Array:
    """[steps + 1, 2]: the training loss, and that of the one reversed pair that is left out."""
    embedding_key, weights_key = jax.random.split(key)
    embeddings = jax.random.normal(embedding_key, (tokens, width)) / width**0.5
    # The tokens are alike, so any pairs are random ones. The last sequence is not trained.
    sources = jnp.arange(2 * pairs)
    targets = sources ^ 1

    def losses(weights: Array) -> tuple[Array, Array]:
        each = nll(embeddings[sources] @ weights @ embeddings.T, targets)
        return each[:-1].mean(), each[-1]

    def descend(weights: Array, _: None) -> tuple[Array, Array]:
        both, gradient = jax.value_and_grad(losses, has_aux=True)(weights)
        return weights - rate * gradient, jnp.stack(both)

    first = init_std * jax.random.normal(weights_key, (width, width))
    return lax.scan(descend, first, length=steps + 1)[1]


class OneLayer(NamedTuple):
    """The paper's Y and Z, both [tokens, tokens]."""

    decoder: Array
    attention: Array

    def used_by(self, prompt: Array) -> "OneLayer":
        """All that a prompt reads. Its last token is the query, which ignores itself."""
        return OneLayer(self.decoder[prompt[:-1]], self.attention[prompt[-1], prompt[:-1]])


def _one_layer_logits(used: OneLayer, prompt: Array) -> Array:
    weights = jax.nn.softmax(used.attention)
    same_token = prompt[:-1, None] == prompt[:-1]
    return weights @ used.decoder / jnp.sqrt(weights @ same_token @ weights)


def one_layer_losses(model: OneLayer, sentences: Array) -> Array:
    logits = jax.vmap(lambda prompt: _one_layer_logits(model.used_by(prompt), prompt))
    return nll(logits(sentences[:, :-1]), sentences[:, -1])


def train_one_layer(
    key: Array, sentences: Sentences, tokens: int, epochs: int, rate: float
) -> tuple[OneLayer, Array]:
    """The model after SGD on one sentence at a time, and each epoch's loss on both splits."""

    def step(model: OneLayer, sentence: Array) -> tuple[OneLayer, None]:
        prompt, answer = sentence[:-1], sentence[-1]
        slope = jax.grad(lambda used: nll(_one_layer_logits(used, prompt), answer))
        gradient = slope(model.used_by(prompt))
        decoder = model.decoder.at[prompt[:-1]].add(-rate * gradient.decoder)
        attention = model.attention.at[prompt[-1], prompt[:-1]].add(-rate * gradient.attention)
        return OneLayer(decoder, attention), None

    def measure(model: OneLayer) -> Array:
        return jnp.stack([one_layer_losses(model, jnp.asarray(each)).mean() for each in sentences])

    def epoch(model: OneLayer, key: Array) -> tuple[OneLayer, Array]:
        model, _ = lax.scan(step, model, jax.random.permutation(key, sentences.train))
        return model, measure(model)

    first = OneLayer(jnp.zeros((tokens, tokens)), jnp.zeros((tokens, tokens)))
    model, history = lax.scan(epoch, first, jax.random.split(key, epochs))
    return model, jnp.concatenate([measure(first)[None], history])

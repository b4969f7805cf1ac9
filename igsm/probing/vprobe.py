"""V-probes: a linear head on one layer, trained with a low-rank update of the embeddings."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from ml_collections import ConfigDict
from tqdm import tqdm

from igsm.data.reach import CHUNK
from igsm.evaluation.subject import Subject
from igsm.probing import streams
from igsm.probing.features import EmbeddingUpdate, features
from igsm.probing.samples import Samples
from igsm.probing.scoring import Reader
from igsm.probing.store import Store
from igsm.probing.tasks import Probe
from igsm.runs.mesh import place, replicated
from igsm.runs.runtime import is_main_process
from models import ModelConfig, Transformer

KEYS = ("steps", "batch_size", "learning_rate", "weight_decay", "rank")


class Weights(NamedTuple):
    update: EmbeddingUpdate
    head_DC: Array
    bias_C: Array


class State(NamedTuple):
    weights: Weights
    moments: optax.ScaleByAdamState


def first_state(model: ModelConfig, rank: int, classes: int, seed: int) -> State:
    """The update starts at zero, so training starts from the model as it is."""
    up = np.random.default_rng(seed).normal(0, rank**-0.5, (rank, model.width))
    update = EmbeddingUpdate(jnp.zeros((model.vocab_size, rank)), jnp.asarray(up, jnp.float32))
    weights = Weights(update, jnp.zeros((model.width, classes)), jnp.zeros(classes))
    return jax.device_get(State(weights, optax.scale_by_adam().init(weights)))


def logits(weights: Weights, model: Transformer, samples: Samples, layer: int) -> Array:
    return features(model, samples, layer, weights.update)[-1] @ weights.head_DC + weights.bias_C


def loss(weights: Weights, model: Transformer, samples: Samples, layer: int) -> Array:
    """Summed: batches are of like length, and a mean would favour those with few samples."""
    each = optax.softmax_cross_entropy_with_integer_labels(
        logits(weights, model, samples, layer), samples.labels[..., 0]
    )
    return jnp.where(samples.valid, each, 0).sum()


@functools.partial(jax.jit, static_argnames=("layer", "mesh"), donate_argnums=0)
def train_step(
    state: State,
    model: Transformer,
    samples: Samples,
    rate: float,
    decay: float,
    layer: int,
    mesh: Mesh,
) -> State:
    """AdamW. The rate is an argument, so that probes of any length share the program."""
    gradient = jax.grad(loss)(state.weights, model, samples, layer)
    direction, moments = optax.scale_by_adam().update(gradient, state.moments)
    weights = jax.tree.map(lambda w, d: w - rate * (d + decay * w), state.weights, direction)
    return jax.lax.with_sharding_constraint(State(weights, moments), replicated(mesh))


@functools.partial(jax.jit, static_argnames=("layer", "mesh"))
def _predict(
    weights: Weights, model: Transformer, samples: Samples, layer: int, mesh: Mesh
) -> Array:
    guesses = logits(weights, model, samples, layer).argmax(-1)
    return jax.lax.with_sharding_constraint(guesses, replicated(mesh))


def _batches_from(config: ConfigDict, probe: Probe, mesh: Mesh, done: int) -> Iterator[Samples]:
    """A step's batch depends on its number alone, so resuming changes nothing."""
    per_chunk = CHUNK // streams.problems_per_batch(config)
    problems = per_chunk * streams.problems_per_batch(config)
    first, skipped = divmod(done, per_chunk)
    for chunk in itertools.count(first):
        samples = streams.fitting_samples(config, [probe], chunk * problems, problems)
        by_length = list(streams.batches(config, samples, mesh))
        order = np.random.default_rng([config.eval.seed, chunk]).permutation(per_chunk)
        yield from (by_length[index] for index in order[skipped:])
        skipped = 0


def fit(subject: Subject, model: Transformer, probe: Probe, layer: int, store: Store) -> Weights:
    config, mesh, settings = subject.config, subject.mesh, subject.config.probe
    fresh = first_state(model.config, settings.rank, probe.classes, config.eval.seed)
    done, state = store.load(fresh)
    state = place(state, replicated(mesh))
    hidden = None if is_main_process() and done < settings.steps else True
    steps = tqdm(
        range(done, settings.steps), f"{probe.name}, layer {layer}", leave=False, disable=hidden
    )
    for step, batch in zip(steps, _batches_from(config, probe, mesh, done), strict=False):
        rate = settings.learning_rate * (1 - step / settings.steps)
        batch = streams.on_mesh(batch, mesh)
        state = train_step(state, model, batch, rate, settings.weight_decay, layer, mesh)
        if (step + 1) % settings.checkpoint_every == 0 or step + 1 == settings.steps:
            store.save(step + 1, state)
    return state.weights


def reader(
    subject: Subject,
    model: Transformer,
    probes: Sequence[Probe],
    layers: Sequence[int],
    settings: Mapping[str, Any],
) -> Reader:
    """Each layer has its own head and embedding update."""
    (probe,) = probes
    trained = {
        layer: fit(subject, model, probe, layer, Store(subject, {**settings, "layer": layer}))
        for layer in layers
    }

    def read(batch: Samples) -> np.ndarray:
        guesses = [_predict(trained[layer], model, batch, layer, subject.mesh) for layer in layers]
        return np.stack(jax.device_get(guesses))[..., None]

    return read

"""Plain linear probes: heads for every layer and task, fitted on states computed once.

Samples come a block at a time, and each block is passed over several times and then dropped, so
memory does not grow with their number. Whitening, which is linear, makes few passes enough.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from ml_collections import ConfigDict

from igsm.data.feasibility import CHUNK
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.probing import adam, streams
from igsm.probing.definitions import Probe
from igsm.probing.features import features
from igsm.probing.logistic import whitening
from igsm.probing.samples import ROW_UNIT, Samples
from igsm.probing.scoring import Reader
from igsm.runs.snapshots import Snapshot
from models import Transformer

_STEPS_PER_BLOCK, _BATCH, _RATE = 400, 256, 0.02
_einsum = functools.partial(jnp.einsum, precision="highest")


def settings(config: ConfigDict) -> dict[str, object]:
    """The `probe` keys that decide what is fitted."""
    return {"linear_samples": config.probe.linear_samples}


class StateBlock(NamedTuple):
    states_LND: Array
    labels_NP: Array
    valid_N: Array


class LinearHeads(NamedTuple):
    weights_LDPC: Array
    bias_LPC: Array


class LinearFit(NamedTuple):
    mean_LD: Array
    whitening_LDD: Array
    heads: LinearHeads
    moments: optax.ScaleByAdamState

    def whiten(self, states_LND: Array) -> Array:
        return _einsum("lnd,lde->lne", states_LND - self.mean_LD[:, None], self.whitening_LDD)


def first_state(layers: int, width: int, probes: int, classes: int) -> LinearFit:
    heads = LinearHeads(
        jnp.zeros((layers, width, probes, classes)), jnp.zeros((layers, probes, classes))
    )
    moments = adam.start(heads)
    return LinearFit(jnp.zeros((layers, width)), jnp.zeros((layers, width, width)), heads, moments)


def with_whitening(state: LinearFit, block: StateBlock) -> LinearFit:
    each_layer = (whitening(states[block.valid_N]) for states in np.asarray(block.states_LND))
    means, matrices = (jnp.array(np.stack(x)) for x in zip(*each_layer, strict=True))
    return state._replace(mean_LD=means, whitening_LDD=matrices)


def _logits(heads: LinearHeads, white_LND: Array) -> Array:
    return _einsum("lnd,ldpc->lnpc", white_LND, heads.weights_LDPC) + heads.bias_LPC[:, None]


@jax.jit
def fit_block(
    state: LinearFit, block: StateBlock, class_weights_PC: Array, number: int, blocks: int
) -> LinearFit:
    """Adam on block `number` of `blocks`, at a rate that falls linearly to 0 over all of them."""
    white_LND = state.whiten(block.states_LND)
    rows = jnp.flatnonzero(block.valid_N, size=len(block.valid_N))
    shape = (_STEPS_PER_BLOCK, _BATCH)
    rows = rows[jax.random.randint(jax.random.key(number), shape, 0, block.valid_N.sum())]
    rates = _RATE * (1 - (number + jnp.arange(_STEPS_PER_BLOCK) / _STEPS_PER_BLOCK) / blocks)

    def loss(heads: LinearHeads, rows: Array) -> Array:
        logits = _logits(heads, white_LND[:, rows])
        targets_NPC = jax.nn.one_hot(block.labels_NP[rows], logits.shape[-1]) * class_weights_PC
        return optax.softmax_cross_entropy(logits, targets_NPC).sum()

    def step(state: LinearFit, batch: tuple[Array, Array]) -> tuple[LinearFit, None]:
        rows, rate = batch
        gradient = jax.grad(loss)(state.heads, rows)
        heads, moments = adam.step(state.heads, state.moments, gradient, rate)
        return state._replace(heads=heads, moments=moments), None

    return lax.scan(step, state, (rows, rates))[0]


@jax.jit
def predict(state: LinearFit, states_LND: Array) -> Array:
    return _logits(state.heads, state.whiten(states_LND))


@jax.jit
def _features(samples: Samples, model: Transformer) -> Array:
    return features(model, samples, model.config.depth)


def _states(evaluated: EvaluatedModel, model: Transformer, batch: Samples) -> np.ndarray:
    states_LBSD = streams.read(evaluated, _features, batch, model)
    return states_LBSD.reshape(len(states_LBSD), -1, states_LBSD.shape[-1])


def states_at_ends(
    evaluated: EvaluatedModel, model: Transformer, samples: Samples, unit: int = ROW_UNIT
) -> tuple[np.ndarray, np.ndarray]:
    """The valid samples' states [layers, samples, width] and their labels, in another order."""
    states = [np.zeros((model.config.depth, 0, model.config.width), np.float32)]
    labels = [np.zeros((0, samples.labels.shape[-1]), np.int32)]
    for batch in streams.batches(evaluated, samples, unit):
        states.append(_states(evaluated, model, batch)[:, batch.valid.ravel()])
        labels.append(batch.labels[batch.valid])
    return np.concatenate(states, axis=1), np.concatenate(labels)


def _block(
    evaluated: EvaluatedModel, model: Transformer, samples: Samples, size: int
) -> StateBlock:
    """The valid samples' states first, then zeros up to `size`, so that all blocks are alike."""
    states, labels = states_at_ends(evaluated, model, samples)
    rest, valid = (0, size - len(labels)), np.arange(size) < len(labels)
    states, labels = np.pad(states, ((0, 0), rest, (0, 0))), np.pad(labels, (rest, (0, 0)))
    return StateBlock(states, labels, valid)  # type: ignore[arg-type]


def fit(
    evaluated: EvaluatedModel, model: Transformer, probes: Sequence[Probe], store: Snapshot
) -> LinearFit:
    config, shape = evaluated.config, model.config
    wanted = math.ceil(config.probe.linear_samples / config.probe.samples_per_problem)
    blocks = math.ceil(wanted / CHUNK)
    problems = math.ceil(wanted / blocks)
    classes = max(probe.classes for probe in probes)
    done, state = store.load(first_state(shape.depth, shape.width, len(probes), classes))
    class_weights = streams.class_weights(config, probes)
    for number in range(done, blocks):
        samples = streams.fitting_samples(config, probes, number * problems, problems)
        block = _block(evaluated, model, samples, problems * config.probe.samples_per_problem)
        state = state if number else with_whitening(state, block)
        state = fit_block(state, block, class_weights, number, blocks)
        store.save(number + 1, state)
    return jax.device_put(state)


def reader(
    evaluated: EvaluatedModel,
    model: Transformer,
    probes: Sequence[Probe],
    layers: Sequence[int],
    store: Snapshot,
) -> Reader:
    state = fit(evaluated, model, probes, store)

    def read(batch: Samples) -> np.ndarray:
        logits = np.asarray(predict(state, _states(evaluated, model, batch)))
        return logits.reshape(len(logits), *batch.labels.shape, -1)[np.subtract(layers, 1)]

    return read

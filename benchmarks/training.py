"""The training step: against its generator, a large matrix product, and PyTorch."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from benchmarks.timing import NO_PEERS, Row, has_peers, on_cpu, race
from igsm.data.text.vocabulary import vocabulary
from igsm.runs.config import load_config
from igsm.runs.mesh import batch_sharding, make_mesh, place, replicated
from igsm.runs.settings import model_config, problem_set
from igsm.runs.weights import random_model
from igsm.training.batches import Batches
from igsm.training.examples import examples_of, target_roles, valid_steps
from igsm.training.state import first_state
from igsm.training.step import carries_loss, trace_step

_GPT2_VOCABULARY = 50_257


def useful_flops(config: ConfigDict) -> float:
    """Of a step: without the masked half of attention, which the usual count includes."""
    model, context = model_config(config), config.data.context
    return model.flops_per_token(context // 2) * context * config.train.batch_size


class _Ours:
    def __init__(self, config: ConfigDict) -> None:
        mesh = make_mesh(1, jax.devices()[:1])
        self.state = first_state(config, mesh, random_model(config, mesh))
        self._batches, self._calls = Batches(config, mesh), 0
        self.steps_per_call, self.rows = self._batches.steps_per_call, self._batches[0]
        self._advance = trace_step(config, mesh).lower().compile()
        self._seed = place(np.zeros((), np.uint32), replicated(mesh))
        self._requests = place(np.zeros(1, np.int32), batch_sharding(mesh))

    def step(self) -> jax.Array:
        self.state, metrics = self._advance(self.state, self.rows, self._seed, self._requests)
        return metrics["loss"]

    def generate(self) -> list:
        """The batches of one call, one by one, as the loop takes them."""
        self._calls += 1
        first = self._calls * self.steps_per_call
        return [self._batches[first + step] for step in range(self.steps_per_call)]


def _peer_step(config: ConfigDict, ours: _Ours, vocab_size: int = 0) -> Callable[[], Any]:
    from benchmarks import peer

    end, rows = vocabulary(problem_set(config).world).end, ours.rows
    counted = carries_loss(config.data, target_roles(rows, end))
    valid = None if rows.leeway is None else valid_steps(rows.leeway)
    batch = jax.device_get((examples_of(config.data, rows, end), (valid, counted / counted.sum())))
    model = peer.neox(ours.state.model, config.data.context, end, vocab_size)
    return peer.training_step(model, config, *batch)


def _product(dtype: str) -> tuple[Callable[[], jax.Array], float]:
    size = 4096 if on_cpu() else 16_384
    matrix, multiply = (
        jax.random.normal(jax.random.key(0), (size, size), dtype),
        jax.jit(jnp.matmul),
    )
    multiply(matrix, matrix).block_until_ready()
    return lambda: multiply(matrix, matrix), 2.0 * size**3


def _compare(name: str, config: ConfigDict, steps: int, rounds: int) -> Iterator[Row]:
    is_small, ours, note = name != "12-12", _Ours(config), NO_PEERS
    work = f"Training step, {name}, {config.train.batch_size} rows of {config.data.context}"
    each: dict[str, Callable[[], Any]] = {"ours": ours.step}
    rivals = {"PyTorch": (0, "1.3" if is_small else "1")}
    if not is_small:
        rivals["PyTorch, GPT-2's vocabulary"] = (_GPT2_VOCABULARY, "1.5")
    if has_peers():
        each |= {rival: _peer_step(config, ours, size) for rival, (size, _) in rivals.items()}
    # The second loss is after an update, so it checks the gradient and the optimizer too.
    losses = {way: [float(step()) for _ in range(2)] for way, step in each.items()}
    if has_peers():
        tolerance = 1e-4 if on_cpu() else 2e-2
        np.testing.assert_allclose(losses["ours"], losses["PyTorch"], rtol=tolerance)
        note = "losses {:.5f} and {:.5f}; PyTorch's {:.5f} and {:.5f}"
        note = note.format(*losses["ours"], *losses["PyTorch"])

    def repeated(step: Callable[[], Any]) -> Callable[[], float]:
        return lambda: float([step() for _ in range(steps)][-1])

    product, product_flops = _product(config.model.dtype)
    ways = {way: repeated(step) for way, step in each.items()} | {"generator": ours.generate}
    times = race(ways if is_small else ways | {"product": product}, rounds)
    step, generator = (1e3 * times["ours"] / steps, 1e3 * times["generator"] / ours.steps_per_call)
    most = "0.1" if is_small else "0.01" if on_cpu() else "0.03"
    share = (step, generator / step, f"under {most}")
    yield Row(f"Generator's share of a step, {name}", generator, "ms", "the step", *share)
    if not is_small:
        rate, peak = useful_flops(config) / step / 1e6, product_flops / times["product"] / 1e9
        yield Row(work, rate, "GFLOP/s", "a large matrix product", peak, rate / peak, "0.75")
    for rival, (size, target) in rivals.items():
        theirs = 1e3 * times[rival] / steps if has_peers() else None
        shown = "" if size and has_peers() else note
        yield Row(work, step, "ms", rival, theirs, theirs and theirs / step, target, shown)


def measure_small() -> Iterator[Row]:
    yield from _compare("tiny", load_config("tiny"), steps=10, rounds=9)
    as_neox = {"model.embedding": "table", "model.biases": "all", "model.tied": True}
    yield from _compare("planning", load_config("planning", as_neox), steps=5, rounds=9)


def measure() -> Iterator[Row]:
    yield from measure_small()
    if on_cpu():
        sizes = {"train.batch_size": 2, "model.dtype": "float32", "model.unroll": True}
        yield from _compare("12-12", load_config("med", sizes), steps=1, rounds=3)
    else:
        yield from _compare("12-12", load_config("med", {"train.batch_size": 32}), 10, rounds=5)

"""V-probe training on med `nece`: samples that share their text, against one sequence each."""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from igsm.probing import streams, vprobe
from igsm.probing.samples import Samples, padded_width
from igsm.probing.tasks import paper_probes
from igsm.runs import runtime
from igsm.runs.config import load_config
from igsm.runs.mesh import make_mesh
from igsm.runs.weights import random_model
from models import Transformer

Plain = tuple[Any, Any, Any]  # tokens, each one's last place, labels


def one_sequence_each(batch: Samples) -> Plain:
    texts = []
    for row, number in np.argwhere(batch.valid):
        start = batch.ends[row, number - 1] if number else batch.shared[row]
        tokens = batch.tokens[row]
        texts.append(
            np.r_[tokens[: batch.cuts[row, number]], tokens[start : batch.ends[row, number]]]
        )
    lengths = np.array([len(text) for text in texts])
    width = padded_width(lengths.max())
    padded = np.array([np.pad(text, (0, width - len(text))) for text in texts])
    return padded, lengths - 1, np.asarray(batch.labels)[batch.valid][:, 0]


def plain_loss(weights: vprobe.Weights, model: Transformer, batch: Plain, layer: int) -> jax.Array:
    tokens, last, labels = batch
    update = weights.update.down_VR[tokens] @ weights.update.up_RD
    states = model.states(model.embed(tokens) + update)[layer, jnp.arange(len(last)), last]
    logits = jax.nn.standardize(states) @ weights.head_DC + weights.bias_C
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=40, help="samples")
    parser.add_argument("--batches", type=int, default=8)
    args = parser.parse_args()
    shape = {"model.layers": args.layers, "model.heads": args.heads, "model.dtype": "float32"}
    config = load_config("med", shape | {"probe.batch_size": args.batch_size})
    mesh = make_mesh(1, jax.devices()[:1])
    model = random_model(config, mesh)
    weights = vprobe.first_state(model.config, config.probe.rank, classes=2, seed=0).weights
    weights = weights._replace(
        head_DC=0.05 * jax.random.normal(jax.random.key(0), weights.head_DC.shape)
    )

    # Evenly spaced among a chunk's batches, which are sorted by length.
    samples = streams.fitting_samples(config, [paper_probes(23)["nece"]], 0, 1024)
    by_length = list(streams.batches(config, samples, mesh))
    spacing = len(by_length) // args.batches
    shared = by_length[spacing // 2 :: spacing]
    ways: dict[str, tuple[Callable, Sequence[Any]]] = {
        "shared text": (vprobe.loss, shared),
        "one sequence each": (plain_loss, [one_sequence_each(batch) for batch in shared]),
    }
    count, losses = sum(int(batch.valid.sum()) for batch in shared), {}
    best = dict.fromkeys(ways, np.inf)
    steps = {
        name: jax.jit(jax.value_and_grad(loss), static_argnums=3)
        for name, (loss, _) in ways.items()
    }
    for _ in range(3):  # the first round compiles
        for name, (_, batches) in ways.items():
            start = time.perf_counter()
            results = jax.block_until_ready(
                [steps[name](weights, model, b, args.layers) for b in batches]
            )
            best[name] = min(best[name], time.perf_counter() - start)
            losses[name] = sum(float(loss) for loss, _ in results) / count
    for name, seconds in best.items():
        print(f"{name}: {count / seconds:,.1f} samples a second, at a loss of {losses[name]:.6f}")
    print(f"ratio: {best['one sequence each'] / best['shared text']:.1f}")


if __name__ == "__main__":
    with runtime.started(runtime.Cluster()):
        main()

"""Streams of samples, for fitting probes and for testing them."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.data.labels import Facts, facts_of
from igsm.data.records import Chunk
from igsm.data.settings import Style
from igsm.evaluation.settings import plain_set
from igsm.evaluation.subject import draw
from igsm.probing.queries import Among, Labelled, Pool, draw_queries
from igsm.probing.samples import Samples, assemble, in_batches
from igsm.probing.tasks import Probe
from igsm.runs.mesh import batch_sharding, place

FITTING, TESTING = "probe fitting", "probe testing"


def chunk_facts(config: ConfigDict, chunk: Chunk) -> Facts:
    return facts_of(chunk.problems, config.data.modulus)


def label_chunk(
    config: ConfigDict, probes: Sequence[Probe], chunk: Chunk, facts: Facts, pool: Pool
) -> Labelled:
    count = config.probe.samples_per_problem
    return draw_queries(probes, facts, pool, chunk.indices, config.eval.seed, count)


def labelled_among(
    config: ConfigDict, probes: Sequence[Probe], chunk: Chunk, among: Among
) -> Labelled:
    facts = chunk_facts(config, chunk)
    return label_chunk(config, probes, chunk, facts, Pool.of(probes[0], facts, among))


def samples_of(config: ConfigDict, probe: Probe, chunk: Chunk, drawn: Labelled) -> Samples:
    """On the host, where they are sorted by length."""
    style = Style.of(plain_set(config))
    tokens = np.pad(chunk.tokens, ((0, len(drawn.valid) - len(chunk.tokens)), (0, 0)))
    layout = (style, probe.place, probe.pair, config.probe.markers)
    return jax.device_get(assemble(*layout, chunk.problems.names, tokens, drawn))


def problems_per_batch(config: ConfigDict) -> int:
    return math.ceil(config.probe.batch_size / config.probe.samples_per_problem)


def batches(config: ConfigDict, samples: Samples, mesh: Mesh) -> Iterator[Samples]:
    return in_batches(samples, problems_per_batch(config), mesh.size)


def on_mesh(batch: Samples, mesh: Mesh) -> Samples:
    return place(batch, batch_sharding(mesh))


def fitting_samples(config: ConfigDict, probes: Sequence[Probe], start: int, count: int) -> Samples:
    """Of `count` problems, at most a chunk, from the training buckets."""
    (chunk,) = draw(config, plain_set(config), count, FITTING, start)
    return samples_of(config, probes[0], chunk, labelled_among(config, probes, chunk, Among()))


def test_labels(
    config: ConfigDict, probes: Sequence[Probe], problems: ProblemSet, among: Among, count: int
) -> Iterator[tuple[Chunk, Labelled]]:
    """Whole problems' samples, until there are `count` or the search for them ends."""
    limit = count if among == Among() else config.probe.search_problems
    for chunk in draw(config, problems, limit, TESTING):
        drawn = labelled_among(config, probes, chunk, among)
        each = np.asarray(drawn.valid).sum(1)
        yield chunk, drawn._replace(valid=drawn.valid & (each.cumsum() - each < count)[:, None])
        count -= each.sum()
        if count <= 0:
            return


def identity(config: ConfigDict, probes: Sequence[Probe]) -> dict[str, object]:
    """Tells probes apart by what they do, so that an edited label function is trained anew."""
    (chunk,) = draw(config, plain_set(config), 256, FITTING)
    labels = np.asarray(labelled_among(config, probes, chunk, Among()).labels)[:256].astype("<i4")
    return {
        "probes": [[probe.name, probe.place, probe.pair, probe.classes] for probe in probes],
        "labels": hashlib.sha256(labels.tobytes()).hexdigest(),
        "samples_per_problem": config.probe.samples_per_problem,
        "markers": config.probe.markers,
        "seed": config.eval.seed,
    }

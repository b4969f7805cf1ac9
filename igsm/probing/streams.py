"""Streams of samples, for fitting probes and for testing them."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.data.feasibility import CHUNK
from igsm.data.graphs.labels import Facts, facts_of
from igsm.data.records import Chunk
from igsm.data.settings import Style
from igsm.data.text.sentences import longest_problem
from igsm.data.text.vocabulary import vocabulary
from igsm.evaluation.evaluated import EvaluatedModel, draw, shared_capacity
from igsm.evaluation.model_words import Tokenized, model_words
from igsm.evaluation.sets import plain_set
from igsm.probing.definitions import Probe
from igsm.probing.queries import Among, Labelled, Pool, draw_queries
from igsm.probing.samples import (
    ROW_UNIT,
    Samples,
    added_tokens,
    assemble,
    in_batches,
    padded_width,
    retokenized,
)
from igsm.runs.config.settings import require_positions
from igsm.runs.mesh import batch_sharding, place, to_host
from igsm.runs.mesh.memory import program_bytes
from igsm.runs.mesh.memory.probing import problems_per_batch, rows_as_compiled, rows_to_read

FITTING, HELD_OUT, TESTING = "probe fitting", "probe stopping", "probe testing"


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
    return for_model(config, jax.device_get(assemble(*layout, chunk.problems.names, tokens, drawn)))


def for_model(config: ConfigDict, samples: Samples) -> Samples:
    if not isinstance(words := model_words(config), Tokenized):
        return samples
    samples = retokenized(samples, vocabulary(plain_set(config).world), words)
    added = np.diff(samples.ends, prepend=samples.shared[:, None])
    require_positions(config, int((samples.cuts + added).max(initial=0)), "a probe's sample")
    return samples


def batches(evaluated: EvaluatedModel, samples: Samples, unit: int = ROW_UNIT) -> Iterator[Samples]:
    """For passes with no gradient, with the rows spread over the devices."""
    config, devices = evaluated.config, evaluated.mesh.size
    widest = padded_width(samples.ends[:, -1].max(initial=1))
    rows = rows_to_read(config, evaluated.hardware, widest)
    return in_batches(samples, rows * devices, devices, unit)


def read(evaluated: EvaluatedModel, program: Any, batch: Samples, *more: Any) -> np.ndarray:
    """The jitted `program(batch, *more)`, whose result has the problems on axis 1.

    It takes the batch in parts if the whole does not fit as compiled. All processes must call it.
    """
    mesh, count = evaluated.mesh, len(batch.tokens)

    def part(start: int, rows: int) -> Samples:
        wrapped = batch.select(np.arange(start, start + rows * mesh.size) % count)
        return place(wrapped, batch_sharding(mesh))

    def size(rows: int) -> float:
        return program_bytes(program, part(0, rows), *more)

    rows = rows_as_compiled(evaluated.config, evaluated.hardware, count // mesh.size, size)
    parts = (part(start, rows) for start in range(0, count, rows * mesh.size))
    return np.concatenate([to_host(program(each, *more)) for each in parts], axis=1)[:, :count]


def fitting_samples(config: ConfigDict, probes: Sequence[Probe], start: int, count: int) -> Samples:
    """Of `count` problems, at most a chunk, from the training buckets."""
    (chunk,) = draw(config, plain_set(config), count, FITTING, start)
    return _all_samples(config, probes, chunk)


def _all_samples(config: ConfigDict, probes: Sequence[Probe], chunk: Chunk) -> Samples:
    return samples_of(config, probes[0], chunk, labelled_among(config, probes, chunk, Among()))


class ProbeBatches(NamedTuple):
    """The batches that one chunk gives a V-probe, one for each step, in random order."""

    batches: Samples  # [steps, problems, ...]
    widths: np.ndarray  # [steps]: how many tokens of its rows each batch needs, rounded up


def steps_per_chunk(config: ConfigDict) -> int:
    return CHUNK // problems_per_batch(config)


def probe_batches(
    config: ConfigDict, probes: Sequence[Probe], number: int, stream: str = FITTING
) -> dict[Probe, ProbeBatches]:
    """Each probe's own samples of the same problems, from the training buckets."""
    steps, size, made = steps_per_chunk(config), problems_per_batch(config), {}
    (chunk,) = draw(config, plain_set(config), steps * size, stream, number * steps * size)
    order = np.random.default_rng([config.eval.seed, number]).permutation(steps)
    for probe in probes:
        samples = _all_samples(config, [probe], chunk)
        lengths = samples.ends[: steps * size, -1]
        rows = np.argsort(lengths, kind="stable").reshape(steps, size)[order]
        widths = np.array([padded_width(length) for length in lengths[rows].max(1)])
        made[probe] = ProbeBatches(samples.select(rows), widths)
    return made


def widest_row(config: ConfigDict, problems: ProblemSet) -> int:
    """A padded number of tokens that holds any problem of the set with its samples."""
    text = 1 + longest_problem(problems, shared_capacity(config, problems))
    return padded_width(text + added_tokens(problems.world, config.probe.samples_per_problem, True))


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


def _first_fitting_labels(config: ConfigDict, probes: Sequence[Probe]) -> Labelled:
    (chunk,) = draw(config, plain_set(config), 256, FITTING)
    return labelled_among(config, probes, chunk, Among())


def class_rarity(config: ConfigDict, probe: Probe) -> np.ndarray:
    """The weights that would make its classes equally common among the fitting samples."""
    drawn = jax.device_get(_first_fitting_labels(config, [probe]))
    counts = 1 + np.bincount(drawn.labels[drawn.valid][:, 0], minlength=probe.classes)
    return counts.mean() / counts


def class_weights(config: ConfigDict, probes: Sequence[Probe]) -> np.ndarray:
    """[probes, classes]: of each sample's loss. They are 1 unless the probe is `balanced`."""
    weights = np.ones((len(probes), max(probe.classes for probe in probes)), np.float32)
    for row, probe in zip(weights, probes, strict=True):
        if probe.balanced:
            row[: probe.classes] = class_rarity(config, probe)
    return weights


def identity(config: ConfigDict, probes: Sequence[Probe]) -> dict[str, object]:
    """Tells probes apart by what they do, so that an edited label function is trained anew."""
    labels = np.asarray(_first_fitting_labels(config, probes).labels)[:256].astype("<i4")
    balanced = [probe.name for probe in probes if probe.balanced]
    return ({"balanced": balanced} if balanced else {}) | {
        "probes": [[probe.name, probe.place, probe.pair, probe.classes] for probe in probes],
        "labels": hashlib.sha256(labels.tobytes()).hexdigest(),
        "samples_per_problem": config.probe.samples_per_problem,
        "markers": config.probe.markers,
        "seed": config.eval.seed,
    }

"""Fits and tests probes of one method, on the trained model and on its untrained control."""

import functools
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.data.feasibility import CHUNK
from igsm.data.records import Chunk
from igsm.errors import UserError
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.probing import linear, streams, vprobe, vprobe_fitting
from igsm.probing.definitions import Probe, paper_probes
from igsm.probing.queries import Among, Labelled
from igsm.probing.samples import Samples
from igsm.probing.scoring import Guesses, Reader, Tally
from igsm.runs.config.settings import depth_of
from igsm.runs.mesh.memory.probing import problems_per_batch
from igsm.runs.results import Line
from igsm.runs.snapshots import Snapshot
from models import Transformer

METHODS = {"v-probe": vprobe.settings, "linear": linear.settings}
_MODELS = ("trained", "untrained")


def check_probe_keys(config: ConfigDict) -> None:
    """Raises UserError for a wrong key that all probes share, without touching a device."""
    if problems_per_batch(config) > CHUNK:
        raise UserError(f"probe.batch_size must be at most {CHUNK} times samples_per_problem")
    check_splits(config)
    probes_named_in(config, "probe.balance")


def probes_named_in(config: ConfigDict, key: str) -> list[Probe]:
    known = probes_of(config)
    for name in config[key]:
        if name not in known:
            raise UserError(f"no probe {name!r} in {key}; choose from {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(config[key])]


def probes_of(config: ConfigDict) -> dict[str, Probe]:
    """The paper's, with those of `probe.balance` balanced."""
    return paper_probes(config.data.modulus, config.probe.balance)


def check_splits(config: ConfigDict) -> None:
    if not config.probe.splits:
        raise UserError("probe.splits must name at least one")


class Scores:
    """A tally for each layer and probe."""

    def __init__(self, group: "ProbeGroup") -> None:
        self._group = group
        self._tallies = {
            (row, column): Tally(probe.classes)
            for column, probe in enumerate(group.probes)
            for row in range(len(group.layers))
        }

    def add(self, chunk: Chunk, drawn: Labelled) -> None:
        group, (_, valid, labels, by_rule) = self._group, jax.device_get(drawn)
        samples = streams.samples_of(group.evaluated.config, group.probes[0], chunk, drawn)
        for batch in streams.batches(group.evaluated, samples):
            each_model = [read(batch) for read in group.readers]
            for (row, column), tally in self._tallies.items():
                classes = group.rarities[column], group.probes[column].balanced
                guesses = (Guesses.of(logits[row, :, :, column], *classes) for logits in each_model)
                tally.add(batch.labels[..., column], batch.valid, *guesses)
        for (_, column), tally in self._tallies.items():
            if group.probes[column].rule:
                tally.add_rule(labels[..., column], valid, by_rule[..., column])

    def lines(self, **shown: object) -> list[Line]:
        group, lines = self._group, []
        for (row, column), tally in self._tallies.items():
            probe = group.probes[column]
            which = {"metric": probe.name, "method": group.method, "layer": group.layers[row]}
            lines.append(which | shown | tally.line(probe.negative) | group.steps_taken(row))
        return lines


class ProbeGroup:
    """Probes that share their samples. They are trained, or loaded, only when first needed."""

    def __init__(
        self, evaluated: EvaluatedModel, method: str, probes: Sequence[Probe], layers: Iterable[int]
    ) -> None:
        self.evaluated, self.method = evaluated, method
        self.probes, self.layers = probes, list(layers)
        self.name = " ".join([method, *(probe.name for probe in probes)])
        self.companions = [self]  # their V-probes are fitted together, to keep all devices busy
        self._training = METHODS[method](evaluated.config)
        self._training |= {"method": method, **streams.identity(evaluated.config, probes)}
        self.settings = self._training | {"search": evaluated.config.probe.search_problems}

    @functools.cached_property
    def rarities(self) -> list[np.ndarray]:
        return [streams.class_rarity(self.evaluated.config, probe) for probe in self.probes]

    @functools.cached_property
    def readers(self) -> list[Reader]:
        """On the trained model, and on the untrained one."""
        evaluated, readers = self.evaluated, []
        for kind, model in zip(_MODELS, (evaluated.model, evaluated.untrained), strict=True):
            if self.method == "linear":
                store = self._store(model=kind)
                readers.append(linear.reader(evaluated, model, self.probes, self.layers, store))
            else:
                readers.append(functools.partial(self._read_v_probes, model, self._fitted[kind]))
        return readers

    def steps_taken(self, row: int) -> Line:
        """For the line of `layers[row]`, where its V-probes could stop early."""
        if "patience" not in self._training:
            return {}
        trained, untrained = (self._fitted[kind][row].done for kind in _MODELS)
        return {"steps": trained, "untrained_steps": untrained}

    def _store(self, **which: object) -> Snapshot:
        return self.evaluated.probe_file(self._training | which)

    def _v_probe_store(self, kind: str, layer: int) -> Snapshot:
        """A fit that may stop early waits for the later layers, so they are part of its name."""
        later = [x for x in self.layers if x > layer and "patience" in self._training]
        return self._store(model=kind, layer=layer, later_layers=later)

    def _jobs(self) -> list[vprobe_fitting.Job]:
        """Each layer of each model has its own head and embedding update."""
        (probe,) = self.probes
        (weights,) = streams.class_weights(self.evaluated.config, [probe])
        return [
            vprobe_fitting.Job(
                probe, layer, kind == "trained", self._v_probe_store(kind, layer), weights
            )
            for kind in _MODELS
            for layer in self.layers
        ]

    @functools.cached_property
    def _fitted(self) -> dict[str, list[vprobe_fitting.Fitting]]:
        others = [job for group in self.companions if group is not self for job in group._jobs()]
        fittings = vprobe_fitting.fit(self.evaluated, self._jobs() + others)
        count = len(self.layers)
        return {"trained": fittings[:count], "untrained": fittings[count : 2 * count]}

    def _read_v_probes(
        self, model: Transformer, fittings: Sequence[vprobe_fitting.Fitting], batch: Samples
    ) -> np.ndarray:
        read = functools.partial(streams.read, self.evaluated, vprobe.predict, batch)
        logits = [read(each.learner.weights, model, each.job.layer) for each in fittings]
        return np.concatenate(logits)[..., None, :]

    def test(self, problems: ProblemSet, among: Among, count: int) -> list[Line]:
        config, scores = self.evaluated.config, Scores(self)
        for chunk, drawn in streams.test_labels(config, self.probes, problems, among, count):
            scores.add(chunk, drawn)
        return scores.lines(**among.shown())


def last_layer_groups(evaluated: EvaluatedModel, probes: Iterable[Probe]) -> list[ProbeGroup]:
    """A V-probe for each."""
    groups = [
        ProbeGroup(evaluated, "v-probe", [probe], [depth_of(evaluated.config)]) for probe in probes
    ]
    for group in groups:
        group.companions = groups
    return groups

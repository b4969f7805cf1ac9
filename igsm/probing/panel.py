"""Probes of one kind on the trained and the untrained model, ready to be tested."""

import functools
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from igsm.data import ProblemSet
from igsm.evaluation.subject import Subject
from igsm.probing import linear, streams, vprobe, vprobe_fitting
from igsm.probing.queries import Among
from igsm.probing.samples import Samples
from igsm.probing.scoring import Reader, Tally
from igsm.probing.store import Store
from igsm.probing.tasks import Probe
from igsm.runs.results import Line
from models import Transformer

METHODS = {"v-probe": vprobe.settings, "linear": linear.settings}
_MODELS = ("trained", "untrained")


class Scores:
    """A tally for each layer and probe."""

    def __init__(self, panel: "Panel") -> None:
        self._panel = panel
        self._tallies = {
            (row, column): Tally(probe.classes)
            for column, probe in enumerate(panel.probes)
            for row in range(len(panel.layers))
        }

    def add(self, samples: Samples) -> None:
        subject = self._panel.subject
        for batch in streams.batches(subject, samples):
            placed = streams.on_mesh(batch, subject.mesh)
            guesses = np.stack([read(placed) for read in self._panel.readers])
            for (row, column), tally in self._tallies.items():
                tally.add(batch.labels[..., column], batch.valid, *guesses[:, row, ..., column])

    def lines(self, **shown: object) -> list[Line]:
        panel, lines = self._panel, []
        for (row, column), tally in self._tallies.items():
            probe = panel.probes[column]
            which = {"metric": probe.name, "method": panel.method, "layer": panel.layers[row]}
            lines.append(which | shown | tally.line(probe.negative) | panel.steps_taken(row))
        return lines


class Panel:
    """Probes that share their samples. They are trained, or loaded, only when first needed."""

    def __init__(
        self, subject: Subject, method: str, probes: Sequence[Probe], layers: Iterable[int]
    ) -> None:
        self.subject, self.method, self.probes, self.layers = subject, method, probes, list(layers)
        self.name = " ".join([method, *(probe.name for probe in probes)])
        self.companions = [self]  # their V-probes are fitted together, to keep all devices busy
        self._training = METHODS[method](subject.config)
        self._training |= {"method": method, **streams.identity(subject.config, probes)}
        self.settings = self._training | {"search": subject.config.probe.search_problems}

    @functools.cached_property
    def readers(self) -> list[Reader]:
        """On the trained model, and on the untrained one."""
        subject, readers = self.subject, []
        for kind, model in zip(_MODELS, (subject.checkpoint.model, subject.untrained), strict=True):
            if self.method == "linear":
                store = self._store(model=kind)
                readers.append(linear.reader(subject, model, self.probes, self.layers, store))
            else:
                readers.append(functools.partial(self._read_v_probes, model, self._fitted[kind]))
        return readers

    def steps_taken(self, row: int) -> Line:
        """For the line of `layers[row]`, where its V-probes could stop early."""
        if "patience" not in self._training:
            return {}
        trained, untrained = (self._fitted[kind][row].done for kind in _MODELS)
        return {"steps": trained, "untrained_steps": untrained}

    def _store(self, **which: object) -> Store:
        return Store(self.subject, self._training | which)

    def _jobs(self) -> list[vprobe_fitting.Job]:
        """Each layer of each model has its own head and embedding update."""
        (probe,) = self.probes
        return [
            vprobe_fitting.Job(
                probe, layer, kind == "trained", self._store(model=kind, layer=layer)
            )
            for kind in _MODELS
            for layer in self.layers
        ]

    @functools.cached_property
    def _fitted(self) -> dict[str, list[vprobe_fitting.Fitting]]:
        others = [job for panel in self.companions if panel is not self for job in panel._jobs()]
        fittings, count = vprobe_fitting.fit(self.subject, self._jobs() + others), len(self.layers)
        return {"trained": fittings[:count], "untrained": fittings[count : 2 * count]}

    def _read_v_probes(
        self, model: Transformer, fittings: Sequence[vprobe_fitting.Fitting], batch: Samples
    ) -> np.ndarray:
        guesses = [
            vprobe.predict(each.learner.weights, model, batch, each.job.layer, self.subject.mesh)
            for each in fittings
        ]
        return np.stack(jax.device_get(guesses))[..., None]

    def test(self, problems: ProblemSet, among: Among, count: int) -> list[Line]:
        config, scores = self.subject.config, Scores(self)
        for chunk, drawn in streams.test_labels(config, self.probes, problems, among, count):
            scores.add(streams.samples_of(config, self.probes[0], chunk, drawn))
        return scores.lines(**{key: value for key, value in among._asdict().items() if value})


def last_layer_panels(subject: Subject, probes: Iterable[Probe]) -> list[Panel]:
    """A V-probe for each."""
    panels = [Panel(subject, "v-probe", [probe], [subject.config.model.layers]) for probe in probes]
    for panel in panels:
        panel.companions = panels
    return panels

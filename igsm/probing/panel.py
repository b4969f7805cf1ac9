"""Probes of one kind on the trained and the untrained model, ready to be tested."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from igsm.data import ProblemSet
from igsm.evaluation.subject import Subject
from igsm.probing import linear, streams, vprobe
from igsm.probing.queries import Among
from igsm.probing.samples import Samples
from igsm.probing.scoring import Reader, Tally
from igsm.probing.tasks import Probe
from igsm.runs.results import Line

METHODS = {"v-probe": vprobe, "linear": linear}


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
        for batch in streams.batches(subject.config, samples, subject.mesh):
            placed = streams.on_mesh(batch, subject.mesh)
            guesses = np.stack([read(placed) for read in self._panel.readers])
            for (row, column), tally in self._tallies.items():
                tally.add(batch.labels[..., column], batch.valid, *guesses[:, row, ..., column])

    def lines(self, **shown: object) -> list[Line]:
        panel, lines = self._panel, []
        for (row, column), tally in self._tallies.items():
            probe = panel.probes[column]
            which = {"metric": probe.name, "method": panel.method, "layer": panel.layers[row]}
            lines.append(which | shown | tally.line(probe.negative))
        return lines


class Panel:
    """Probes that share their samples. They are trained, or loaded, only when first needed."""

    def __init__(
        self, subject: Subject, method: str, probes: Sequence[Probe], layers: Iterable[int]
    ) -> None:
        self.subject, self.method, self.probes, self.layers = subject, method, probes, list(layers)
        self.name = " ".join([method, *(probe.name for probe in probes)])
        self._training = {key: subject.config.probe[key] for key in METHODS[method].KEYS}
        self._training |= {"method": method, **streams.identity(subject.config, probes)}
        self.settings = self._training | {"search": subject.config.probe.search_problems}

    @functools.cached_property
    def readers(self) -> list[Reader]:
        subject, make = self.subject, METHODS[self.method].reader
        models = {"trained": subject.checkpoint.model, "untrained": subject.untrained}
        return [
            make(subject, model, self.probes, self.layers, self._training | {"model": kind})
            for kind, model in models.items()
        ]

    def test(self, problems: ProblemSet, among: Among, count: int) -> list[Line]:
        config, scores = self.subject.config, Scores(self)
        for chunk, drawn in streams.test_labels(config, self.probes, problems, among, count):
            scores.add(streams.samples_of(config, self.probes[0], chunk, drawn))
        return scores.lines(**{key: value for key, value in among._asdict().items() if value})

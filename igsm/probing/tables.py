"""Results 4 and 5: each probe on each set, and the majority guesses that go with them."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict

from igsm.evaluation.subject import Subject
from igsm.figures import save_figure
from igsm.figures.probes import probes_by_layer
from igsm.probing import streams
from igsm.probing.panel import Panel, last_layer_panels
from igsm.probing.queries import Among
from igsm.probing.settings import named_probes, probe_sets, probed_layers, sharing_samples
from igsm.probing.tasks import Probe
from igsm.runs.results import Line

_ALSO_ON_UNNEEDED = ("dep", "can_next")  # Figure 7(b)


def _table(task: str, panel: Panel, kinds: Sequence[str]) -> Iterator[Line]:
    subject, count = panel.subject, panel.subject.config.probe.test_samples
    settings = panel.settings | {"count": count}
    if task == "linear":
        settings["layers"] = subject.config.probe.layers
    for kind in kinds:
        for problems in probe_sets(subject.config):
            test = functools.partial(panel.test, problems, Among(kind), count)
            name = f"{panel.name}, {kind}"
            yield from subject.cell(task, problems, name, settings | {"among": kind}, test)


def v_probes(subject: Subject, probes: Sequence[Probe]) -> list[Line]:
    lines: list[Line] = []
    for probe, panel in zip(probes, last_layer_panels(subject, probes), strict=True):
        lines += _table("probes", panel, ["all"] + ["unneeded"] * (probe.name in _ALSO_ON_UNNEEDED))
    return lines


def linear_probes(subject: Subject, probes: Sequence[Probe]) -> list[Line]:
    lines: list[Line] = []
    for group in sharing_samples(probes):
        panel = Panel(subject, "linear", group, probed_layers(subject.config))
        lines += _table("linear", panel, ["all"])
    save_figure(probes_by_layer(lines), subject.folder / "linear.png")
    return lines


def baselines(config: ConfigDict, count: int) -> Iterator[Line]:
    """The share of the commonest label among `count` samples. It needs no model."""
    for problems in probe_sets(config):
        for group in sharing_samples(named_probes(config)):
            totals = [np.zeros(probe.classes, np.int64) for probe in group]
            for _, drawn in streams.test_labels(config, group, problems, Among(), count):
                labels = np.asarray(drawn.labels)[np.asarray(drawn.valid)]
                for total, column in zip(totals, labels.T, strict=True):
                    total += np.bincount(column, minlength=len(total))
            for probe, total in zip(group, totals, strict=True):
                which = {"metric": probe.name, "set": problems.name, "split": problems.split}
                yield which | {"value": float(total.max() / total.sum()), "n": int(total.sum())}

"""Result 8: `nece` by layer and by distance from the question."""

import functools
from collections.abc import Sequence

from igsm.data import ProblemSet
from igsm.evaluation.subject import Subject
from igsm.figures import save_figure
from igsm.figures.probes import nece_by_distance
from igsm.probing.panel import Panel
from igsm.probing.queries import Among
from igsm.probing.settings import layer_sets, probed_layers
from igsm.probing.tasks import paper_probes
from igsm.runs.results import Line, where

READ_OUT_ACCURACY = 0.9
_MODELS = ("value", "untrained")


def balanced(lines: Sequence[Line]) -> list[Line]:
    """The needed parameters' lines, averaged with the graph's unneeded: always yes scores 50%."""
    unneeded = {line["layer"]: line for line in where(lines, parameters="unneeded in graph")}
    return [
        line | {key: (line[key] + unneeded[line["layer"]][key]) / 2 for key in _MODELS}
        for line in where(lines, parameters="needed")
        if line["layer"] in unneeded
    ]


def read_out_layers(lines: Sequence[Line]) -> list[Line]:
    """For each distance, the first layer whose balanced accuracy is high enough, or None."""
    needed, results = balanced(lines), []
    for distance in sorted({line["distance"] for line in needed}):
        own = where(needed, distance=distance)
        result = {"metric": "read-out layer", "method": own[0]["method"], "distance": distance}
        for key in _MODELS:
            reached = (line["layer"] for line in own if line[key] >= READ_OUT_ACCURACY)
            result[key] = min(reached, default=None)
        results.append(result | {"n": own[0]["n"]})
    return results


def _measure(panel: Panel, problems: ProblemSet) -> list[Line]:
    settings = panel.subject.config.probe
    lines = []
    for kind in ("unneeded", "unneeded in graph", "unmentioned"):
        lines += panel.test(problems, Among(kind), settings.test_samples)
    for distance in range(1, min(settings.max_distance, problems.max_op - 1) + 1):
        lines += panel.test(problems, Among("needed", distance), settings.per_distance)
    lines = [line for line in lines if line["n"]]
    return lines + read_out_layers(lines)


def layer_by_layer(subject: Subject) -> list[Line]:
    config, lines = subject.config, []
    nece = paper_probes(config.data.modulus)["nece"]
    panel = Panel(subject, config.probe.layer_method, [nece], probed_layers(config))
    keys = ("layers", "test_samples", "max_distance", "per_distance")
    settings = panel.settings | {key: config.probe[key] for key in keys}
    for problems in layer_sets(config):
        measure = functools.partial(_measure, panel, problems)
        lines += subject.cell("layers", problems, panel.name, settings, measure)
    save_figure(nece_by_distance(lines), subject.folder / "layers.png")
    return lines

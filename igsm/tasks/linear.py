"""Linear probes at every layer, on each set."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure
from ml_collections import ConfigDict

from igsm.evaluation.evaluated import EvaluatedModel
from igsm.figures.axes import grid_of_plots
from igsm.figures.tables import Table
from igsm.probing.probe_group import ProbeGroup
from igsm.runs.results import Line, where
from igsm.tasks.probing import (
    band,
    check_named_probes,
    chosen_probes,
    column,
    named_probes,
    on_every_set,
    plot_over_training,
    probe_sets,
    probed_layers,
    sharing_samples,
    table_by_layer,
)
from igsm.tasks.task import Measurement, Task, Workload


def _measurements(evaluated: EvaluatedModel) -> Iterator[Measurement]:
    config = evaluated.config
    for probes in sharing_samples(chosen_probes(evaluated)):
        group = ProbeGroup(evaluated, "linear", probes, probed_layers(config))
        yield from on_every_set(group, layers=config.probe.layers)


def _check(config: ConfigDict) -> None:
    check_named_probes(config)
    probed_layers(config)


def _workload(config: ConfigDict) -> Workload:
    firsts = [probes[0] for probes in sharing_samples(named_probes(config))]
    return Workload(linear_probes=firsts, reads_whole_problems=True)


def _table(lines: Sequence[Line]) -> Table:
    return table_by_layer("Linear probes, %", lines, "metric", "set", "split")


def _plot(lines: Sequence[Line], _: ConfigDict) -> Figure:
    """One panel a probe, on the first set."""
    lines = where(lines, set=lines[0]["set"], split=lines[0]["split"], parameters="all")
    names = list(dict.fromkeys(column(lines, "metric")))
    figure, plots = grid_of_plots(len(names), inches=(3.6, 3), margin=(1, 0.9))
    for axes, name in zip(plots, names, strict=True):
        curve = where(lines, metric=name)
        band(axes, curve, "layer", label="trained model")
        axes.plot(column(curve, "layer"), column(curve, "untrained"), "s--", label="untrained")
        axes.axhline(curve[0]["majority"], color="0.4", linestyle=":", label="majority guess")
        if "rule" in curve[0]:
            axes.axhline(curve[0]["rule"], color="C3", linestyle="-.", label="rule, no model")
        axes.set_title(name, parse_math=False)
        axes.set(xlabel="layer", ylabel="accuracy")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(f"Linear probes on {lines[0]['set']}, {lines[0]['split']} buckets")
    return figure


TASK = Task(
    "linear",
    _measurements,
    probe_sets,
    _check,
    _table,
    _plot,
    plot_over_training,
    workload=_workload,
    takes_user_probes=True,
)

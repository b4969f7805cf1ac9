"""Figures that compare a group's models by distance from the question."""

import statistics
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from igsm.figures.axes import as_accuracy, grid_of_plots
from igsm.figures.tables import grouped
from igsm.report.drawing import (
    means_and_seeds,
    shape_label,
    shape_style,
    shared_legend,
)
from igsm.report.groups import Group, SplitScores
from igsm.runs.results import Line, where
from igsm.tasks.layers import READ_OUT_ACCURACY, balanced

_FEWEST_CHOICES = 20  # at a distance, or its point is mostly noise
_AXIS = "distance from the question"


def _by_distance(lines: Sequence[Line], key: str = "value") -> list[tuple[int, list[float]]]:
    found = sorted(grouped(lines, "distance").items())
    return [(distance, [line[key] for line in own]) for (distance,), own in found]


def planning(on_split: SplitScores) -> Figure | None:
    """One plot for each set in focus, of the runs that were measured in the commonest way."""
    group = on_split.group
    lines = [
        line | {"shape": model.shape}
        for model in group.compared
        for line in where(model.lines, task="planning", split=on_split.split, step=group.step)
        if line["n"] >= _FEWEST_CHOICES
    ]
    if not (names := [name for name in on_split.focus if where(lines, set=name)]):
        return None
    figure, plots = grid_of_plots(len(names), sharey=True)
    for axes, name in zip(plots, names, strict=True):
        alike = max(grouped(where(lines, set=name), "settings").values(), key=len)
        for shape in group.shapes:
            points = _by_distance(where(alike, shape=shape))
            means_and_seeds(axes, points, **shape_style(group, shape))
        distances, chances = zip(*_by_distance(alike, "chance"), strict=True)
        axes.plot(distances, list(map(statistics.fmean, chances)), ":", color="0.4", label="chance")
        axes.set(title=name, xlabel=_AXIS)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    as_accuracy(plots, f"next parameter right\n({on_split.split} buckets)")
    shared_legend(figure)
    return figure


def layers(group: Group, **which: object) -> Figure | None:
    """Result 8: one plot for each shape, with a curve for each layer."""
    lines = [
        line | {"shape": model.shape}
        for model in group.models
        for line in balanced(where(model.latest("layers"), **which))
    ]
    if not (shapes := sorted({line["shape"] for line in lines})):
        return None
    figure, plots = grid_of_plots(len(shapes), columns=2 + (len(shapes) > 4), sharey=True)
    for axes, shape in zip(plots, shapes, strict=True):
        own = where(lines, shape=shape)
        for (layer,), curve in sorted(grouped(own, "layer").items()):
            shade = colormaps["Blues"](0.25 + 0.75 * layer / shape.depth)
            points = _by_distance(curve)
            means_and_seeds(axes, points, color=shade, marker="o", label=f"layer {layer}")
        last = max(line["layer"] for line in own)
        control = _by_distance(where(own, layer=last), "untrained")
        style = {"color": "C3", "marker": "s", "linestyle": "--"}
        means_and_seeds(axes, control, label=f"untrained, layer {last}", **style)
        axes.axhline(READ_OUT_ACCURACY, color="0.4", linestyle=":", linewidth=1)
        axes.set(title=shape_label(group, shape), xlabel=_AXIS)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(fontsize="x-small", ncols=1 + shape.depth // 5)
    first = lines[0]
    as_accuracy(
        plots, f"nece, balanced ({first['method']})\n{first['set']}, {first['split']} buckets"
    )
    return figure

"""Accuracy, maps of heads and of attention, ablation curves and scatter plots."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from igsm.figures.axes import grid_of_plots, whole_numbers_across
from igsm.figures.tables import grouped
from igsm.runs.results import Line, where


def _panels(count: int, columns: int, size: float = 2.9) -> tuple[Figure, list[Axes]]:
    return grid_of_plots(count, columns, (1.15 * size, size), margin=(0.4, 0), ruled=False)


def accuracy(lines: Sequence[Line], paper: Mapping[int, float]) -> Figure:
    figure, (axes,) = _panels(1, 1, size=4)
    styles = {"accuracy": "ko-", "ABA accuracy": "C0.--", "ABB accuracy": "C1.--"}
    for metric, style in (styles | {"next token accuracy": "C7.:"}).items():
        points = sorted(where(lines, metric=metric), key=lambda line: line["shots"])
        shots = [line["shots"] for line in points]
        axes.plot(shots, [line["value"] for line in points], style, label=metric)
        if metric == "accuracy":
            low, high = zip(*(line["interval"] for line in points), strict=True)
            axes.fill_between(shots, low, high, color="k", alpha=0.12)
    if paper:
        axes.plot(list(paper), list(paper.values()), "C3x", markersize=8, label="the paper")
    axes.set(xlabel="shots", ylabel="share correct", ylim=(0, 1))
    whole_numbers_across(axes)
    axes.legend(fontsize="small")
    return figure


def attention_maps(maps: Mapping[str, np.ndarray], labels: Mapping[str, Sequence[str]]) -> Figure:
    """The first token takes most of many heads' attention, so it does not set the scale."""
    figure, panels = _panels(len(maps), len(maps) // len(labels) or 1, size=3.2)
    for axes, (name, weights) in zip(panels, maps.items(), strict=True):
        figure.colorbar(axes.imshow(weights, vmin=0, vmax=weights[:, 1:].max()), shrink=0.7)
        ticks = labels[name.rpartition(" ")[2]]
        places = range(len(weights) - len(ticks), len(weights))
        axes.set_xticks(places, ticks, fontsize="x-small")
        axes.set_yticks(places, ticks, fontsize="x-small")
        axes.set(title=name, xlabel="key", ylabel="query")
    return figure


def ablation(lines: Sequence[Line]) -> Figure:
    kinds = grouped(lines, "kind")
    figure, panels = _panels(len(kinds), 3)
    for axes, ((kind,), of_kind) in zip(panels, kinds.items(), strict=True):
        for (which,), curve in grouped(of_kind, "ablated").items():
            axes.plot([x["count"] for x in curve], [x["value"] for x in curve], ".-", label=which)
        axes.set(
            title=kind, xlabel="heads set to zero", ylabel="answer probability", ylim=(0, None)
        )
    panels[0].legend()
    return figure


def scatters(pairs: Mapping[tuple[str, str], tuple[np.ndarray, np.ndarray]]) -> Figure:
    """A point for each head, coloured by its layer."""
    figure, panels = _panels(len(pairs), 3)
    for axes, ((across, up), (x, y)) in zip(panels, pairs.items(), strict=True):
        points = axes.scatter(x, y, c=np.indices(x.shape)[0], s=14)
        axes.set(xlabel=across, ylabel=up)
    figure.colorbar(points, ax=panels, label="layer")
    return figure

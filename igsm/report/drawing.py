"""Colours, markers and error bars for the figures that compare models. Colour is depth."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from igsm.report.groups import Group
from igsm.report.models import Shape

DASHES, MARKERS = ("-", "--", ":", "-."), "os^Dv"


def accuracy_label(decoder: str, split: str) -> str:
    return f"strictly correct\n({decoder}, {split} buckets)"


def mean_title(decoder: str, split: str) -> str:
    return f"Strictly correct, %: mean ± standard deviation over seeds ({decoder}, {split} buckets)"


def size_text(parameters: float) -> str:
    return EngFormatter(sep="")(float(f"{parameters:.3g}"))


def shape_style(group: Group, shape: Shape) -> dict[str, Any]:
    """Its marker goes by depth too, and its dashes by size."""
    depth = sorted({each.layers for each in group.shapes}).index(shape.layers)
    size = next(rank for rank, shapes in enumerate(group.sizes) if shape in shapes)
    alike = [each for each in group.sizes[size] if each.layers == shape.layers]
    return {
        "label": shape_label(group, shape),
        "color": colour_of(group, shape),
        "marker": MARKERS[(depth + alike.index(shape)) % len(MARKERS)],
        "linestyle": DASHES[size % len(DASHES)],
    }


def shape_label(group: Group, shape: Shape, unit: str = "") -> str:
    """Short, unless another of the group would get the same label."""

    def label(shape: Shape) -> str:
        return f"{shape.depth_text} ({size_text(shape.parameters)}{unit})"

    twins = [each for each in group.shapes if label(each) == label(shape)]
    return label(shape) if len(twins) == 1 else f"{label(shape)}: {shape.name}"


def colour_of(group: Group, shape: Shape) -> tuple[float, ...]:
    """Deeper is darker."""
    depths = sorted({each.layers for each in group.shapes}, reverse=True)
    return colormaps["viridis"](0.85 * depths.index(shape.layers) / max(1, len(depths) - 1))


def shared_legend(figure: Figure) -> None:
    """One entry for each label, whichever plots have it, in as many columns as fit."""
    entries = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    if entries:
        inches = 0.7 + 0.075 * max(map(len, entries))
        rows = math.ceil(len(entries) / max(1, int(figure.get_figwidth() / inches)))
        figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=math.ceil(len(entries) / rows),
            fontsize="small",
            frameon=False,
        )


def means_and_seeds(
    axes: Axes, points: Sequence[tuple[float, Sequence[float]]], **style: Any
) -> None:
    """A line through the means, and a bar from the worst seed to the best."""
    if found := [(place, values) for place, values in points if values]:
        places, seeds = zip(*found, strict=True)
        axes.plot(places, list(map(statistics.fmean, seeds)), markersize=5, **style)
        axes.vlines(places, list(map(min, seeds)), list(map(max, seeds)), style["color"], alpha=0.6)

"""Plots a group's results by distance from the question, and by the question's height."""

import statistics
from collections.abc import Mapping, Sequence

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from igsm.figures.axes import as_accuracy, grid_of_plots, whole_numbers_across
from igsm.figures.tables import grouped
from igsm.report.drawing import (
    accuracy_label,
    means_and_seeds,
    shape_label,
    shape_style,
    shared_legend,
)
from igsm.report.groups import Group, SplitScores
from igsm.runs.results import Line, where
from igsm.tasks.heights import BY_HEIGHT, FEWEST_PROBLEMS, as_heights
from igsm.tasks.layers import READ_OUT_ACCURACY, balanced, balanced_label
from igsm.tasks.rewiring import SHARE, draw_shares

_FEWEST_CHOICES = 20  # at a distance, or its point is mostly noise
_AXIS = "distance from the question"
_LEGEND_ROWS = 14


def along(axis: str, lines: Sequence[Line], key: str = "value") -> list[tuple[int, list[float]]]:
    found = sorted(grouped(lines, axis).items())
    return [(place, [line[key] for line in at_place]) for (place,), at_place in found]


def heights(on_split: SplitScores) -> Figure | None:
    """Result 7: one plot for each set in focus."""
    group = on_split.group
    lines = [
        line | {"shape": model.shape}
        for model, line in on_split.scores(metric=BY_HEIGHT, decoder=on_split.decoder)
        if line["n"] >= FEWEST_PROBLEMS
    ]
    if not (names := [name for name in on_split.focus if where(lines, set=name)]):
        return None
    figure, plots = grid_of_plots(len(names), sharey=True)
    for axes, name in zip(plots, names, strict=True):
        for shape in group.shapes:
            points = along("height", where(lines, set=name, shape=shape))
            means_and_seeds(axes, points, **shape_style(group, shape))
        axes.set_title(name)
        as_heights(axes)
    as_accuracy(plots, accuracy_label(on_split.decoder, on_split.split))
    shared_legend(figure)
    return figure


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
            points = along("distance", where(alike, shape=shape))
            means_and_seeds(axes, points, **shape_style(group, shape))
        distances, chances = zip(*along("distance", alike, "chance"), strict=True)
        axes.plot(distances, list(map(statistics.fmean, chances)), ":", color="0.4", label="chance")
        axes.set(title=name, xlabel=_AXIS)
        whole_numbers_across(axes)
    as_accuracy(plots, f"next parameter right\n({on_split.split} buckets)")
    shared_legend(figure)
    return figure


def layers(group: Group, negatives: str, **which: object) -> Figure | None:
    """Result 8: a row for each shape and a plot for each seed, with a curve for each layer.

    Seeds take the same steps at different layers, so a mean over them would blur the steps.
    """
    found = {model: balanced(where(model.latest("layers"), **which)) for model in group.models}
    if not (
        found := {
            model: lines for model, lines in found.items() if where(lines, negatives=negatives)
        }
    ):
        return None
    rows = [[x for x in found if x.shape == shape] for shape in sorted({x.shape for x in found})]
    if (columns := max(map(len, rows))) == 1:
        rows, columns = [[*found]], min(len(found), 2 + (len(found) > 4))
    places = [model for row in rows for model in (*row, *[None] * (-len(row) % columns))]
    width = 4.3 if len(rows[0]) == len({x.shape for x in rows[0]}) else 3.3  # each has a legend
    figure, plots = grid_of_plots(len(places), columns, (width, 2.9), sharey=True)
    for axes, model in zip(plots, places, strict=True):
        if model is None:
            axes.remove()
            continue
        layers_of_one_model(axes, found[model], model.shape.depth)
        axes.set_title(f"{shape_label(group, model.shape)}, seed {model.run.config.seed}", size=10)
        if model is [x for x in found if x.shape == model.shape][-1]:
            legend_beside(axes)
    first = next(iter(found.values()))[0]
    label = f"{balanced_label(first)}\n{first['set']}, {first['split']} buckets"
    as_accuracy(figure.axes, label)
    return figure


def layers_of_one_model(axes: Axes, lines: Sequence[Line], depth: int) -> None:
    """From its `balanced` lines."""
    for (layer,), curve in sorted(grouped(lines, "layer").items()):
        shade = colormaps["viridis"](0.9 * (depth - layer) / max(1, depth - 1))
        points = along("distance", curve)
        means_and_seeds(axes, points, color=shade, marker="o", label=f"layer {layer}")
    control = [
        (distance, [max(values)]) for distance, values in along("distance", lines, "untrained")
    ]
    means_and_seeds(axes, control, label="untrained", color="C3", marker="s", linestyle="--")
    rule = along("distance", [line for line in lines if "rule" in line], "rule")
    means_and_seeds(axes, rule, label="rule, no model", color="0.3", linestyle="-.")
    axes.axhline(READ_OUT_ACCURACY, color="0.4", linestyle=":", linewidth=1)
    axes.set_xlabel(_AXIS)
    whole_numbers_across(axes)


def rewired(shares: Mapping[str, Sequence[Line]]) -> Figure:
    """Result 8 by patching: a plot for each model, under its title."""
    figure, plots = grid_of_plots(len(shares), 3, (3.3, 2.9), (2.2, 0.2), sharey=True)
    for axes, (title, lines) in zip(plots, shares.items(), strict=True):
        draw_shares(axes, lines)
        axes.set_title(title, size=10)
        if axes in plots[::3]:
            axes.set_ylabel(f"{SHARE}\n({lines[0]['set']}, {lines[0]['split']} buckets)")
    legend_beside(plots[:3][-1])
    return figure


def legend_beside(axes: Axes) -> None:
    """Inside the plot, so many entries would hide curves."""
    columns = 1 + len(axes.get_legend_handles_labels()[1]) // _LEGEND_ROWS
    axes.legend(
        loc="center left", bbox_to_anchor=(1, 0.5), ncols=columns, fontsize="small", frameon=False
    )

"""Draws the figures."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from igsm.figures.axes import as_accuracy, grid_of_plots
from igsm.figures.tables import grouped
from igsm.report.by_distance import along, layers_of_one_model, legend_beside, rewired
from igsm.report.drawing import means_and_seeds, shared_legend
from igsm.runs.results import Line, where
from igsm.tasks.heights import BY_HEIGHT, FEWEST_PROBLEMS, as_heights
from igsm.tasks.layers import balanced
from igsm.tasks.rewiring import first_shares
from results_page.lines import DEEP, SHALLOW

# Each shape's depth, label and dashes.
SHAPES = {
    DEEP: (8, "8 layers", "-"),
    "4-layers": (4, "4 layers", "-"),
    "2-layers": (2, "2 layers", "-"),
    SHALLOW: (2, "2 layers, twice the size", "--"),
}
SETS = {"op<=12": "Graphs of the training size", "op=20": "Larger graphs (op=20)"}


def _style(shape: str) -> dict[str, object]:
    depth, label, dashes = SHAPES[shape]
    colour = colormaps["viridis"](0.85 * (3 - np.log2(depth)) / 2)
    marker = "x" if shape == SHALLOW else "o"
    return {"color": colour, "marker": marker, "linestyle": dashes, "label": label}


def distractors_figure(experiments: Mapping[str, Mapping[str, list[np.ndarray]]]) -> Figure:
    """A plot for each experiment, from its main pair's verdicts in each range of distractors."""
    figure, plots = grid_of_plots(
        len(experiments), inches=(3.8, 3.2), margin=(0.6, 0.7), sharey=True
    )
    for axes, (title, ranges) in zip(plots, experiments.items(), strict=True):
        for side, shape in enumerate((DEEP, SHALLOW)):
            seeds = [list(both[side].mean(1)) for both in ranges.values()]
            means_and_seeds(axes, list(enumerate(seeds)), **_style(shape))
        axes.set_xticks(range(len(ranges)), ranges)
        axes.set(title=title, xlabel="sentences that the question does not need")
    as_accuracy(plots, "strictly correct (greedy)")
    shared_legend(figure)
    return figure


def heights_figure(lines: list[Line]) -> Figure:
    figure, plots = grid_of_plots(len(SETS), inches=(3.8, 3.2), margin=(0.6, 0.7), sharey=True)
    for axes, (name, title) in zip(plots, SETS.items(), strict=True):
        own = [x for x in where(lines, metric=BY_HEIGHT, set=name) if x["n"] >= FEWEST_PROBLEMS]
        for shape in SHAPES:
            means_and_seeds(axes, along("height", where(own, shape=shape)), **_style(shape))
        axes.set_title(title)
        as_heights(axes)
    as_accuracy(plots, "right plans (greedy)")
    shared_legend(figure)
    return figure


def layers_figure(models: Mapping[str, list[Line]]) -> Figure:
    """A plot under each title, from one probe's lines on one set."""
    figure, plots = grid_of_plots(len(models), 3, (3.1, 3.0), (1.8, 0.2), sharey=True)
    for axes, (title, lines) in zip(plots, models.items(), strict=True):
        shown = balanced(lines)
        axes.set_title(title, size=10)
        layers_of_one_model(axes, shown, max(line["layer"] for line in shown))
    legend_beside(plots[:3][-1])
    as_accuracy(plots, f"needed against {shown[0]['negatives']},\nbalanced accuracy")
    return figure


def rewiring_figure(lines: list[Line]) -> Figure:
    seeds = grouped(where(lines, shape=DEEP, task="rewiring"), "seed").items()
    return rewired({f"8 layers, seed {seed}": first_shares(own) for (seed,), own in seeds})

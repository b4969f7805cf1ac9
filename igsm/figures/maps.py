"""Draws heat maps of activation-patching scores, by layer."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from igsm.figures.axes import grid_of_plots


def score_maps(
    scores: Mapping[str, np.ndarray],
    across: str,
    marked: Mapping[str, np.ndarray] | None = None,
    first: tuple[int, int] = (0, 0),
    columns: int = 4,
) -> Figure:
    """A panel for each of `scores[layers, across]`, with its own scale. They count from `first`."""
    figure, plots = grid_of_plots(len(scores), columns, (3.1, 2.8), margin=(0.3, 0), ruled=False)
    for axes, (name, values) in zip(plots, scores.items(), strict=True):
        most = np.abs(values).max() or 1
        up, along = (first[axis] + np.arange(values.shape[axis] + 1) - 0.5 for axis in (0, 1))
        figure.colorbar(axes.pcolormesh(along, up, values, cmap="RdBu_r", vmin=-most, vmax=most))
        if marked:
            axes.plot(*(first + np.argwhere(marked[name])).T[::-1], "wo", markeredgecolor="k", ms=4)
        axes.set(title=name, xlabel=across, ylabel="layer")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure

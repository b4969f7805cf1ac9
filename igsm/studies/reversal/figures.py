"""Loss curves, logit heat maps and embedding cosines."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from igsm.figures.axes import grid_of_plots


def loss_curves(histories: Mapping[str, tuple[np.ndarray, float]], unit: str) -> Figure:
    """One panel a variant, from its `history[seeds, epochs, splits]` and its uniform guess."""
    figure, plots = grid_of_plots(len(histories), 4, (2.8, 2.3), margin=(0.6, 0.5), ruled=False)
    for axes, (variant, (history, uniform)) in zip(plots, histories.items(), strict=True):
        for split, losses in zip(("train", "validation"), history.T, strict=True):
            mean, spread = losses.mean(1), losses.std(1, ddof=int(losses.shape[1] > 1))
            axes.plot(mean, label=split)
            axes.fill_between(range(len(mean)), mean - spread, mean + spread, alpha=0.25)
        axes.axhline(uniform, color="0.3", linestyle=":", label="uniform guess")
        axes.set_title(variant, fontsize="medium")
        axes.set(xlabel=unit, ylabel="NLL, nats", ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def logit_maps(panels: Mapping[str, np.ndarray]) -> Figure:
    """The full facts above the held ones, on one colour scale."""
    figure, grid = grid_of_plots(len(panels), len(panels) // 2, (3, 3.2), (1.2, 0), ruled=False)
    values = np.concatenate([panel.ravel() for panel in panels.values()])
    for axes, (name, panel) in zip(grid, panels.items(), strict=True):
        image = axes.imshow(panel, vmin=values.min(), vmax=values.max(), interpolation="nearest")
        axes.set(title=name, xlabel="target", ylabel="source")
    figure.colorbar(image, ax=grid, label="logit")
    return figure


def cosine_map(cosines: np.ndarray, roles: str) -> Figure:
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(cosines, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    middles = (np.arange(len(roles)) + 0.5) * len(cosines) / len(roles)
    axes.set_xticks(middles, list(roles))
    axes.set_yticks(middles, list(roles))
    figure.colorbar(image, label="cosine")
    return figure

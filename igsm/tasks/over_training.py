"""The plot that shows how a task's figures change from checkpoint to checkpoint."""

from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from igsm.figures.axes import as_accuracy, grid_of_plots
from igsm.figures.tables import grouped
from igsm.runs.results import Line, where


def curves_over_training(
    lines: Sequence[Line], panels: str, curves: str, label: str
) -> Figure | None:
    """A plot for each value of the key `panels`, with a curve for each of the key `curves`.

    It is of the lines that have the newest ones' settings, or None if those are of one step.
    """
    lines = [line for line in lines if line["n"]]
    newest = {line["cell"]: line["settings"] for line in sorted(lines, key=lambda x: x["step"])}
    lines = [line for line in lines if line["settings"] == newest[line["cell"]]]
    if len({line["step"] for line in lines}) < 2:
        return None
    by_panel = grouped(lines, panels)
    figure, plots = grid_of_plots(len(by_panel))
    for axes, ((title,), panel) in zip(plots, by_panel.items(), strict=True):
        by_curve = grouped(panel, curves)
        for rank, ((name,), curve) in enumerate(by_curve.items(), 1):
            steps, values = ([line[key] for line in curve] for key in ("step", "value"))
            shade = colormaps["viridis"](0.85 * (1 - rank / len(by_curve)))
            axes.plot(steps, values, marker=".", color=shade, label=_named(curves, name))
        if "untrained" in panel[0]:
            control = max(line["untrained"] for line in panel)
            axes.axhline(control, color="0.4", linestyle="--", label="best untrained")
        if "rule" in panel[0]:
            axes.axhline(panel[0]["rule"], color="C3", linestyle="-.", label="rule, no model")
        axes.set_title(_named(panels, title), parse_math=False)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(fontsize="x-small", ncols=1 + len(by_curve) // 8)
    as_accuracy(plots, label)
    return figure


def first_set(lines: Sequence[Line]) -> tuple[list[Line], str]:
    """The lines of the first one's set and split, and how a plot names those."""
    name, split = lines[0]["set"], lines[0]["split"]
    return where(lines, set=name, split=split), f"{name}, {split} buckets"


def _named(key: str, value: object) -> str:
    return value if isinstance(value, str) else f"{key} {value}"

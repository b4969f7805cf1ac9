"""Accuracy against `op`: the paper's Figure 3, as a curve."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from igsm.runs.results import Line


def accuracy_by_op(lines: Sequence[Line], trained_up_to: int) -> Figure:
    points = [line for line in lines if line["metric"] == "accuracy" and "op" in line]
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for split, decoder in dict.fromkeys((line["split"], line["decoder"]) for line in points):
        curve = [line for line in points if (line["split"], line["decoder"]) == (split, decoder)]
        below = [max(0, line["value"] - line["interval"][0]) for line in curve]
        above = [max(0, line["interval"][1] - line["value"]) for line in curve]
        ops, values = ([line[key] for line in curve] for key in ("op", "value"))
        label = f"{split} buckets, {decoder}"
        axes.errorbar(ops, values, (below, above), marker="o", capsize=3, label=label)
    first = min(line["op"] for line in points)
    left = max(0.5, min(first, trained_up_to) - 2.5)
    axes.axvspan(left, trained_up_to + 0.5, color="0.9", zorder=0, label="training range")
    axes.set(xlabel="op", ylabel="strictly correct (95% interval)", ylim=(-0.02, 1.02))
    axes.set_xlim(left=left)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    return figure

"""Draws a problem's structure and dependency graph, as in the paper's Figure 1."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from igsm.checking import Kind, ParsedProblem

_QUESTION, _NEEDED, _UNNEEDED = "#f6b26b", "#a8d5ba", "#eeeeee"


def _box(axes: Axes, place: tuple[float, float], text: str, colour: str, style: str) -> Any:
    box = {"boxstyle": style, "facecolor": colour, "edgecolor": "0.4"}
    return axes.text(*place, text, ha="center", va="center", size=8, bbox=box, parse_math=False)


def _arrow(axes: Axes, start: Any, end: Any, needed: bool, bend: float = 0.0) -> None:
    style = {
        "arrowstyle": "-|>",
        "color": "#1b7f4b" if needed else "0.65",
        "linewidth": 1.5 if needed else 0.8,
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
        "connectionstyle": f"arc3,rad={bend}",
    }
    axes.annotate("", end.get_position(), start.get_position(), arrowprops=style, zorder=4)


def _draw_structure(axes: Axes, problem: ParsedProblem) -> None:
    boxes = {}
    for row, (category, items) in enumerate(problem.layers.items()):
        axes.text(-0.22, -row, category, va="center", weight="bold", size=9, parse_math=False)
        for column, item in enumerate(items):
            place = ((column + 0.5) / len(items), -row)
            boxes[item] = _box(axes, place, textwrap.fill(item, 12), "#dbe9f6", "round")
    for name, parameter in problem.parameters.items():
        if parameter.kind is Kind.INSTANCE:
            _arrow(axes, boxes[parameter.owner], boxes[parameter.owned], name in problem.needed)
    axes.set(xlim=(-0.24, 1), ylim=(0.5 - len(problem.layers), 0.5), title="Structure")


def _rows(problem: ParsedProblem) -> list[list[str]]:
    """The stated parameters and the totals in use, each one row below its last input."""
    heights = problem.heights
    depth = {name: heights[name] for name in problem.mentioned}
    ordered = sorted(depth, key=lambda name: name not in problem.needed)
    return [
        [name for name in ordered if depth[name] == row] for row in range(max(depth.values()) + 1)
    ]


def _draw_dependencies(axes: Axes, problem: ParsedProblem, rows: list[list[str]]) -> None:
    boxes = {}
    for row, names in enumerate(rows):
        for column, name in enumerate(names):
            parameter, needed = problem.parameters[name], name in problem.needed
            colour = _QUESTION if name == problem.question else _NEEDED if needed else _UNNEEDED
            text = f"{parameter.owner}'s\n{parameter.owned}"
            text += "" if problem.is_plan else f" = {problem.values[name]}"
            style = "square" if parameter.kind is Kind.ABSTRACT else "round,rounding_size=0.9"
            boxes[name] = _box(axes, ((column + 0.5) / len(names), -row), text, colour, style)
            for each in parameter.inputs:
                skips_rows = boxes[each].get_position()[1] > 1 - row
                _arrow(axes, boxes[each], boxes[name], needed, 0.35 * skips_rows)
    axes.set(xlim=(0, 1), ylim=(0.5 - len(rows), 0.5), title="Dependencies (totals are square)")


def draw_problem(problem: ParsedProblem, question: str) -> Figure:
    rows = _rows(problem)
    width = max(5.0, 1.9 * max(map(len, rows)))
    figure = Figure(figsize=(5 + width, 1.2 + max(3.5, 0.85 * len(rows))), layout="constrained")
    structure, dependencies = figure.subplots(1, 2, width_ratios=(5, width))
    _draw_structure(structure, problem)
    _draw_dependencies(dependencies, problem, rows)
    for axes in figure.axes:
        axes.set_axis_off()
    kinds = {"the question": _QUESTION, "needed": _NEEDED, "not needed": _UNNEEDED}
    handles = [
        Patch(facecolor=colour, edgecolor="0.4", label=kind) for kind, colour in kinds.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    size = (
        f"height {problem.height}" if problem.is_plan else f"op={problem.op}, mod {problem.modulus}"
    )
    figure.suptitle(f"{question}  ({size})", parse_math=False)
    return figure

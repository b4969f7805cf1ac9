"""Looks up the paper's numbers, for results that were measured in the paper's setting.

`paper.csv` holds the cells of Figures 3, 4, 7(a) and 9 of SOURCE.
"""

import csv
import functools
import importlib.resources
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from igsm.probing import vprobe
from igsm.report.groups import Score
from igsm.report.models import SHAPE_KEYS, Model
from igsm.runs.config import differences, load_config
from igsm.runs.results import Line

SOURCE = (
    "Ye, Xu, Li and Allen-Zhu, Physics of Language Models: Part 2.1, Grade-School Math and the "
    "Hidden Reasoning Process, arXiv 2407.20311"
)
SEEDS = 2
_FREE = ("seed", "data.format", "model.dtype", *SHAPE_KEYS)
_FIGURE_3 = {"greedy": "accuracy greedy", "beam": "accuracy beam4"}


@functools.cache
def _presets() -> dict[str, ConfigDict]:
    return {name: load_config(name) for name in ("med", "hard")}


@functools.cache
def _figures() -> dict[tuple[str, ...], float]:
    text = importlib.resources.files("igsm.report").joinpath("paper.csv").read_text()
    return {
        # Figure 4 has means, and the others have percentages.
        (row["metric"], row["model"], row["data"], row["set"]): round(
            float(row["value"]) / (1 if row["figure"] == "4" else 100), 6
        )
        for row in csv.DictReader(text.splitlines())
    }


def nearest(config: ConfigDict) -> tuple[str, dict[str, tuple[Any, Any]]]:
    """`med` or `hard`, and how the training departs from it, as (the run's, the paper's)."""
    departures = {
        name: {key: pair for key, pair in differences(config, preset).items() if key not in _FREE}
        for name, preset in _presets().items()
    }
    return min(departures.items(), key=lambda item: len(item[1]))


def annotate(model: Model) -> None:
    """Adds `paper` to each of the model's lines that has a counterpart in Figures 3, 4 or 7."""
    family, departures = nearest(model.run.config)
    for line in [] if departures else (*model.lines, *model.other_accuracies):
        if not _is_the_papers(model, family, line):
            continue
        metric, found = line["metric"], {}
        if metric == "accuracy by paper":
            found["paper"] = _look_up(_FIGURE_3[line["decoder"]], model, family, line)
        else:
            found["paper"] = _look_up(metric, model, family, line)
        if line["task"] == "probes" and found["paper"] is not None:
            data, name = f"{family}_{model.run.config.data.format}", line["set"]
            found["paper untrained"] = _figures().get((metric, "random", data, name))
            found["paper majority"] = _figures().get((metric, "majority", family, name))
        line |= {key: value for key, value in found.items() if value is not None}


def figure_9(scores: Sequence[Score]) -> float | None:
    """The paper's best of seeds and decoders, if these scores of one shape and set can meet it."""
    if not scores:
        return None
    model, line = scores[0]
    family, departures = nearest(model.run.config)
    if departures or not all(_is_the_papers(each.model, family, each.line) for each in scores):
        return None
    return _look_up("accuracy best of seeds and beams", model, family, line)


def _look_up(metric: str, model: Model, family: str, line: Line) -> float | None:
    reasked = line["set"].startswith("reask ")
    name = line["set"].removeprefix("reask ") + " reask" * reasked
    data = f"{family}_{model.run.config.data.format}"
    # A shape with other heads or another MLP has a longer name, and so no entry.
    return _figures().get((metric, model.shape.name.removeprefix("GPT2-"), data, name))


def _is_the_papers(model: Model, family: str, line: Line) -> bool:
    """Whether a line was measured as in the paper. The number of test samples may differ."""
    preset = _presets()[family]
    if line["step"] != model.run.config.train.steps or line["split"] != "test":
        return False
    if line["made_with"].get("problems", {}).get("max_ip") != preset.data.max_ip:
        return False
    if line["task"] == "accuracy" and line["decoder"] in _FIGURE_3:
        keys = ["context"] + ["temperature", "beams"] * (line["decoder"] == "beam")
        return all(line["made_with"].get(key) == preset.eval[key] for key in keys)
    if line["task"] == "probes" and line["parameters"] == "all":
        keys = [*vprobe.KEYS, "samples_per_problem", "markers"]
        as_there = all(line["made_with"].get(key) == preset.probe[key] for key in keys)
        return as_there and not {"patience", "balanced"} & line["made_with"].keys()
    return False

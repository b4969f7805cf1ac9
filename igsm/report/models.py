"""Reads one run for a report: its model's shape, its training curves and its results."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs import upgrade
from igsm.runs.cells import read_json, results_of_run
from igsm.runs.config.settings import model_config
from igsm.runs.measurements import newest, not_recomputed_since, settings_path, tasks_in
from igsm.runs.results import SIZES, Line
from igsm.runs.run import Run
from igsm.tasks import BUILT_IN

CURVES = ("loss", "solution_loss", "accuracy")
SHAPE_KEYS = ("model.layers", "model.heads", "model.head_dim", "model.mlp_dim")

# A run's stored verdicts on one set, by column. "problems" is a hash of their text.
Outcomes = dict[str, Any]
_COLUMNS = ("correct", "mistake", *SIZES)

# Two of a task's measurements with the same values of these are of the same thing.
_QUANTITY_KEYS = ("metric", "set", "split", "decoder", "method", "parameters", "solutions")


class Shape(NamedTuple):
    """Shapes sort by depth, then by size."""

    layers: int
    parameters: int  # outside the embeddings
    heads: int
    head_dim: int
    hidden: int
    depth: int  # the layers times the loops
    options: str  # how else the architecture departs from the paper's

    @staticmethod
    def of(config: ConfigDict) -> "Shape":
        model = model_config(config)
        size = model.parameters(embeddings=False)
        others = model.departures(*(key.removeprefix("model.") for key in SHAPE_KEYS))
        options = "".join(f" {name}={value}" for name, value in others.items())
        return Shape(
            model.layers, size, model.heads, model.head_dim, model.hidden, model.depth, options
        )

    @property
    def width(self) -> int:
        return self.heads * self.head_dim

    @property
    def depth_text(self) -> str:
        loops = self.depth // self.layers
        return f"{self.layers} layer{'s' * (self.layers > 1)}" + f" looped {loops} times" * (
            loops > 1
        )

    @property
    def name(self) -> str:
        """The paper's `GPT2-layers-heads`, and how it departs from that."""
        head = f" head {self.head_dim}" * (self.head_dim != 64)
        mlp = f" MLP {self.hidden}" * (self.hidden != 4 * self.width)
        return f"GPT2-{self.layers}-{self.heads}{head}{mlp}{self.options}"


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    name: str
    run: Run
    shape: Shape
    curves: dict[str, dict[int, float]]  # each of CURVES that was logged, by step
    lines: list[Line]  # with `task`, and in `made_with` what the `settings` hash stands for
    other_accuracies: list[Line]  # of the same code, with other settings, which other runs may have
    _outcomes: dict[int, Outcomes | None] = dataclasses.field(default_factory=dict, init=False)

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(line["task"] for line in self.lines))

    @property
    def first_weights(self) -> str:
        """Which checkpoint `train.init_from` stood for, where that is known."""
        origin = self.run.origin
        return origin.recipe or (
            origin.checkpoint and f"step {origin.step} ({origin.checkpoint[:8]})"
        )

    @functools.cached_property
    def flops(self) -> Callable[[int], int]:
        """`Run.flops`, which is too slow to ask for each line."""
        return functools.cache(self.run.flops)

    def latest(self, task: str) -> list[Line]:
        lines = [line for line in self.lines if line["task"] == task]
        step = max((line["step"] for line in lines), default=0)
        return [line for line in lines if line["step"] == step]

    def outputs(self, line: Line) -> Iterator[dict[str, Any]]:
        """The problems behind an accuracy line, with outputs and verdicts, as far as they exist."""
        path = self.run.path / "eval" / str(line["step"]) / line["outputs"]
        if path.exists():
            with path.open() as file:
                yield from map(upgrade.stored_output, map(json.loads, file))

    def outcomes(self, line: Line) -> Outcomes | None:
        """Read once, for all parts of a report. None unless they give the line's accuracy."""
        if id(line) not in self._outcomes:
            self._outcomes[id(line)] = self._read_outcomes(line)
        return self._outcomes[id(line)]

    def _read_outcomes(self, line: Line) -> Outcomes | None:
        text, rows = hashlib.sha256(), []
        try:
            for record in self.outputs(line):
                rows.append({key: record[key] for key in _COLUMNS})
                text.update(f"{record['problem']}\n{record['question']}\n".encode())
        except (UserError, ValueError, KeyError):
            return None
        right = sum(row["correct"] for row in rows)
        if len(rows) != line["n"] or right != round(line["value"] * line["n"]):
            return None
        columns = {key: np.array([row[key] for row in rows]) for key in _COLUMNS}
        return {"problems": text.hexdigest(), **columns}


def read_model(path: epath.Path, known_settings: dict[str, dict[str, Any]]) -> Model:
    """`known_settings` is shared among the runs, most of which have the same hashes."""
    run, lines, passed_over = Run.open(path), list[Line](), list[Line]()
    for step in run.evaluated_steps():
        folder = path / "eval" / str(step)
        for task in dict.fromkeys([*BUILT_IN, *tasks_in(folder)]):
            measured = []
            for stored in _current_measurements(run, step, task):
                hashed = stored[0]["settings"]
                # One object for each hash, so that it is read once, from any run that has it.
                if not (made_with := known_settings.setdefault(hashed, {})):
                    made_with |= read_json(settings_path(folder, hashed))
                about = {"task": task, "made_with": made_with}
                measured.append([upgrade.result_line(line) | about for line in stored])
            shown = _largest(measured) if task in BUILT_IN else _of_newest_task_version(measured)
            lines += shown
            if task == "accuracy":
                chosen = set(map(id, shown))
                passed_over += [
                    line for each in measured for line in each if id(line) not in chosen
                ]
    metrics = run.metrics()
    curves = {
        name: {line["step"]: line[name] for line in metrics if line.get(name) is not None}
        for name in CURVES
    }
    return Model(path.name, run, Shape.of(run.config), curves, lines, passed_over)


def _current_measurements(run: Run, step: int, task: str) -> list[list[Line]]:
    """The task's measurements that no newer one has made stale, oldest first."""
    if task not in BUILT_IN:  # it is shown with its stored plot, which is of its newest results
        try:
            found = [stored.lines for stored in newest(results_of_run(run, step, task))]
        except UserError:  # some other file
            return []
        return [lines for lines in found if {"metric", "step", "cell"} <= lines[0].keys()]
    every = not_recomputed_since(results_of_run(run, step, task))
    code = {_quantity(line): stored.code for stored in every for line in stored.lines}
    once = {(x.name, x.lines[0]["settings"], x.code): x for x in every}.values()
    return [
        stored.lines
        for stored in sorted(once, key=every.index)
        if all(code[_quantity(line)] == stored.code for line in stored.lines)
    ]


def _quantity(line: Line) -> tuple:
    return tuple(map(line.get, _QUANTITY_KEYS))


def _of_newest_task_version(measured: list[list[Line]]) -> list[Line]:
    """Drops what a user's task measured before its `version` or its source changed."""
    versions = [lines[0]["made_with"].get("version") for lines in measured]
    pairs = zip(measured, versions, strict=True)
    return [line for lines, version in pairs if version == versions[-1] for line in lines]


def _largest(measured: list[list[Line]]) -> list[Line]:
    """Of each figure, the measurement with the most cases; and of equals, the newest."""
    by_size = sorted(measured, key=lambda lines: max(line["n"] for line in lines))
    chosen = {lines[0]["cell"]: lines for lines in by_size}
    # A figure can also be measured under two names, as when `probe.names` has changed.
    winners = (lines for lines in by_size if chosen[lines[0]["cell"]] is lines)
    names = {_quantity(line): line["cell"] for lines in winners for line in lines}
    kept = (lines for lines in measured if chosen[lines[0]["cell"]] is lines)
    return [line for lines in kept for line in lines if names[_quantity(line)] == line["cell"]]

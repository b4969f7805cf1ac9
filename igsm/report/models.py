"""What a report knows of one run: its shape, its training curves and its results."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.figures.tables import grouped
from igsm.runs.cells import own_results, read_json
from igsm.runs.result_file import ResultFile, settings_path
from igsm.runs.results import Line
from igsm.runs.run import Run
from igsm.runs.settings import model_config
from igsm.tasks import BUILT_IN

CURVES = ("loss", "solution_loss", "accuracy")
SHAPE_KEYS = ("model.layers", "model.heads", "model.head_dim", "model.mlp_dim")

# Two of a task's measurements with the same values of these are of the same thing.
_WHAT = ("metric", "set", "split", "decoder", "method", "parameters", "solutions")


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
        return f"depth {self.depth}" + f" ({self.layers} looped {loops} times)" * (loops > 1)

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
    other_accuracies: list[Line]  # with fewer problems, or older; they may match other runs'

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(line["task"] for line in self.lines))

    def latest(self, task: str) -> list[Line]:
        lines = [line for line in self.lines if line["task"] == task]
        step = max((line["step"] for line in lines), default=0)
        return [line for line in lines if line["step"] == step]

    def outputs(self, line: Line) -> Iterator[dict[str, Any]]:
        """The problems behind an accuracy line, with what the model wrote, as far as they exist."""
        path = self.run.path / "eval" / str(line["step"]) / line["outputs"]
        if path.exists():
            with path.open() as file:
                yield from map(json.loads, file)


def read_model(path: epath.Path, known_settings: dict[str, dict[str, Any]]) -> Model:
    """`known_settings` is shared among the runs, most of which have the same hashes."""
    run, lines, passed_over = Run.open(path), list[Line](), list[Line]()
    for step in run.evaluated_steps():
        folder = path / "eval" / str(step)
        stored = sorted(file.stem for file in folder.iterdir() if _holds_users_results(file))
        for task in (*BUILT_IN, *stored):
            own = []
            # A user's task is shown with its stored plot, which is of its latest results.
            for measurement in own_results(run, step, task, earlier=task in BUILT_IN):
                hashed = measurement[0]["settings"]
                # One object for each hash, so that it is read once, from any run that has it.
                if not (made_with := known_settings.setdefault(hashed, {})):
                    made_with |= read_json(settings_path(folder, hashed))
                own += [line | {"task": task, "made_with": made_with} for line in measurement]
            shown = _largest(own) if task in BUILT_IN else _of_the_last_version(own)
            lines += shown
            if task == "accuracy":
                chosen = set(map(id, shown))
                passed_over += [line for line in own if id(line) not in chosen]
    metrics = run.metrics()
    curves = {
        name: {line["step"]: line[name] for line in metrics if line.get(name) is not None}
        for name in CURVES
    }
    return Model(path.name, run, Shape.of(run.config), curves, lines, passed_over)


def _holds_users_results(file: epath.Path) -> bool:
    if file.suffix != ".jsonl" or file.stem in BUILT_IN:
        return False
    with contextlib.suppress(UserError):
        measured = ResultFile(file).latest().values()
        return all({"metric", "step", "cell"} <= line.keys() for own in measured for line in own)
    return False


def _of_the_last_version(lines: list[Line]) -> list[Line]:
    """Without what an earlier text of a user's task measured."""
    versions = [line["made_with"].get("version") for line in lines]
    return [line for line, version in zip(lines, versions, strict=True) if version == versions[-1]]


def _largest(lines: list[Line]) -> list[Line]:
    """Of each figure, the measurement with the most cases; and of equals, the newest."""

    def what(line: Line) -> tuple:
        return tuple(map(line.get, _WHAT))

    by_size = sorted(
        grouped(lines, "cell", "settings").values(), key=lambda own: max(x["n"] for x in own)
    )
    chosen = {own[0]["cell"]: own for own in by_size}
    # A figure can also be measured under two names, as when `probe.names` has changed.
    cells = {
        what(line): line["cell"] for own in by_size if chosen[own[0]["cell"]] is own for line in own
    }
    shown = {
        id(line) for own in chosen.values() for line in own if cells[what(line)] == line["cell"]
    }
    return [line for line in lines if id(line) in shown]

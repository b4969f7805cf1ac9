"""Reads a run's or a sweep's results as flat dicts, for a script or a data frame."""

from collections.abc import Iterator

from etils import epath

from igsm.errors import UserError
from igsm.report import tidy
from igsm.report.models import Model, read_model
from igsm.runs.cells import status
from igsm.runs.config import flatten
from igsm.runs.results import SIZES, VERDICTS, Line, where

_OF_A_PROBLEM = (
    *("index", *SIZES, *VERDICTS, "mistake", "cut_off"),
    *("problem", "question", "solution", "output"),
)


def results(directory: epath.PathLike) -> list[Line]:
    """The result lines that a report would show, of every evaluated step.

    Each also has its `run`, the config keys that differ between runs, and the `tokens` and `flops`
    of training. An interval is `low` and `high`.
    """
    return [
        tidy.with_ends(tidy.beside(about | _cost(model, line["step"]), tidy.shown(line)))
        for model, about in _runs(directory)
        for line in model.lines
    ]


def outcomes(directory: epath.PathLike, step: int | None = None) -> list[Line]:
    """A dict for each problem that the task "accuracy" gave each run, at `step` or its latest."""
    rows = []
    for model, about in _runs(directory):
        lines = model.latest("accuracy") if step is None else where(model.lines, step=step)
        for line in where(lines, task="accuracy", metric="accuracy"):
            shared = about | _cost(model, line["step"])
            shared |= {key: line[key] for key in ("step", "set", "split", "decoder")}
            rows += [shared | record for record in _records(model, line)]
    if not rows:
        at_step = f" at step {step}" * (step is not None)
        raise UserError(f"{directory} has no accuracy{at_step}; evaluate it first")
    return rows


def _runs(directory: epath.PathLike) -> Iterator[tuple[Model, Line]]:
    paths = [cell.path for cell in status(directory) if (cell.path / "config.json").exists()]
    known_settings: dict[str, dict] = {}
    models = [read_model(path, known_settings) for path in paths]
    configs = [flatten(model.run.config) for model in models]
    varying = {key for config in configs for key in config if config[key] != configs[0][key]}
    keys = sorted(key for key in {"seed", *varying} if not key.startswith(("pinned", "overridden")))
    for model, config in zip(models, configs, strict=True):
        yield model, {"run": model.name} | {key: _as_scalar(config[key]) for key in keys}


def _as_scalar(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else value


def _cost(model: Model, step: int) -> Line:
    """FLOPs are floats, since they outgrow a data frame's integers."""
    return {"tokens": model.run.tokens(step) or None, "flops": float(model.flops(step)) or None}


def _records(model: Model, line: Line) -> list[Line]:
    try:
        records = [{key: record[key] for key in _OF_A_PROBLEM} for record in model.outputs(line)]
    except (ValueError, KeyError):
        records = []
    if len(records) != line["n"]:
        raise UserError(
            f"{model.run.results_folder(line['step']) / line['outputs']} is missing or damaged; "
            "evaluate the run again with --recompute"
        )
    return records

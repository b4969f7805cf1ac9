"""A cell's stages: which it needs, as data for a worker, and what the worker does for each."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from igsm import evaluator
from igsm.runs.config import fingerprint, flatten, pinned_files, with_overrides
from igsm.runs.config.keys import default_config, defines_run
from igsm.runs.config.pinned_code import code_keys
from igsm.runs.config.settings import last_step
from igsm.runs.run import Run
from igsm.runs.upgrade import config_values
from igsm.sweep import preflight
from igsm.sweep.grid import Cell
from igsm.tasks import BUILT_IN, find_tasks
from igsm.training.loop import Outcome, train_until_stopped

_EVALUATION = ("eval.", "probe.")
_MEMORY = ("mesh.fit_memory", "mesh.memory_gib")


class Stage(NamedTuple):
    name: str
    arguments: dict[str, Any]  # for `perform`; they must survive JSON
    user_code: list[str]  # the blocks, functions and tasks of a user's own that it runs


def goal_hash(config: ConfigDict, tasks: Sequence[str]) -> str:
    """A hash of all that decides a cell's results."""
    keys = (*_EVALUATION, "train.stop_at")
    values = config_values(config).items()
    deciding = {key: value for key, value in values if defines_run(key) or key.startswith(keys)}
    names = sorted(f"{task.name} {task.version}".strip() for task in find_tasks(tasks))
    return fingerprint({**deciding, "tasks": names})


def earlier_checkpoints(config: ConfigDict, tasks: Sequence[str]) -> int:
    """About how many checkpoints before the last are graded, for accuracy over training."""
    train = config.train
    if not train.keep_every or "accuracy" not in tasks:
        return 0
    return (last_step(config) - 1) // train.keep_every + train.keep_last - 1


def is_trained(config: ConfigDict, path: epath.Path) -> bool:
    return max(Run(path, config).steps(), default=0) >= last_step(config)


def user_code(config: ConfigDict) -> list[str]:
    return [config[key] for key in code_keys(config)]


def user_tasks(tasks: Sequence[str]) -> list[str]:
    return [task for task in tasks if task not in BUILT_IN]


def check_stage(cells: Sequence[Cell], tasks: Sequence[str]) -> Stage:
    arguments = {"cells": {name: flatten(config) for name, config in cells}, "tasks": list(tasks)}
    arguments["files"] = dict(ChainMap(*(pinned_files.named_by(config) for _, config in cells)))
    code = [name for _, config in cells for name in user_code(config)]
    return Stage("check", arguments, code + user_tasks(tasks))


def stages(
    config: ConfigDict, tasks: Sequence[str], path: epath.Path, recompute: bool = False
) -> list[Stage]:
    """Those that may have work left. Each resumes by itself."""
    todo, values, code = [], flatten(config), user_code(config)
    if not is_trained(config, path):
        given = {"workdir": str(path), "config": values, "files": pinned_files.named_by(config)}
        todo.append(Stage("train", given, code))
    # All of them, since a trained run's config.json keeps the values that it started with.
    overrides = {key: x for key, x in values.items() if key.startswith((*_EVALUATION, *_MEMORY))}
    # The run's block is the one that the user's own config names, or the sweep would be refused.
    options = {"workdir": str(path), "trust_code": bool(config.model.block), "recompute": recompute}
    if earlier_checkpoints(config, tasks):
        quick = overrides | {"eval.decoders": config.eval.decoders[:1]}
        todo.append(Stage("history", {**options, "tasks": ["accuracy"], "overrides": quick}, code))
    # A task's file may keep what it saw of one model, so for each cell it counts as other code.
    code = code + [f"{task} on {path}" for task in user_tasks(tasks)]
    arguments = {**options, "tasks": list(tasks), "overrides": overrides}
    return [*todo, Stage("eval", arguments, code)]


def perform(name: str, arguments: dict[str, Any]) -> Outcome | None:
    """Does a stage's work, and returns the trainer's outcome. All processes must call it."""
    pinned_files.add(arguments.pop("files", {}))
    if name == "train":
        given = {**arguments, "config": _config(arguments["config"])}
        return train_until_stopped(**given, tasks=())  # the sweep has checked its own
    if name == "check":
        configs = {cell: _config(values) for cell, values in arguments["cells"].items()}
        preflight.check(configs, arguments["tasks"])
    elif name == "history":
        list(evaluator.evaluate_each(**arguments))
    else:
        evaluator.evaluate(**arguments)
    return None


def _config(values: Mapping[str, Any]) -> ConfigDict:
    return with_overrides(default_config(), values)

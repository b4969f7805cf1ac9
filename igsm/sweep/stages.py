"""A cell's stages, each the arguments of an ordinary `igsm` command."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from igsm.runs.config import KEEP_KEYS, flatten, matters
from igsm.runs.hashes import config_values, fingerprint
from igsm.runs.run import Run
from igsm.tasks import find_tasks
from igsm.training.resuming import continuing
from ml_collections_configs import base

_EVALUATION = ("eval.", "probe.")
_MEMORY = ("mesh.fit_memory", "mesh.memory_gib")


class Stage(NamedTuple):
    name: str
    arguments: list[str]


def plan(config: ConfigDict, tasks: Sequence[str]) -> str:
    """A hash of all that decides a cell's results."""
    keys = (*_EVALUATION, "train.stop_at")
    values = config_values(config).items()
    deciding = {key: value for key, value in values if matters(key) or key.startswith(keys)}
    names = sorted(f"{task.name} {task.version}".strip() for task in find_tasks(tasks))
    return fingerprint({**deciding, "tasks": names})


def last_step(config: ConfigDict) -> int:
    return min(config.train.stop_at or config.train.steps, config.train.steps)


def earlier_checkpoints(config: ConfigDict, tasks: Sequence[str]) -> int:
    """About how many checkpoints before the last are graded, for accuracy over training."""
    train = config.train
    if not train.keep_every or "accuracy" not in tasks:
        return 0
    return (last_step(config) - 1) // train.keep_every + train.keep_last - 1


def stages(
    config: ConfigDict, tasks: Sequence[str], path: epath.Path, recompute: bool = False
) -> list[Stage]:
    """Those that may have work left. Each resumes by itself."""
    workdir, values, defaults = f"--workdir={path}", flatten(config), flatten(base.get_config())
    changed = {key: value for key, value in values.items() if value != defaults.get(key)}
    # All of them, since a trained run's config.json keeps the values that it started with.
    evaluation = {key: value for key, value in values.items() if key.startswith(_EVALUATION)}
    evaluation |= {key: value for key, value in changed.items() if key in _MEMORY}
    # The run's block is the one that the user's own config names, or the sweep would be refused.
    todo, options = [], ["--trust-code"] * bool(config.model.block) + ["--recompute"] * recompute
    if max(Run(path, config).steps(), default=0) < last_step(config):
        # To the trainer a flag means that the user asked for it.
        going_on = continuing(Run(path, config)).config
        changed |= {key: going_on[key] for key in KEEP_KEYS}
        todo.append(Stage("train", ["train", workdir, "--config=base", *_flags(changed)]))
    if earlier_checkpoints(config, tasks):
        flags = _flags(evaluation | {"eval.decoders": config.eval.decoders[:1]})
        todo.append(
            Stage("history", ["eval", workdir, "--tasks=accuracy", "--step=all", *options, *flags])
        )
    flags = [f"--tasks={','.join(tasks)}", *options, *_flags(evaluation)]
    return [*todo, Stage("eval", ["eval", workdir, *flags])]


def _flags(values: Mapping[str, Any]) -> list[str]:
    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)

    return [f"--config.{key}={text(value)}" for key, value in values.items()]

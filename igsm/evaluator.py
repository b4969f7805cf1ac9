"""The evaluator. It needs only a run directory, and never imports the trainer."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from igsm.data.reach import check_reach
from igsm.errors import UserError
from igsm.evaluation.accuracy import accuracy
from igsm.evaluation.decoding import Decoder
from igsm.evaluation.memory import rows_to_decode
from igsm.evaluation.planning import planning
from igsm.evaluation.settings import (
    accuracy_sets,
    decoders,
    plain_set,
    planning_sets,
    validate_eval,
)
from igsm.evaluation.subject import Subject, shared_capacity
from igsm.probing import Probe
from igsm.probing.causal import first_step_patching
from igsm.probing.layers import layer_by_layer
from igsm.probing.memory import rows_to_read, split_for_fitting
from igsm.probing.mistakes import along_mistakes
from igsm.probing.settings import (
    layer_sets,
    mistake_sets,
    named_probes,
    patching_sets,
    probe_sets,
    validate_probe,
)
from igsm.probing.streams import widest_row
from igsm.probing.tables import linear_probes, v_probes
from igsm.runs.config import flatten, with_overrides
from igsm.runs.hardware import Hardware, hardware_of
from igsm.runs.mesh import make_mesh
from igsm.runs.results import Line
from igsm.runs.run import Run
from igsm.runs.runtime import on_main
from ml_collections_configs import base

__all__ = ["TASKS", "evaluate", "evaluate_each"]

logger = logging.getLogger(__name__)

_SETS = {
    "accuracy": accuracy_sets,
    "planning": planning_sets,
    "linear": probe_sets,
    "probes": probe_sets,
    "layers": layer_sets,
    "mistakes": mistake_sets,
    "patching": patching_sets,
}
TASKS = tuple(_SETS)
DEFAULT_TASKS = ("accuracy", "linear")
_POLL_SECONDS = 2.0

Results = dict[str, list[Line]]


def validate(config: ConfigDict, tasks: Sequence[str] = DEFAULT_TASKS) -> None:
    """Raises UserError for a wrong task, or `eval` or `probe` key. It touches no device."""
    for task in tasks or [""]:
        if task not in TASKS:
            raise UserError(f"no task {task!r}; choose from {', '.join(TASKS)}")
    validate_eval(config)
    if set(tasks) - {"accuracy", "planning"}:
        validate_probe(config)


def evaluation_config(run: Run, overrides: Mapping[str, Any] | None) -> ConfigDict:
    """The run's config with other `eval`, `probe` or `mesh` keys. Weights are whole by default."""
    # The trainer's `mesh` keys were for its devices, which these need not be.
    mesh = flatten({"mesh": base.get_config().mesh})
    config = with_overrides(run.config, {**mesh, **(overrides or {})})
    for key in overrides or {}:
        if key.partition(".")[0] not in ("eval", "probe", "mesh"):
            raise UserError(f"{key} belongs to the run; only eval, probe and mesh keys can change")
    return config


def check_sets(config: ConfigDict, tasks: Sequence[str]) -> None:
    """Raises UserError for a set that the generator cannot draw from."""
    for problems in dict.fromkeys(each for task in tasks for each in _SETS[task](config)):
        try:
            check_reach(problems, shared_capacity(config, problems))
        except UserError as error:
            raise UserError(f"{error} in eval.ops, probe.ops or their like") from None


def check_memory(config: ConfigDict, tasks: Sequence[str], hardware: Hardware) -> None:
    """Raises UserError for a task that does not fit these devices, however it is split."""
    used = decoders(config) if "accuracy" in tasks else []
    for decoder in used + [Decoder()] * bool({"planning", "mistakes"} & set(tasks)):
        rows_to_decode(config, hardware, decoder, config.eval.problems)
    for task in set(tasks) & {"linear", "probes", "layers", "mistakes"}:
        rows_to_read(config, hardware, max(widest_row(config, x) for x in _SETS[task](config)))
        if (config.probe.layer_method if task == "layers" else task) != "linear":
            split_for_fitting(config, hardware, widest_row(config, plain_set(config)))


def evaluate(
    workdir: epath.PathLike,
    tasks: Sequence[str] = DEFAULT_TASKS,
    *,
    step: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    probes: Sequence[Probe] = (),
) -> Results:
    """Each task's result lines for the checkpoint at `step`, or the newest.

    They are also stored in the run directory, and reused from there. `probes` replace those of
    `probe.names` in the tasks "probes" and "linear". All processes must call it.
    """
    run = Run.open(workdir)
    config = evaluation_config(run, overrides)
    validate(config, tasks)
    if len({probe.name for probe in probes}) < len(probes):
        raise UserError("two probes have the same name; give each its own")
    mesh = make_mesh(config.mesh.fsdp)
    check_memory(config, tasks, hardware_of(config, mesh))
    subject = Subject(run, config, mesh, run.load(mesh, step))
    logger.info("Evaluating step %d of %s", subject.checkpoint.step, run.path)
    check_sets(config, tasks)
    runners = {
        "accuracy": lambda: accuracy(subject),
        "planning": lambda: planning(subject),
        "linear": lambda: linear_probes(subject, probes or named_probes(config)),
        "probes": lambda: v_probes(subject, probes or named_probes(config)),
        "layers": lambda: layer_by_layer(subject),
        "mistakes": lambda: along_mistakes(subject),
        "patching": lambda: first_step_patching(subject),
    }
    return {task: runners[task]() for task in tasks}


def _wait() -> None:
    time.sleep(_POLL_SECONDS)


def evaluate_each(
    workdir: epath.PathLike,
    tasks: Sequence[str] = DEFAULT_TASKS,
    *,
    follow: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> Iterator[Results]:
    """`evaluate` on every kept checkpoint; with `follow`, on new ones too while a trainer lives."""
    run, last = Run.open(workdir), -1
    validate(evaluation_config(run, overrides), tasks)
    while True:
        # Asked before the steps are listed, so that a trainer's last save is not missed.
        waiting = follow and on_main(run.has_live_trainer)
        if later := [step for step in on_main(run.steps) if step > last]:
            last = later[0]
            try:
                yield evaluate(workdir, tasks, step=last, overrides=overrides)
            except UserError:
                if last in on_main(run.steps):
                    raise
                logger.info("The trainer removed step %d before it was read", last)
        elif waiting:
            _wait()
        else:
            on_main(run.find_step)  # names a run that has no checkpoint at all
            return

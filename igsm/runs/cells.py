"""Records and reads the state of each cell in a sweep's directory.

A cell's *goal* is a hash of all that it is to do; the files call it "plan". `sweep.json` lists the
goals. A cell's `ending.json` says how its last attempt ended, and counts only for its goal.
"""

import enum
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs import files, lease
from igsm.runs.lease import locked
from igsm.runs.measurements import Measurements, Stored, newest
from igsm.runs.run import Run

MANIFEST, ENDING, LEASE, REPORT = "sweep.json", "ending.json", "sweep-lease.json", "report"
CELL = "cell:"  # starts a `train.init_from` or `train.continue_from` that names another cell


class State(enum.StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    UNFINISHED = "unfinished"
    FAILED = "failed"
    FINISHED = "finished"


class Status(NamedTuple):
    name: str
    path: epath.Path
    state: State
    progress: str = ""  # logged steps of all steps
    detail: str = ""


def source_cell(config: ConfigDict) -> str:
    """The name of the cell that this one starts from, if any."""
    source = config.train.continue_from or config.train.init_from
    return source.removeprefix(CELL) if source.startswith(CELL) else ""


def source_path(source: str, workdir: epath.Path) -> epath.Path:
    """Of the run that another, in `workdir`, starts from. A cell lies beside it."""
    if source.startswith(CELL):
        return workdir.parent / source.removeprefix(CELL)
    return files.resolve(source)


def read_json(path: epath.Path) -> dict[str, Any]:
    """The file's object, which is empty if there is no such file."""
    try:
        return dict(files.read_whole(path, json.loads))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged; remove it, and run the command again") from error


def results_of_run(run: Run, step: int, task: str) -> list[Stored]:
    """A task's measurements of this run's weights, oldest first. It needs no checkpoint."""
    every = Measurements(run.results_folder(step), task).every()
    owned = {id_ for id_ in {stored.checkpoint for stored in every} if run.owns(step, id_)}
    return [stored for stored in every if stored.checkpoint in owned]


def record_goals(path: epath.Path, goals: Mapping[str, str]) -> None:
    """Other sweeps' cells stay in the manifest, unless their directories are gone."""

    def merged() -> dict[str, str]:
        stored = read_json(path / MANIFEST).items()
        return dict(goals) | {
            name: goal for name, goal in stored if name not in goals and (path / name).exists()
        }

    # Only on a change: an array's jobs all come here at once, and a bucket limits writes.
    if merged() != read_json(path / MANIFEST):
        with locked(path):
            files.write_atomically(path / MANIFEST, json.dumps(merged(), indent=2) + "\n")


def record_failure(path: epath.Path, goal: str, cause: str) -> None:
    files.write_atomically(path / ENDING, json.dumps({"plan": goal, "failure": cause}))


def record_success(path: epath.Path, goal: str, tasks: Iterable[str]) -> None:
    run = Run.open(path)
    step = run.find_step()
    results = {task: sorted(_stamps(newest(results_of_run(run, step, task)))) for task in tasks}
    ending = {"plan": goal, "step": step, "results": results}
    files.write_atomically(path / ENDING, json.dumps(ending))


def is_finished(path: epath.Path, goal: str) -> bool:
    """Whether the goal was reached, and its results are all still there."""
    ending = read_json(path / ENDING)
    if ending.get("plan") != goal or "results" not in ending:
        return False
    run = Run.open(path)
    return all(
        _stamps(results_of_run(run, ending["step"], task)).issuperset(stamps)
        for task, stamps in ending["results"].items()
    )


def status(workdir: epath.PathLike) -> list[Status]:
    """Of a run, or of a sweep's cells and then any other run in its directory."""
    path = files.resolve(workdir)
    if (path / "config.json").exists():
        return [_status(path, None)]
    goals = read_json(path / MANIFEST)
    children = path.iterdir() if path.is_dir() else []
    runs = sorted(child.name for child in children if (child / "config.json").exists())
    if not goals and not runs:
        raise UserError(f"{path} holds no run and no sweep; give the --workdir of one")
    return [_status(path / name, goals.get(name)) for name in dict.fromkeys([*goals, *runs])]


def _stamps(measurements: Iterable[Stored]) -> set[str]:
    """Without the code: a cell stays finished whatever code measured it."""
    return {f"{each.checkpoint} {each.lines[0]['settings']}" for each in measurements}


def _status(path: epath.Path, goal: str | None) -> Status:
    try:
        run = Run.open(path) if (path / "config.json").exists() else None
        step = max((line["step"] for line in run.metrics()), default=0) if run else 0
        progress = f"{step:,}/{run.config.train.steps:,}" if run else ""
        ending = read_json(path / ENDING)
        goal = goal or ending.get("plan")  # of a cell that is looked at by itself
        if lease.is_held(path / LEASE) or Run(path, ConfigDict()).has_live_trainer():
            return Status(path.name, path, State.RUNNING, progress)
        if ending.get("plan") == goal and "failure" in ending:
            return Status(path.name, path, State.FAILED, progress, ending["failure"])
        if run is None:
            return Status(path.name, path, State.WAITING)
        done = is_finished(path, goal) if goal else step >= run.config.train.steps
        return Status(path.name, path, State.FINISHED if done else State.UNFINISHED, progress)
    except UserError as error:  # one damaged cell must not hide the others
        return Status(path.name, path, State.FAILED, detail=str(error))

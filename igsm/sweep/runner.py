"""Runs a sweep's cells to their end, from wherever each stands. Process 0 decides."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import json
import logging
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from igsm.errors import UserError
from igsm.runs import cells, checkpoints, files
from igsm.runs.cells import State
from igsm.runs.config import is_unset, with_old_defaults
from igsm.runs.config.pinned_code import pinned_everywhere
from igsm.runs.lease import Lease, is_held
from igsm.runs.mesh.processes import Cluster, exchange, is_main_process, on_main, together
from igsm.runs.run import Run
from igsm.sweep import peers, stored_cells
from igsm.sweep.chains import require_sources, sources_of
from igsm.sweep.grid import Cell, Sweep, blaming, select, validate
from igsm.sweep.launcher import Launcher, Stop
from igsm.sweep.slots import Slot, check_slots
from igsm.sweep.stages import Stage, check_stage, goal_hash, is_trained, stages
from igsm.tasks import find_tasks
from igsm.training import signals
from igsm.training.init_from import shared_copy
from igsm.training.resuming import require_weights

logger = logging.getLogger(__name__)

_CHECKED = "checked.json"
_POLL_SECONDS = 1.0
_SOURCES = "_init_from"  # no cell can have this name


class Summary(NamedTuple):
    states: dict[str, State]  # "running" is a cell that another process is working on
    failures: dict[str, str]  # each failed cell's cause
    signal: int  # that stopped the sweep, or 0


class _Refused(UserError):
    """A worker would not start on this host, which is no fault of a cell's."""


def run_sweep(
    sweep: Sweep,
    workdir: epath.PathLike,
    *,
    index: int | Iterable[int] | None = None,
    slots: Sequence[Slot] = (),
    cluster: Cluster = Cluster(),  # noqa: B008 - frozen
    only: str | None = None,
    recompute: bool = False,
) -> Summary:
    """Starts or resumes the sweep in `workdir`, or the cells that `index` and `only` select.

    One cell runs in each of `slots`, or else one at a time on all devices. This process leaves the
    devices alone. Failures, SIGTERM and Ctrl-C raise nothing, so look at the summary. With
    `recompute`, every cell is evaluated anew, though none is trained anew. A cell that starts
    from another waits for it, and runs it first if nobody else is doing so.
    """
    if not isinstance(sweep, Sweep):
        raise UserError(f"run_sweep takes a Sweep, as igsm.sweep.load_sweep gives, not {sweep!r}")
    validate(sweep)
    require_sources(sweep.cells)
    if slots and (cluster.distributed or cluster.coordinator):
        raise UserError(
            "--gpus, --chips and --cores share out one host; for several, give each an --index"
        )
    check_slots(slots)
    numbers = select(sweep, index, only)
    stop, slots = Stop(), slots or [Slot()]
    launchers = [Launcher(slot, len(slots), cluster, stop) for slot in slots]
    with peers.joined(cluster), signals.handled(stop.request):
        path = files.resolve(workdir)
        old = on_main(lambda: stored_cells.old_defaults(sweep, path))
        if kept := [key for key in old if any(is_unset(x.config, key) for x in sweep.cells)]:
            logger.warning("Going on with this sweep's earlier defaults of %s", ", ".join(kept))
        sweep = dataclasses.replace(sweep, cells=[_settled(cell, old) for cell in sweep.cells])
        chosen = [sweep.cells[number] for number in numbers]
        try:
            return _Runner(sweep, path, chosen, stop, recompute).run(launchers)
        finally:
            for launcher in launchers:
                launcher.close(gently=False)  # only an error leaves a worker until here


def _settled(cell: Cell, old_defaults: Mapping[str, Any]) -> Cell:
    """Pinned now, so that an edit of a block's file during the sweep reaches no cell."""
    with blaming(cell.name):
        return Cell(cell.name, pinned_everywhere(with_old_defaults(cell.config, old_defaults)))


def _starts_from_outside(cell: Cell) -> bool:
    train = cell.config.train
    return bool(train.init_from) and not (train.continue_from or cells.source_cell(cell.config))


class _Runner:
    def __init__(
        self,
        sweep: Sweep,
        path: epath.Path,
        chosen: Sequence[Cell],
        stop: Stop,
        recompute: bool,
    ) -> None:
        self._stop, self._tasks, self._path, self._chosen = stop, sweep.tasks, path, chosen
        self._recompute = recompute
        self._sources = {cell.name: sources_of(cell, sweep.cells) for cell in sweep.cells}
        self._goals = {name: goal_hash(config, sweep.tasks) for name, config in sweep.cells}
        self._states = {cell.name: State.UNFINISHED for cell in chosen}
        self._ended: dict[str, State] = {}  # those that this process has had its turn at
        self._failures: dict[str, str] = {}

    def run(self, launchers: Sequence[Launcher]) -> Summary:
        wanted = json.dumps([self._goals, list(self._states), str(self._path)])
        if len(set(exchange(wanted))) > 1:
            raise UserError("the processes have different sweeps; give all of them the same flags")
        on_main(lambda: stored_cells.require_alike(self._with_sources(self._chosen), self._path))
        self._states |= dict.fromkeys(on_main(self._finished), State.FINISHED)
        todo = [cell for cell in self._chosen if self._states[cell.name] != State.FINISHED]
        logger.info("%d of %d cell(s) to run in %s", len(todo), len(self._chosen), self._path)
        if finished := len(self._chosen) - len(todo):
            logger.info("%d finished cell(s) keep their results; see --recompute", finished)
        self._preflight(self._with_sources(todo), launchers)
        on_main(lambda: cells.record_goals(self._path, self._goals))
        self._share_out(sorted(todo, key=lambda cell: len(self._sources[cell.name])), launchers)
        self._stop.is_requested()
        states = {name: self._ended.get(name, state) for name, state in self._states.items()}
        return Summary(states, self._failures, self._stop.signal)

    def _with_sources(self, chosen: Sequence[Cell]) -> list[Cell]:
        every = (each for cell in chosen for each in (cell, *self._sources[cell.name]))
        return list({cell.name: cell for cell in every}.values())

    def _is_finished(self, name: str) -> bool:
        path = self._path / name
        # Without its weights a cell could only be trained anew, which was not asked for.
        if self._recompute and checkpoints.list_steps(path / "checkpoints"):
            return False
        return cells.is_finished(path, self._goals[name])

    def _finished(self) -> list[str]:
        finished = []
        for name in self._states:
            with contextlib.suppress(UserError):  # its stages will name the damage
                if self._is_finished(name):
                    finished.append(name)
        return finished

    def _preflight(self, todo: Sequence[Cell], launchers: Sequence[Launcher]) -> None:
        def is_checked(name: str) -> bool:
            return cells.read_json(self._path / name / _CHECKED).get("plan") == self._goals[name]

        def mark_checked() -> None:
            for name in names:
                content = json.dumps({"plan": self._goals[name]})
                files.write_atomically(self._path / name / _CHECKED, content)

        names = on_main(lambda: [name for name, _ in todo if not is_checked(name)])
        if not names:
            return
        logger.info("Checking %d cell(s) against the devices and the generator", len(names))
        stage = check_stage([cell for cell in todo if cell.name in names], self._tasks)
        by_size = {(len(x.slot.gpus), len(x.slot.chips)): x for x in reversed(launchers)}
        for launcher in by_size.values():
            ending = launcher.run(stage, stage.name, logs=None)
            if ending.stopped:
                return
            if ending.mistake:
                raise UserError(ending.failure)
            if ending.failure:
                raise ChildProcessError(f"could not check the cells: {ending.failure}")
        on_main(mark_checked)

    def _share_out(self, todo: Sequence[Cell], launchers: Sequence[Launcher]) -> None:
        """A thread for each slot. With several hosts there is one, so their calls stay in step."""
        waiting = collections.deque(todo)

        def next_cell() -> Cell | None:
            with contextlib.suppress(IndexError):
                return None if self._stop.is_requested() else waiting.popleft()
            return None

        def work(launcher: Launcher) -> None:
            try:
                while cell := next_cell():
                    self._states[cell.name] = self._run_once(cell, launcher)
                launcher.close()  # its devices are free while the other slots finish
            except BaseException:
                self._stop.request(signal.SIGTERM)  # the other slots save and leave
                raise

        with concurrent.futures.ThreadPoolExecutor(len(launchers), "slot") as threads:
            jobs = [threads.submit(work, launcher) for launcher in launchers]
            # Python handles a signal only when the main thread wakes.
            while concurrent.futures.wait(jobs, timeout=0.2).not_done:
                pass
        for job in jobs:
            job.result()

    def _run_once(self, cell: Cell, launcher: Launcher) -> State:
        if cell.name not in self._ended:
            state = self._await_source(cell, launcher) or self._claim_and_run(cell, launcher)
            if state == State.RUNNING:
                return state
            self._ended[cell.name] = state
        return self._ended[cell.name]

    def _await_source(self, cell: Cell, launcher: Launcher) -> State | None:
        """None once the cell can start, or else the state that its source leaves it in."""
        if not self._sources[cell.name] or on_main(Run(self._path / cell.name, cell.config).steps):
            return None
        source = self._sources[cell.name][0]
        run, state = Run(self._path / source.name, source.config), None

        def is_busy() -> bool:
            return is_held(run.path / cells.LEASE) or run.has_live_trainer()

        while not on_main(run.is_finished) and state != State.FINISHED:
            if state == State.FAILED:
                return self._record_failure(cell, f"it starts from {source.name}, which failed")
            if state == State.UNFINISHED or self._stop.is_requested():
                return State.UNFINISHED
            if not on_main(is_busy):
                state = self._run_once(source, launcher)
                continue
            if state is None:
                logger.info("[%s] Waiting for %s", cell.name, source.name)
            state = State.RUNNING
            time.sleep(_POLL_SECONDS)
        return None

    def _claim_and_run(self, cell: Cell, launcher: Launcher) -> State:
        path = self._path / cell.name
        try:
            lease = together(lambda: Lease(path / cells.LEASE) if is_main_process() else None)
        except UserError:
            logger.info("[%s] Another sweep is working on it", cell.name)
            return State.RUNNING
        try:
            if cause := on_main(lambda: self._why_it_cannot_go_on(cell)):
                # Its ending stays, so that it is finished again under its old goal.
                return self._failed(cell, cause)
            return self._run_cell(cell, launcher)
        except _Refused:
            raise
        except UserError as error:
            return self._record_failure(cell, str(error))
        finally:
            if lease:
                lease.release()

    def _record_failure(self, cell: Cell, cause: str) -> State:
        on_main(lambda: cells.record_failure(self._path / cell.name, self._goals[cell.name], cause))
        return self._failed(cell, cause)

    def _failed(self, cell: Cell, cause: str) -> State:
        self._failures[cell.name] = cause
        logger.info("[%s] Failed: %s", cell.name, cause)
        return State.FAILED

    def _why_it_cannot_go_on(self, cell: Cell) -> str:
        path = self._path / cell.name
        try:
            if (path / "config.json").exists() and not self._is_finished(cell.name):
                require_weights(Run.open(path))
        except UserError as error:
            return str(error)
        return ""

    def _run_cell(self, cell: Cell, launcher: Launcher) -> State:
        """Raises UserError if it fails."""
        path, goal = self._path / cell.name, self._goals[cell.name]
        if on_main(lambda: self._is_finished(cell.name)):  # by another sweep, meanwhile
            return State.FINISHED
        if on_main(Run(path, cell.config).has_live_trainer):
            logger.info("[%s] Another trainer is working on it", cell.name)
            return State.RUNNING
        on_main(lambda: (path / cells.ENDING).unlink(missing_ok=True))
        for fields in on_main(lambda: stages(cell.config, self._tasks, path, self._recompute)):
            stage = Stage(*fields)
            if _starts_from_outside(cell) and not on_main(Run(path, cell.config).steps):
                stage.arguments["source_copy"] = shared_copy(cell.config, self._path / _SOURCES)
            logger.info("[%s] Stage: %s", cell.name, stage.name)
            ending = launcher.run(stage, cell.name, path / "logs")
            if ending.stopped:
                return State.UNFINISHED
            if ending.mistake and ending.at_start:
                raise _Refused(ending.failure)
            if ending.failure:
                raise UserError(f"{stage.name}: {ending.failure}")
            if stage.name == "train" and not on_main(lambda: is_trained(cell.config, path)):
                logger.info("[%s] Paused before its last step; run the sweep again", cell.name)
                return State.UNFINISHED
        names = [task.name for task in find_tasks(self._tasks)]
        on_main(lambda: cells.record_success(path, goal, names))
        logger.info("[%s] Finished", cell.name)
        return State.FINISHED

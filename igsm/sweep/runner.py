"""Runs a sweep's cells to their end, from wherever each stands. Process 0 decides."""

import concurrent.futures
import contextlib
import dataclasses
import json
import logging
import os
import queue
import signal
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from etils import epath

from igsm.errors import UserError
from igsm.runs import cells, checkpoints, files
from igsm.runs.cells import State
from igsm.runs.config import describe, differences
from igsm.runs.lease import Lease
from igsm.runs.run import Run
from igsm.runs.runtime import Cluster, exchange, is_main_process, on_main, together
from igsm.runs.user_block import pinned_everywhere
from igsm.sweep import peers, preflight
from igsm.sweep.children import Launcher, Slot
from igsm.sweep.grid import Cell, Sweep, blaming, select, validate
from igsm.sweep.stages import Stage, plan, stages
from igsm.tasks import find_tasks
from igsm.training import signals
from igsm.training.resuming import require_weights

logger = logging.getLogger(__name__)

_CHECKED = "checked.json"


class Summary(NamedTuple):
    states: dict[str, State]  # "running" is a cell that another process is working on
    failures: dict[str, str]  # each failed cell's cause
    signal: int  # that stopped the sweep, or 0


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
    `recompute`, every cell is evaluated anew, though none is trained anew.
    """
    validate(sweep)
    _check_slots(slots, cluster)
    numbers = select(sweep, index, only)
    launcher = Launcher(cluster, side_by_side=max(1, len(slots)))
    with peers.joined(cluster), signals.handled(launcher.request_stop):
        # Once, so that an edit of a block's file during the sweep reaches none of its cells.
        sweep = dataclasses.replace(sweep, cells=[_pinned(cell) for cell in sweep.cells])
        chosen = [sweep.cells[number] for number in numbers]
        runner = _Runner(sweep, files.resolve(workdir), chosen, launcher, recompute)
        return runner.run(slots or [Slot()])


def _pinned(cell: Cell) -> Cell:
    with blaming(cell.name):
        return Cell(cell.name, pinned_everywhere(cell.config))


def _check_slots(slots: Sequence[Slot], cluster: Cluster) -> None:
    if slots and (cluster.distributed or cluster.coordinator):
        raise UserError("--gpus and --cores share out one host; for several, give each an --index")
    gpus = [gpu for slot in slots for gpu in slot.gpus]
    if len(set(gpus)) < len(gpus):
        raise UserError("a GPU is named twice; give each to one cell at a time")
    if cores := {core for slot in slots for core in slot.cores}:
        if not hasattr(os, "sched_getaffinity"):
            raise UserError("--cores needs Linux; start the sweep several times instead")
        if not cores <= (usable := os.sched_getaffinity(0)):
            raise UserError(f"there is no core {min(cores - usable)} here; use {sorted(usable)}")


class _Runner:
    def __init__(
        self,
        sweep: Sweep,
        path: epath.Path,
        chosen: Sequence[Cell],
        launcher: Launcher,
        recompute: bool,
    ) -> None:
        self.launcher, self._tasks, self._path, self._chosen = launcher, sweep.tasks, path, chosen
        self._recompute = recompute
        self._plans = {name: plan(config, sweep.tasks) for name, config in sweep.cells}
        self._states = {cell.name: State.UNFINISHED for cell in chosen}
        self._failures: dict[str, str] = {}

    def run(self, slots: Sequence[Slot]) -> Summary:
        wanted = json.dumps([self._plans, list(self._states), str(self._path)])
        if len(set(exchange(wanted))) > 1:
            raise UserError("the processes have different sweeps; give all of them the same flags")
        on_main(self._check_directory)
        self._states |= dict.fromkeys(on_main(self._finished), State.FINISHED)
        todo = [cell for cell in self._chosen if self._states[cell.name] != State.FINISHED]
        logger.info("%d of %d cell(s) to run in %s", len(todo), len(self._chosen), self._path)
        if finished := len(self._chosen) - len(todo):
            logger.info("The results of %d finished cell(s) are reused; see --recompute", finished)
        self._preflight(todo, slots)
        on_main(self._write_manifest)
        self._share_out(todo, slots)
        self.launcher.is_stopping()
        return Summary(self._states, self._failures, self.launcher.stop)

    def _check_directory(self) -> None:
        if self._path.is_file() or (self._path / "config.json").exists():
            raise UserError(f"{self._path} is a file or a single run; use another --workdir")
        for name, config in self._chosen:
            if (self._path / name / "config.json").exists():
                with blaming(name):
                    changes = differences(Run.open(self._path / name).config, config)
                if changes:
                    raise UserError(
                        f"{self._path / name} holds a run whose {describe(changes)}; "
                        "restore those values, remove that cell, or use another --workdir"
                    )

    def _is_finished(self, name: str) -> bool:
        path = self._path / name
        # Without its weights a cell could only be trained anew, which was not asked for.
        if self._recompute and checkpoints.list_steps(path / "checkpoints"):
            return False
        return cells.is_finished(path, self._plans[name])

    def _finished(self) -> list[str]:
        finished = []
        for name in self._states:
            with contextlib.suppress(UserError):  # its stages will name the damage
                if self._is_finished(name):
                    finished.append(name)
        return finished

    def _write_manifest(self) -> None:
        # Only on a change: an array's jobs all come here at once, and a bucket limits writes.
        path, content = self._path / cells.MANIFEST, json.dumps(self._plans, indent=2) + "\n"
        if not path.exists() or path.read_text() != content:
            files.write_atomically(path, content)

    def _preflight(self, todo: Sequence[Cell], slots: Sequence[Slot]) -> None:
        def is_checked(name: str) -> bool:
            return cells.read_json(self._path / name / _CHECKED).get("plan") == self._plans[name]

        def mark_checked() -> None:
            for name in names:
                content = json.dumps({"plan": self._plans[name]})
                files.write_atomically(self._path / name / _CHECKED, content)

        names = on_main(lambda: [name for name, _ in todo if not is_checked(name)])
        if not names:
            return
        logger.info("Checking %d cell(s) against the devices and the generator", len(names))
        unchecked = [cell for cell in todo if cell.name in names]
        with tempfile.TemporaryDirectory() as folder:
            stage = preflight.stage(unchecked, self._tasks, Path(folder) / "cells.json")
            for slot in {len(slot.gpus): slot for slot in slots}.values():  # one of each size
                ending = self.launcher.run(stage, slot, stage.name, logs=None)
                if ending.stopped:
                    return
                if ending.mistake:
                    raise UserError(ending.failure)
                if ending.failure:
                    raise ChildProcessError(f"could not check the cells: {ending.failure}")
        on_main(mark_checked)

    def _share_out(self, todo: Sequence[Cell], slots: Sequence[Slot]) -> None:
        """A thread for each slot. With several hosts there is one, so their calls stay in step."""
        free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
        for slot in slots:
            free.put(slot)

        def work(cell: Cell) -> None:
            slot = free.get()
            try:
                if not self.launcher.is_stopping():
                    self._states[cell.name] = self._claim_and_run(cell, slot)
            except BaseException:
                self.launcher.request_stop(signal.SIGTERM)  # the other slots save and leave
                raise
            finally:
                free.put(slot)

        with concurrent.futures.ThreadPoolExecutor(len(slots), "cell") as threads:
            jobs = [threads.submit(work, cell) for cell in todo]
            # Python handles a signal only when the main thread wakes.
            while concurrent.futures.wait(jobs, timeout=0.2).not_done:
                pass
        for job in jobs:
            job.result()

    def _claim_and_run(self, cell: Cell, slot: Slot) -> State:
        path = self._path / cell.name
        try:
            lease = together(lambda: Lease(path / cells.LEASE) if is_main_process() else None)
        except UserError:
            logger.info("[%s] Another sweep is working on it", cell.name)
            return State.RUNNING
        try:
            if cause := on_main(lambda: self._why_it_cannot_go_on(cell)):
                # Its ending stays, so that it is finished again under its old plan.
                return self._failed(cell, cause)
            return self._run_cell(cell, slot)
        except UserError as error:
            cause = str(error)
            on_main(lambda: cells.record_failure(path, self._plans[cell.name], cause))
            return self._failed(cell, cause)
        finally:
            if lease:
                lease.release()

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

    def _run_cell(self, cell: Cell, slot: Slot) -> State:
        """Raises UserError if it fails."""
        path, planned = self._path / cell.name, self._plans[cell.name]
        if on_main(lambda: self._is_finished(cell.name)):  # by another sweep, meanwhile
            return State.FINISHED
        if on_main(Run(path, cell.config).has_live_trainer):
            logger.info("[%s] Another trainer is working on it", cell.name)
            return State.RUNNING
        on_main(lambda: (path / cells.ENDING).unlink(missing_ok=True))
        for name, arguments in on_main(
            lambda: stages(cell.config, self._tasks, path, self._recompute)
        ):
            logger.info("[%s] Stage: %s", cell.name, name)
            ending = self.launcher.run(Stage(name, arguments), slot, cell.name, path / "logs")
            if ending.stopped:
                return State.UNFINISHED
            if ending.failure:
                raise UserError(f"{name}: {ending.failure}")
        names = [task.name for task in find_tasks(self._tasks)]
        on_main(lambda: cells.record_success(path, planned, names))
        logger.info("[%s] Finished", cell.name)
        return State.FINISHED

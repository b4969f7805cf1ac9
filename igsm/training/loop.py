"""The training loop, from a new or resumed state to the last step."""

import contextlib
import enum
import logging
import math
import signal
import time
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.data.rows import check_context
from igsm.errors import UserError, WorkFailed
from igsm.runs import files
from igsm.runs.checkpoints import Saver
from igsm.runs.config import pinned_code, user_block
from igsm.runs.config.settings import decay_start, last_step, model_config, problem_set, validate
from igsm.runs.lease import Lease
from igsm.runs.mesh import batch_sharding, make_mesh, place, replicated
from igsm.runs.mesh.hardware import Hardware, hardware_of
from igsm.runs.mesh.memory.training import Split, splits_that_fit
from igsm.runs.mesh.processes import exchange, is_main_process, on_main, together
from igsm.runs.run import Run
from igsm.tasks.validation import DEFAULT_TASKS, require_evaluable
from igsm.training import signals
from igsm.training.batches import Batches
from igsm.training.compiling import compile_step, describe
from igsm.training.monitor import accuracy_monitor, monitor_rows
from igsm.training.progress import OnLog, Progress
from igsm.training.resuming import require_same_data, step_to_resume, with_stored_settings
from igsm.training.start import prepare_directory, record_start
from igsm.training.starting_point import check_source, starting_point
from igsm.training.state import TrainState, restore_state, state_shapes
from igsm.training.step import check_users_functions
from models import Transformer

logger = logging.getLogger(__name__)

Monitor = Callable[[Transformer], Mapping[str, float]]


class Outcome(enum.Enum):
    FINISHED = "finished"
    PAUSED = "paused"  # at train.stop_at, or after train.max_minutes
    PREEMPTED = "preempted"  # by SIGTERM
    INTERRUPTED = "interrupted"  # by Ctrl-C


class _Request(enum.IntEnum):
    """What one process asks of all. The highest counts."""

    NONE = 0
    SAVE = 1
    PAUSE = 2
    INTERRUPT = 3
    PREEMPT = 4


class TrainingError(WorkFailed):
    """The run cannot go on. Its checkpoints are untouched."""


def train(
    config: ConfigDict,
    workdir: epath.PathLike,
    monitor: Monitor | None = None,
    mesh: Mesh | None = None,
    *,
    on_log: OnLog | None = None,
) -> Outcome:
    """Starts or resumes the run in `workdir`. All processes must call it.

    Every `train.eval_every` steps, all of them call `monitor(model)`, whose values join that
    step's metrics. By default it measures accuracy. It must not keep the model, which the next
    step overwrites. The mesh is by default of all devices. The main process calls `on_log(line)`
    with each line that it adds to `metrics.jsonl`.

    Ctrl-C saves and raises KeyboardInterrupt, and SIGTERM saves and raises SystemExit(75), so that
    a script does not go on with a model that is half trained.
    """
    outcome = train_until_stopped(config, workdir, monitor, mesh, on_log=on_log)
    if outcome is Outcome.INTERRUPTED:
        raise KeyboardInterrupt
    if outcome is Outcome.PREEMPTED:
        raise SystemExit(signals.RUN_AGAIN)
    return outcome


def train_until_stopped(
    config: ConfigDict,
    workdir: epath.PathLike,
    monitor: Monitor | None = None,
    mesh: Mesh | None = None,
    source_copy: str = "",
    tasks: Sequence[str] = DEFAULT_TASKS,
    on_log: OnLog | None = None,
) -> Outcome:
    """`train`, with a signal as an outcome.

    `source_copy` stands in for `train.init_from`. A new run is refused if it could not be
    evaluated with `tasks`.
    """
    began = time.monotonic()
    if not isinstance(config, ConfigDict):
        raise UserError(f"train takes a config, as load_config gives, and not {config!r}")
    if not all(callable(each) for each in (monitor, on_log) if each is not None):
        raise UserError("train's `monitor` and `on_log` must be functions")
    run = with_stored_settings(Run(files.resolve(workdir), config))
    validate(run.config)
    config = pinned_code.pinned_everywhere(run.config)
    if len(set(exchange(config.to_json()))) > 1:
        raise UserError("the processes have different configs; give all of them the same flags")
    run = with_stored_settings(Run(run.path, config))  # again, for the run's own names
    config, mesh = run.config, mesh or make_mesh(config.mesh.fsdp)
    hardware = hardware_of(config, mesh)

    saved = on_main(lambda: step_to_resume(run))
    if saved is not None and saved >= last_step(config):
        _name_any_damage(run, mesh, saved)
        outcome = _outcome(config, saved, _Request.NONE)
        logger.info("%s is already %s, at step %d", run.path, outcome.value, saved)
        return outcome
    require_same_data(run)
    splits_that_fit(config, hardware)  # raises before any work if there is none
    user_block.require_tokens_apart(model_config(config))
    check_users_functions(config, mesh)
    if saved is None:
        check_source(run, source_copy)
    if monitor is None and (rows := monitor_rows(config, hardware)):
        monitor = accuracy_monitor(config, mesh, rows)
    on_main(lambda: _check_new_run(run, tasks))

    with contextlib.ExitStack() as stack:
        lease = together(lambda: Lease(run.lease) if is_main_process() else None)
        if lease:
            stack.callback(lease.release)
        # Again, since another trainer may have worked here until the lease was ours.
        saved, run = on_main(lambda: step_to_resume(run)), with_stored_settings(run)
        run, state, step, earlier, metrics = starting_point(run, mesh, saved, source_copy)
        on_main(lambda: prepare_directory(run, saved, metrics))
        loop = _Loop(run, mesh, state, step, saved, lease, monitor, on_log, began)
        outcome, step = loop.run(hardware, earlier and Split(*earlier))
    logger.info("%s at step %d, saved in %s", outcome.value.capitalize(), step, run.path)
    return outcome


def _name_any_damage(run: Run, mesh: Mesh, step: int) -> None:
    """A finished run may have been stripped of its optimizer's state."""
    run.load(mesh, step)
    if (run.checkpoints / str(step) / "optimizer").exists() or not run.is_finished():
        restore_state(run, mesh, step)


def _check_new_run(run: Run, tasks: Sequence[str]) -> None:
    if not (run.path / "config.json").exists():
        require_evaluable(run.config, tasks)
        check_context(problem_set(run.config), run.config.data.context)


def _outcome(config: ConfigDict, step: int, request: _Request) -> Outcome:
    if request >= _Request.INTERRUPT:
        return Outcome.PREEMPTED if request == _Request.PREEMPT else Outcome.INTERRUPTED
    return Outcome.FINISHED if step >= config.train.steps else Outcome.PAUSED


class _Loop:
    def __init__(
        self,
        run: Run,
        mesh: Mesh,
        state: TrainState,
        step: int,
        saved: int | None,
        lease: Lease | None,
        monitor: Monitor | None,
        on_log: OnLog | None,
        began: float,
    ) -> None:
        self._run, self._mesh, self._lease, self._monitor = run, mesh, lease, monitor
        self._train, self._on_log = run.config.train, on_log
        self._state, self._saved, self._step = state, saved, step
        self._decay_start = decay_start(run.config)
        self._began = self._saved_at = began
        self._signal = _Request.NONE  # what this process has received
        self._request = _Request.NONE  # what all processes know that one of them has asked for
        self._progress: Progress | None = None

    def run(self, hardware: Hardware, earlier: Split | None) -> tuple[Outcome, int]:
        config, mesh, last = self._run.config, self._mesh, last_step(self._run.config)
        logger.info(
            "%s %s parameters on %d %s device(s), from step %d; compiling",
            "Training" if self._saved is None else "Resuming",
            f"{model_config(config).parameters():,}",
            mesh.size,
            mesh.devices.flat[0].device_kind,
            self._step,
        )
        batches = Batches(config, mesh, self._run.origin.first_row)
        split, advance = compile_step(config, mesh, hardware, batches.trace(), earlier)
        logger.info("%s", describe(config, hardware, split))
        on_main(lambda: record_start(self._run, mesh, self._step, split))
        # A model carries its options with it.
        structure = jax.tree.structure(state_shapes(split.applied(config), mesh))
        self._state = jax.tree.unflatten(structure, jax.tree.leaves(self._state))
        with contextlib.ExitStack() as stack:
            stack.enter_context(signals.handled(self._note_signal))
            self._saver = Saver(self._run.checkpoints, config)
            stack.callback(self._saver.close)
            if self._lease:
                self._lease.confirm()
                self._progress = Progress(self._run, mesh, self._step, last, self._on_log)
                stack.callback(self._progress.close)
            if self._saved is None and (self._train.init_from or self._step):
                self._save()  # from here on the run does not need its source
            exchange(None)  # a collective would not wait for the main process to open the logs
            self._take_steps(batches, advance, last)
        # A signal during the last steps or the last save has not gone round yet.
        request = _Request(max(exchange(int(max(self._request, self._signal)))))
        return _outcome(config, self._step, request), self._step

    def _take_steps(self, batches: Batches, advance: jax.stages.Compiled, last: int) -> None:
        seed = place(np.array(self._run.config.seed, np.uint32), replicated(self._mesh))
        requests = {
            number: place(np.full(self._mesh.size, number, np.int32), batch_sharding(self._mesh))
            for number in _Request
        }
        unread, self._saved_at = None, time.monotonic()
        while self._step < last and self._request < _Request.PAUSE:
            if self._progress:
                self._progress.starting(self._step + 1)
            with jax.transfer_guard("disallow"):
                rows, request = batches[self._step], requests[self._local_request()]
                self._state, metrics = advance(self._state, rows, seed, request)
                self._step += 1
                # Metrics are read one step late, so that the devices never wait for the host.
                if unread is not None:
                    self._read(self._step - 1, unread)
            unread = metrics
            every = self._train.checkpoint_every, self._train.keep_every
            saving = self._step in (last, self._decay_start)
            saving |= any(self._is_multiple(n) for n in every)
            monitoring = self._monitor is not None and self._is_multiple(self._train.eval_every)
            if saving or monitoring or self._request:
                self._read(self._step, metrics, monitoring)
                unread = None
            if saving or self._request:
                self._save()
            self._saver.check()

    def _read(self, step: int, metrics: dict[str, jax.Array], monitoring: bool = False) -> None:
        values = {name: value.item() for name, value in jax.device_get(metrics).items()}
        self._request = max(self._request, _Request(values.pop("request")))
        if values.pop("padding"):
            raise TrainingError(f"the generator failed to fill a row of step {step}")
        if values.pop("unknown_tokens", 0):
            raise TrainingError(
                f"data.transform: {self._run.config.data.transform} gave an id that is not in the "
                f"vocabulary, at step {step}"
            )
        if bad := [name for name, value in values.items() if not math.isfinite(value)]:
            kept = "nothing was saved" if self._saved is None else f"step {self._saved} is saved"
            raise TrainingError(
                f"{', '.join(bad)} not finite at step {step} ({kept}); "
                "start a run with a lower train.learning_rate"
            )
        if monitoring and self._monitor:
            with self._progress.off_the_clock() if self._progress else contextlib.nullcontext():
                values |= {k: float(v) for k, v in self._monitor(self._state.model).items()}
        due = monitoring or step % self._train.log_every == 0 or step == self._train.steps
        if due and self._lease and self._progress:
            self._lease.check()
            self._progress.log(step, values)

    def _save(self) -> None:
        if self._lease and self._progress:
            self._lease.confirm()
            self._progress.sync()
        self._saver.save(self._step, weights=self._state.model, optimizer=self._state.optimizer)
        self._saved, self._saved_at = self._step, time.monotonic()
        if self._request == _Request.SAVE:
            self._request = _Request.NONE

    def _local_request(self) -> _Request:
        """The hosts' clocks differ, so each only asks, and the step tells all what was asked."""

        def is_over(minutes: float, since: float) -> bool:
            return 0 < 60 * minutes <= time.monotonic() - since

        if is_over(self._train.max_minutes, self._began):
            return max(self._signal, _Request.PAUSE)
        if is_over(self._train.checkpoint_minutes, self._saved_at):
            return max(self._signal, _Request.SAVE)
        return self._signal

    def _is_multiple(self, period: int) -> bool:
        return period > 0 and self._step % period == 0

    def _note_signal(self, number: int) -> None:
        request = _Request.PREEMPT if number == signal.SIGTERM else _Request.INTERRUPT
        self._signal = max(self._signal, request)

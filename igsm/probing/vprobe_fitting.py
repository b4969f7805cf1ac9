"""Fits V-probes side by side, one on each device, and resumes those that are half fitted.

A step's batch depends on its number alone. So neither a resume nor the other probes change it.

A fit that stops on a plateau looks worse than it is. So that this cannot pass for a result, a
control never stops before its probe, and neither before the probe of a later layer.
"""

import dataclasses
import functools
import logging
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from tqdm import tqdm

from igsm.errors import WorkFailed
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.probing import adam, early_stopping, streams, vprobe
from igsm.probing.definitions import Probe
from igsm.probing.samples import padded_width
from igsm.probing.streams import ProbeBatches
from igsm.probing.vprobe_steps import Assignment, Learner, take_steps
from igsm.runs.mesh import place_one_each, to_host
from igsm.runs.mesh.memory import program_bytes
from igsm.runs.mesh.memory.probing import Branch, branches_as_compiled, split_for_fitting
from igsm.runs.mesh.processes import is_main_process
from igsm.runs.snapshots import Snapshot

logger = logging.getLogger(__name__)

_HELD_OUT_BATCHES = 16
_SPARE_WIDTH = 1.3
_DIVERGED = 100  # times the loss of guessing
_NO_CLASS = -1e30  # the bias of a class that only the probes on other devices have


class Job(NamedTuple):
    probe: Probe
    layer: int
    on_trained: bool  # or on the untrained model
    store: Snapshot
    class_weights: np.ndarray


class _Stored(NamedTuple):
    weights: vprobe.Weights
    moments: optax.ScaleByAdamState
    stopping: early_stopping.EarlyStopping | None


@dataclasses.dataclass
class Fitting:
    """One job, as far as it has come."""

    job: Job
    done: int  # steps
    learner: Learner
    stopping: early_stopping.EarlyStopping | None
    most_steps: int
    waits_for: Sequence["Fitting"] = ()

    @property
    def last_step(self) -> int:
        return int(self.stopping.last_step) if self.stopping else self.most_steps


def fit(evaluated: EvaluatedModel, jobs: Sequence[Job]) -> list[Fitting]:
    """Takes each job to its end, unless its store has it there. All processes must call it.

    A control must come after its probe.
    """
    fittings, size = [_load(evaluated, job) for job in jobs], evaluated.mesh.size
    # A round lasts as long as its deepest probe, so like goes with like.
    in_order = sorted(fittings, key=lambda each: -each.job.layer)
    for place, each in enumerate(in_order):
        each.waits_for = [
            x for x in in_order[:place] if x.job.on_trained and x.job.probe == each.job.probe
        ]
    waiting = [each for each in in_order if each.done < each.last_step]
    for start in range(0, len(waiting), size):
        _Round(evaluated, waiting[start : start + size]).run()
    return fittings


def _load(evaluated: EvaluatedModel, job: Job) -> Fitting:
    settings, seed = evaluated.config.probe, evaluated.config.eval.seed
    shape = evaluated.model.config
    weights = vprobe.first_weights(shape, settings.rank, job.probe.classes, seed)
    moments = jax.device_get(adam.start(weights))
    done, stored = job.store.load(_Stored(weights, moments, early_stopping.first_state(settings)))
    learner = Learner(stored.weights, stored.moments)
    _require_sound(fitting := Fitting(job, done, learner, stored.stopping, settings.steps))
    return fitting


def _require_sound(fitting: Fitting, loss: float = 0) -> None:
    """A loss may be high on the way, but must end within reach of guessing."""
    job, has_ended = fitting.job, fitting.done >= fitting.last_step
    most = _DIVERGED * math.log(max(2, job.probe.classes)) if has_ended else math.inf
    if not (loss < most and all(np.isfinite(x).all() for x in jax.tree.leaves(fitting.learner))):
        job.store.remove()
        raise WorkFailed(
            f"the V-probe of {job.probe.name} at layer {job.layer} diverged by step "
            f"{fitting.done}, so nothing of it is stored; lower probe.learning_rate"
        )


class _Steps(NamedTuple):
    fitting: Fitting
    data: ProbeBatches
    rates: np.ndarray
    steps: range  # within the chunk


def _mean_loss(todo: _Steps, total: np.ndarray) -> float:
    return float(total / max(1, todo.data.batches.valid[todo.steps].sum()))


class _Round:
    """As many probes as there are devices, or fewer."""

    def __init__(self, evaluated: EvaluatedModel, fittings: Sequence[Fitting]) -> None:
        self._evaluated, self._fittings = evaluated, fittings
        self._settings = evaluated.config.probe
        config, probes = evaluated.config, list(dict.fromkeys(each.job.probe for each in fittings))
        self._steps_per_chunk = streams.steps_per_chunk(config)
        self._probe_batches = functools.lru_cache(2)(
            functools.partial(streams.probe_batches, config, probes)
        )
        self._classes = max(probe.classes for probe in probes)
        self._branches: tuple[Branch, ...] = ()

    def _provide_for(self, widths: np.ndarray) -> None:
        """Each new width compiles the loop again, so a long fit provides for the likely ones."""
        known = {branch.width for branch in self._branches}
        if known.issuperset(widths.tolist()):
            return
        known.update(widths.tolist())
        if self._settings.steps > self._steps_per_chunk:
            known.update(map(padded_width, range(min(known), int(_SPARE_WIDTH * max(known)))))
        config, hardware = self._evaluated.config, self._evaluated.hardware
        self._branches = tuple(
            Branch(width, *split_for_fitting(config, hardware, width)) for width in sorted(known)
        )

    def run(self) -> None:
        settings, jobs = self._settings, [each.job for each in self._fittings]
        names = (
            f"{x.probe.name} at layer {x.layer}{' untrained' * (not x.on_trained)}" for x in jobs
        )
        logger.info("Fitting V-probes: %s", ", ".join(names))
        check_every = early_stopping.check_every(settings)
        periods = (self._steps_per_chunk, settings.checkpoint_every, check_every, settings.steps)
        hidden = None if is_main_process() else True
        with tqdm(total=settings.steps, leave=False, disable=hidden) as bar:
            while waiting := [each for each in self._fittings if each.done < each.last_step]:
                step = min(each.done for each in waiting)
                bar.update(step - bar.n)
                stop = min((step // period + 1) * period for period in periods if period)
                moving = [each for each in waiting if each.done < stop]
                self._fit_up_to(moving, stop)
                if check_every and stop % check_every == 0:
                    self._check_held_out_loss(moving)
                for each in moving:
                    if stop % settings.checkpoint_every == 0 or stop == each.last_step:
                        each.job.store.save(stop, _Stored(*each.learner, each.stopping))

    def _fit_up_to(self, fittings: Sequence[Fitting], stop: int) -> None:
        """Takes each up to the step `stop`, which is within their chunk of problems."""
        number = (stop - 1) // self._steps_per_chunk
        start = number * self._steps_per_chunk
        steps = start + np.arange(self._steps_per_chunk)
        todos = [
            _Steps(
                each,
                self._probe_batches(number)[each.job.probe],
                early_stopping.rates(self._settings, steps, each.last_step),
                range(each.done - start, stop - start),
            )
            for each in fittings
        ]
        for todo, (learner, total) in zip(todos, self._take_steps(todos), strict=True):
            each = todo.fitting
            each.done, each.learner = stop, _with_classes(learner, each.job.probe.classes)
            _require_sound(each, _mean_loss(todo, total))

    def _check_held_out_loss(self, fittings: Sequence[Fitting]) -> None:
        """The held-out loss comes from the same program, at a rate of 0."""
        probe_batches, rates = (
            self._probe_batches(0, streams.HELD_OUT),
            np.zeros(self._steps_per_chunk, np.float32),
        )
        steps = range(min(_HELD_OUT_BATCHES, self._steps_per_chunk))
        todos = [_Steps(each, probe_batches[each.job.probe], rates, steps) for each in fittings]
        for todo, (_, total) in zip(todos, self._take_steps(todos), strict=True):
            each, loss = todo.fitting, _mean_loss(todo, total)
            assert each.stopping
            least_steps = max((other.last_step for other in each.waits_for), default=0)
            each.stopping = early_stopping.after_check(
                self._settings, each.stopping, each.done, loss, least_steps
            )

    def _take_steps(self, todos: Sequence[_Steps]) -> list[tuple[Learner, np.ndarray]]:
        evaluated, depth = self._evaluated, max(each.job.layer for each in self._fittings)
        most = self._settings.steps  # a fit that ends within a chunk needs fewer branches
        self._provide_for(
            np.concatenate([each.data.widths[: max(most, each.steps.stop)] for each in todos])
        )
        assignments = [self._assignment(*todo) for todo in todos]
        idle = [assignments[0]._replace(stop=np.int32(0))] * (evaluated.mesh.size - len(todos))
        placed = place_one_each(assignments + idle, evaluated.mesh)
        models = (evaluated.model, evaluated.untrained)
        branches = branches_as_compiled(
            evaluated.config,
            evaluated.hardware,
            self._branches,
            lambda ways: program_bytes(take_steps, placed, *models, ways, depth, evaluated.mesh),
        )
        ended = to_host(take_steps(placed, *models, branches, depth, evaluated.mesh))
        return [jax.tree.map(operator.itemgetter(device), ended) for device in range(len(todos))]

    def _assignment(
        self, fitting: Fitting, data: ProbeBatches, rates: np.ndarray, steps: range
    ) -> Assignment:
        widths = [branch.width for branch in self._branches]
        return Assignment(
            _with_classes(fitting.learner, self._classes),
            np.int32(fitting.job.layer),
            np.bool_(fitting.job.on_trained),
            _resized(fitting.job.class_weights, self._classes),
            data.batches._replace(tokens=_resized(data.batches.tokens, widths[-1])),
            np.searchsorted(widths, data.widths).astype(np.int32),
            rates,
            np.float32(self._settings.weight_decay),
            np.int32(steps.start),
            np.int32(steps.stop),
        )


def _resized(array: Any, size: int, fill: float = 0) -> Any:
    """Cut or padded along its last axis."""
    more = [(0, 0)] * (array.ndim - 1) + [(0, max(0, size - array.shape[-1]))]
    return np.pad(array[..., :size], more, constant_values=fill)


def _with_classes(learner: Learner, classes: int) -> Learner:
    """All devices need arrays of one shape. An added class is never guessed, and learns nothing."""

    def resized(weights: Any, bias: float = 0) -> vprobe.Weights:
        head, biases = _resized(weights.head_DC, classes), _resized(weights.bias_C, classes, bias)
        return weights._replace(head_DC=head, bias_C=biases)

    moments = learner.moments._replace(
        mu=resized(learner.moments.mu), nu=resized(learner.moments.nu)
    )
    return Learner(resized(learner.weights, _NO_CLASS), moments)

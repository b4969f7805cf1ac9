"""What a cell should cost, by arithmetic alone. Only the FLOPs of training are exact."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from igsm.data import ProblemSet, World
from igsm.data.text.sentences import longest_problem
from igsm.evaluation.searches import Decoder
from igsm.evaluation.sets import plain_set
from igsm.probing.definitions import Probe
from igsm.probing.streams import steps_per_chunk
from igsm.runs.config import fingerprint, flatten
from igsm.runs.config.settings import depth_of, last_step, model_config, training_flops
from igsm.runs.mesh.hardware import Hardware
from igsm.runs.mesh.memory.decoding import CPU_ROWS, cache_bytes, rows_to_decode
from igsm.runs.mesh.memory.probing import problems_per_batch
from igsm.runs.mesh.memory.training import splits_that_fit
from igsm.sweep.stages import earlier_checkpoints, user_code, user_tasks
from igsm.tasks import find_tasks
from igsm.tasks.accuracy import decoders, sets
from igsm.tasks.task import Workload

SHARE_OF_BANDWIDTH = 0.6
CORE_BANDWIDTH = 1e10  # bytes a second
WORKER_SECONDS = 45  # to import, and to compile the generator
COMPILE_SECONDS = 30  # for a config's step, decoders and probes, which its seeds share
CELL_SECONDS = 5  # to trace, save, load and plot
# An accelerator takes about this long to launch a step's kernels, however little each has to do.
_LEAST_STEP_SECONDS = 0.002
_LESSON_SECONDS = 0.3  # to draw and sort a chunk of a V-probe's problems, while the devices wait
# A probe's attention is not fused, so each of its weights is written and read several times over.
_BYTES_PER_ATTENTION_WEIGHT = 20  # in one pass, forward or backward

# Rough counts of GPT-2 tokens, fitted to the mean lengths of med and hard problems.
_PROMPT_PER_OP, _PROMPT_PER_IP, _SOLUTION_PER_OP, _PER_SAMPLE = 8, 11, 16, 10


class _Work(NamedTuple):
    flops: float = 0
    traffic: float = 0  # bytes to and from the device's memory
    seconds: float = 0  # of waiting

    def times(self, factor: float) -> "_Work":
        return _Work(*(factor * part for part in self))

    @staticmethod
    def total(parts: Iterator["_Work"]) -> "_Work":
        return _Work(*map(sum, zip(*parts, strict=True)))


class Cost(NamedTuple):
    """Summed over a cell's devices, idle ones too."""

    tokens: int  # of training
    training_flops: float
    decoding: _Work
    probing: _Work
    steps: int  # of training

    @property
    def flops(self) -> float:
        return self.training_flops + self.decoding.flops + self.probing.flops

    def hours(self, rate: float, bandwidth: float) -> dict[str, float]:
        """Device-hours. Decoding mostly waits for memory, since each token reads the cache."""
        decoding, probing = self.decoding, self.probing
        seconds = {
            "train": max(self.training_flops / rate, self.steps * _LEAST_STEP_SECONDS),
            "decode": max(decoding.flops / rate, decoding.traffic / bandwidth),
            "probe": probing.flops / rate + probing.traffic / bandwidth + probing.seconds,
        }
        return {part: time / 3600 for part, time in seconds.items()}


def cost(
    config: ConfigDict,
    tasks: Sequence[str],
    hardware: Hardware | None = None,
    shared_steps: int = 0,
) -> Cost:
    """With no `hardware`, on one device that has all the memory that the config asks for."""
    steps, earlier = max(0, last_step(config) - shared_steps), earlier_checkpoints(config, tasks)
    count, every = config.eval.problems, config.train.eval_every
    devices = hardware.devices if hardware else 1
    monitored = steps // every * config.eval.monitor_problems if every else 0
    solved = [(plain_set(config), Decoder(), monitored)]
    workloads = [task.workload(config) for task in find_tasks(tasks)]
    solved += [(*each, count) for work in workloads for each in work.solved]
    solved += [(each, decoders(config)[0], count * earlier) for each in sets(config) if earlier]
    extra_work = splits_that_fit(config, hardware)[0].extra_work if hardware else 1
    probes = any(work.v_probes or work.linear_probes for work in workloads)
    return Cost(
        tokens=steps * config.train.batch_size * config.data.context,
        training_flops=extra_work * training_flops(config) * steps / config.train.steps,
        decoding=_Work.total(_solving(config, hardware, *how).times(n) for *how, n in solved),  # type: ignore[arg-type]
        probing=_Work.total(_probing(config, workloads, devices)) if probes else _Work(),
        steps=steps * devices,
    )


def start_seconds(configs: Sequence[ConfigDict], tasks: Sequence[str]) -> Iterator[float]:
    """What each of these cells spends before its devices work, if they run in turn."""
    compiled, code = set[str](), set[str]()
    for config in configs:
        is_new_worker = not compiled or bool(user_tasks(tasks) or code - set(user_code(config)))
        programs, code = fingerprint(flatten(config) | {"seed": 0}), set(user_code(config))
        is_new_config = programs not in compiled
        compiled.add(programs)
        yield CELL_SECONDS + WORKER_SECONDS * is_new_worker + COMPILE_SECONDS * is_new_config


def _lengths(problems: ProblemSet) -> tuple[float, float]:
    """Of a typical prompt and solution. Problems of op<=N are mostly short."""
    op = problems.max_op if problems.exact_op else problems.max_op / 3 + 0.5
    # Other tokens shorten a typical problem about as much as they do the longest.
    as_in_the_paper = dataclasses.replace(problems, world=World())
    scale = longest_problem(problems) / longest_problem(as_in_the_paper)
    prompt = _PROMPT_PER_OP * op + _PROMPT_PER_IP * problems.max_ip
    return scale * prompt, scale * _SOLUTION_PER_OP * op


def _solving(
    config: ConfigDict, hardware: Hardware | None, problems: ProblemSet, decoder: Decoder
) -> _Work:
    """Of one problem, for a model that ends its solutions."""
    model, context, rows = model_config(config), config.eval.context, config.eval.rows_per_device
    rows = rows or CPU_ROWS
    if hardware:
        rows = rows_to_decode(config, hardware, decoder, config.eval.problems)
    prompt, solution = _lengths(problems)
    is_beam = decoder.name == "beam"
    beams, size = decoder.beams if is_beam else 1, 2 if model.dtype == "bfloat16" else 4
    flops = (prompt + beams * solution) * model.flops_per_token(context) / 3
    # The cache is read as far as its longest row, which is about twice the mean.
    cache = cache_bytes(model) * min(decoder.slots(context), 2 * (prompt + beams * solution))
    return _Work(flops, solution * (cache + model.parameters() * size / rows))


def _probing(config: ConfigDict, workloads: Sequence[Workload], devices: int) -> Iterator[_Work]:
    """Fitting the probes to their last step, on both models. Testing adds little."""
    settings = config.probe
    problems = math.ceil(settings.linear_samples / settings.samples_per_problem)
    for probe in {probe for work in workloads for probe in work.linear_probes}:
        yield _forward(config, probe, depth_of(config)).times(2 * problems)

    fitted: set[tuple[Probe, int]] = set()  # the tasks share what they have fitted
    waiting = _Work(seconds=_LESSON_SECONDS / steps_per_chunk(config))
    for work in workloads:
        jobs = [job for job in work.v_probes if job not in fitted for _ in range(2)]
        fitted.update(jobs)
        for start in range(0, len(jobs), devices):
            slowest = max(_forward(config, *job) for job in jobs[start : start + devices])
            # The frozen weights need no gradient, so the backward pass costs one more forward pass.
            yield slowest.times(2 * problems_per_batch(config) * settings.steps * devices)
            yield waiting.times(settings.steps * devices)


def _forward(config: ConfigDict, probe: Probe, layers: int) -> _Work:
    """Of one problem with its samples."""
    model = dataclasses.replace(model_config(config), layers=layers, loops=1, vocab_size=1)
    prompt, solution = _lengths(plain_set(config))
    length = prompt + solution * (probe.place == "solution")
    length += _PER_SAMPLE * config.probe.samples_per_problem * (1 + probe.pair)
    weights = layers * model.heads * length**2
    return _Work(
        length * model.flops_per_token(int(length)) / 3, _BYTES_PER_ATTENTION_WEIGHT * weights
    )

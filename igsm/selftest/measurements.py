"""Measures the speed of each stage on all the devices together, after compiling."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from igsm.evaluation.queues import Queues
from igsm.evaluation.searches import Decoder
from igsm.probing import adam, vprobe
from igsm.probing.samples import Samples
from igsm.probing.vprobe_steps import Assignment, Learner, take_steps
from igsm.runs.config.settings import model_config
from igsm.runs.mesh import place_one_each
from igsm.runs.mesh.hardware import GIB
from igsm.runs.mesh.memory import compiled_bytes, program_bytes
from igsm.runs.mesh.memory.decoding import rows_to_decode
from igsm.runs.mesh.memory.probing import (
    Branch,
    Branches,
    branches_as_compiled,
    problems_per_batch,
    split_for_fitting,
)
from igsm.runs.mesh.memory.training import device_bytes, step_bytes
from igsm.runs.weights import random_model
from igsm.selftest.decoding_checks import NO_END
from igsm.selftest.setting import Failure, Setting, stepper
from igsm.training.batches import Batches
from igsm.training.compiling import compile_step

Figures = dict[str, Any]

_PROMPT, _SOLUTION, _PROBED = 256, 128, 384  # tokens, about as in med


def generator(setting: Setting) -> Figures:
    config = setting.config
    batches = Batches(config, setting.mesh)
    firsts = itertools.count(0, batches.steps_per_call)
    seconds = _seconds(lambda: batches[next(firsts)], rounds=2)
    tokens = batches.steps_per_call * config.train.batch_size * config.data.context
    return {"tokens_per_second": round(tokens / seconds)}


def training(setting: Setting) -> Figures:
    config, mesh, hardware = setting
    split, advance = compile_step(config, mesh, hardware)
    step, rows = stepper(split.applied(config), mesh, advance), Batches(config, mesh)[0]
    seconds = _seconds(lambda: step(rows), rounds=10)
    speed = rows.tokens.size / seconds
    if not np.isfinite(jax.device_get(step(rows)["loss"])):
        raise Failure("the loss is not finite")
    rate = speed * model_config(config).flops_per_token(config.data.context) / mesh.size
    peak = (mesh.local_devices[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {
        "model": f"{config.model.layers}-{config.model.heads}",
        **split._asdict(),
        "tokens_per_second": round(speed),
        "flops_per_second_per_device": float(f"{rate:.3g}"),
        "share_of_peak": hardware.peak_flops and round(rate / hardware.peak_flops, 3),
        "planned_gib": round(device_bytes(config, hardware, split) / GIB, 3),
        "planned_step_gib": round(step_bytes(config, hardware, split) / GIB, 3),
        "compiled_step_gib": round(compiled_bytes(advance) / GIB, 3),
        "peak_gib": peak and round(peak / GIB, 3),
    }


def decoding(setting: Setting) -> Figures:
    config, mesh, hardware = setting
    model, figures = random_model(config, mesh), {}
    for decoder in (Decoder("greedy"), Decoder("beam")):
        planned = rows_to_decode(config, hardware, decoder, config.eval.problems)
        queues = Queues(model, mesh, config.eval.context, planned).fitted(config, decoder, NO_END)
        rows = queues.lanes
        prompts = [np.zeros(_PROMPT, np.int32)] * (rows * mesh.size)
        write = queues.continued
        seconds = _seconds(functools.partial(write, prompts, _SOLUTION, "", decoder, NO_END), 1)
        figures[f"{decoder.name}_rows_per_device"] = rows
        figures[f"{decoder.name}_tokens_per_second"] = round(len(prompts) * _SOLUTION / seconds)
    return figures


def probes(setting: Setting) -> Figures:
    config, mesh, hardware = setting
    model, steps = random_model(config, mesh), 20
    placed = place_one_each([blank_assignment(config, _PROBED, steps)] * mesh.size, mesh)

    def arguments(branches: Branches) -> tuple:
        return placed, model, model, branches, config.model.layers, mesh

    planned = (Branch(_PROBED, *split_for_fitting(config, hardware, _PROBED)),)
    branches = branches_as_compiled(
        config, hardware, planned, lambda ways: program_bytes(take_steps, *arguments(ways))
    )
    seconds = _seconds(lambda: take_steps(*arguments(branches)), 1)
    return {"v_probe_steps_per_second": round(mesh.size * steps / seconds, 2)}


def blank_assignment(config: ConfigDict, width: int, steps: int) -> Assignment:
    """Steps of a V-probe on the last layer, with batches of the usual size and no meaning."""
    settings, zero = config.probe, np.int32(0)
    weights = vprobe.first_weights(model_config(config), settings.rank, classes=2, seed=0)
    learner = Learner(weights, jax.device_get(adam.start(weights)))
    each = np.zeros((steps, problems_per_batch(config), settings.samples_per_problem), np.int32)
    tokens = np.zeros((*each.shape[:2], width), np.int32)
    batches = Samples(tokens, each[..., 0], each, each, each == 0, each[..., None])
    layer, rates = np.int32(config.model.layers), np.zeros(steps, np.float32)
    return Assignment(
        learner,
        layer,
        np.True_,
        np.ones(2, np.float32),
        batches,
        each[:, 0, 0],
        rates,
        rates[0],
        zero,
        np.int32(steps),
    )


def _seconds(work: Callable[[], Any], rounds: int) -> float:
    """Of one call. The first, which compiles, is not counted."""
    jax.block_until_ready(work())
    start = time.perf_counter()
    jax.block_until_ready([work() for _ in range(rounds)])
    return (time.perf_counter() - start) / rounds


ALL = {"generator": generator, "training": training, "decoding": decoding, "probes": probes}

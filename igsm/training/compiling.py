"""Compiles the step, split as the memory plan says, or further if the compiler disagrees."""

import concurrent.futures
import logging
import math
from typing import NamedTuple

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.runs.hardware import Hardware
from igsm.runs.memory import compiled_bytes, gibibytes, too_large
from igsm.runs.runtime import exchange
from igsm.training import memory
from igsm.training.memory import Split
from igsm.training.step import trace_step

logger = logging.getLogger(__name__)


class CompiledStep(NamedTuple):
    split: Split
    advance: jax.stages.Compiled


def compile_step(
    config: ConfigDict,
    mesh: Mesh,
    hardware: Hardware,
    beside: jax.stages.Traced | None = None,
    earlier: Split | None = None,
) -> CompiledStep:
    """All processes must call it. The program `beside` is compiled at the same time.

    The split that the run had `earlier` is tried first, if it still fits.
    """
    splits = memory.splits_that_fit(config, hardware)
    if earlier and memory.device_bytes(config, hardware, earlier) <= hardware.memory:
        splits = list(dict.fromkeys([earlier, *splits]))
    reserved = memory.generator_bytes(config, hardware)
    # Off the main thread, which stays free to receive signals. GPU hosts tune their kernels
    # together, so several must compile their programs in one order.
    with concurrent.futures.ThreadPoolExecutor(1 if jax.process_count() > 1 else 2) as threads:
        other = beside and threads.submit(beside.lower().compile)
        for split in splits:
            compiling = threads.submit(trace_step(split.applied(config), mesh).lower().compile)
            if other:
                other.result()
            # The exchange also lets a process that had them cached wait for the rest, where a
            # collective would wait only so long.
            size = max(exchange(_size(compiling))) + reserved
            if size <= hardware.memory or not config.mesh.fit_memory:
                return CompiledStep(split, compiling.result())
            logger.info("With %s the compiled step does not fit; splitting it further", split)
    known = size if math.isfinite(size) else hardware.memory
    raise too_large(hardware, memory.WORK, known, memory.REMEDY)


def describe(config: ConfigDict, hardware: Hardware, split: Split) -> str:
    planned = gibibytes(memory.device_bytes(config, hardware, split))
    why = "" if split.dtype == config.model.dtype else f" ({memory.NO_BFLOAT16})"
    return f"Memory: {split}{why}; about {planned} of {gibibytes(hardware.memory)} a device"


def _size(compiling: concurrent.futures.Future) -> float:
    try:
        return compiled_bytes(compiling.result())
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):  # how a TPU's compiler says that it cannot fit
            raise
        return math.inf

"""Shares prompts out among the devices' queues, and gathers what the model wrote."""

import concurrent.futures
import dataclasses
import hashlib
import math
import os
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from igsm.data.feasibility import CHUNK
from igsm.evaluation.decoding import decode
from igsm.evaluation.searches import Decoder, Texts
from igsm.runs.mesh import batch_sharding, place
from models import Transformer

_ROWS_A_LANE = 4  # at least, so that lanes are seldom idle at the end of a queue
_LANES_A_CORE = 16  # at least


def chunks_at_once(lanes: int, devices: int) -> int:
    return math.ceil(_ROWS_A_LANE * lanes * devices / CHUNK)


def queue_length(lanes: int, devices: int) -> int:
    """The prompts that each device gets at a time."""
    return math.ceil(chunks_at_once(lanes, devices) * CHUNK / devices)


@dataclasses.dataclass(frozen=True)
class Queues:
    model: Transformer
    mesh: Mesh
    context: int
    lanes: int  # of each device

    @property
    def threads(self) -> int:
        """A step's kernels are too small to share among a CPU's cores, so each has a queue."""
        if self.mesh.size > 1 or self.mesh.devices.flat[0].platform != "cpu":
            return 1
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(1, min(cores or 1, self.lanes // _LANES_A_CORE))

    def continued(
        self,
        prompts: Sequence[np.ndarray],
        most: np.ndarray | int,
        stream: str,
        decoder: Decoder,
        end: int,
    ) -> list[np.ndarray]:
        """Each prompt with what follows it. Random draws follow the `stream` and the prompt."""
        devices, threads, mosts = self.mesh.size, self.threads, np.broadcast_to(most, len(prompts))
        length = math.ceil(queue_length(self.lanes, devices) / threads)
        lanes, sharding = self.lanes // threads, batch_sharding(self.mesh)
        # Dealt like cards, so that each device has as much to do.
        rows = np.arange(length * devices).reshape(devices, length).T.ravel()

        def call(chosen: np.ndarray) -> dict[int, np.ndarray]:
            own = dict(zip(chosen.tolist(), rows, strict=False))
            tokens = np.zeros((len(rows), self.context), np.int32)
            lengths, counts = np.zeros((2, len(rows)), np.int32)
            seeds = np.zeros((len(rows), 2), np.uint32)
            for index, row in own.items():
                fitting = prompts[index][: self.context].astype("<i4")
                tokens[row, : len(fitting)] = fitting
                lengths[row], counts[row] = len(fitting), mosts[index]
                digest = hashlib.sha256(stream.encode() + fitting.tobytes()).digest()
                seeds[row] = np.frombuffer(digest[:8], "<u4")
            *given, limits = place((Texts(tokens, lengths), seeds, counts), sharding)
            written = decode(self.model, *given, decoder, end, self.mesh, limits, lanes)
            tokens, lengths = jax.device_get(written)
            return {index: tokens[row, : lengths[row]] for index, row in own.items()}

        # Longest first: prompts that are read together are then alike, and the last end soon.
        order = np.argsort([-len(each) for each in prompts], kind="stable")
        calls = threads * math.ceil(len(order) / (threads * len(rows)))
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            parts = pool.map(call, (order[first::calls] for first in range(calls)))
            texts = {index: text for part in parts for index, text in part.items()}
        return [texts[index] for index in range(len(prompts))]

"""Shares prompts out among the devices' queues, and gathers what the model wrote."""

import concurrent.futures
import dataclasses
import hashlib
import os
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from igsm.evaluation.decoding import decode
from igsm.evaluation.searches import Decoder, Texts
from igsm.runs.mesh import batch_sharding, place
from models import Transformer

# In one call. With fewer, lanes are often idle at its end. With more, Ctrl-C waits longer.
ROWS_A_LANE = 8
_LANES_A_CORE = 16  # at least


@dataclasses.dataclass(frozen=True)
class Queues:
    model: Transformer
    mesh: Mesh
    context: int
    lanes: int  # of each device

    def continued(
        self,
        prompts: Sequence[np.ndarray],
        most: np.ndarray | int,
        stream: str,
        decoder: Decoder,
        end: int,
    ) -> list[np.ndarray]:
        """Each prompt with what follows it. Random draws follow the `stream` and the prompt."""
        threads, mosts = self._threads(), np.broadcast_to(most, len(prompts))
        lanes = self.lanes // threads
        size = ROWS_A_LANE * lanes * self.mesh.size
        # Dealt like cards, so that each device has as much to do.
        rows = np.arange(size).reshape(self.mesh.size, -1).T.ravel()

        def call(chosen: np.ndarray) -> dict[int, np.ndarray]:
            own = dict(zip(chosen.tolist(), rows, strict=False))
            tokens, seeds = np.zeros((size, self.context), np.int32), np.zeros((size, 2), np.uint32)
            lengths, counts = np.zeros((2, size), np.int32)
            for index, row in own.items():
                fitting = prompts[index][: self.context].astype("<i4")
                tokens[row, : len(fitting)] = fitting
                lengths[row], counts[row] = len(fitting), mosts[index]
                digest = hashlib.sha256(stream.encode() + fitting.tobytes()).digest()
                seeds[row] = np.frombuffer(digest[:8], "<u4")
            placed = place((tokens, lengths, seeds, counts), batch_sharding(self.mesh))
            how = (decoder, end, self.mesh, placed[3], lanes)
            tokens, lengths = jax.device_get(
                decode(self.model, Texts(*placed[:2]), placed[2], *how)
            )
            return {index: tokens[row, : lengths[row]] for index, row in own.items()}

        # Longest first: prompts that are read together are then alike, and the last end soon.
        order = np.argsort([-len(each) for each in prompts], kind="stable")
        shares = [order[first::threads] for first in range(threads)]
        calls = [own[at : at + size] for at in range(0, len(order), size) for own in shares]
        calls = [each for each in calls if len(each)]
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            parts = pool.map(call, calls) if threads > 1 else map(call, calls)
            texts = {index: text for part in parts for index, text in part.items()}
        return [texts[index] for index in range(len(prompts))]

    def _threads(self) -> int:
        """A step's kernels are too small to share among a CPU's cores, so each has a queue."""
        if self.mesh.size > 1 or self.mesh.devices.flat[0].platform != "cpu":
            return 1
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(1, min(cores or 1, self.lanes // _LANES_A_CORE))

"""The checkpoint under study, with what every task needs to study it."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.data import DATA_VERSION, ProblemSet
from igsm.data.records import Chunk, chunks
from igsm.data.source import Capacity
from igsm.evaluation.decoding import Decoder
from igsm.evaluation.memory import rows_to_decode
from igsm.evaluation.settings import plain_set
from igsm.evaluation.solving import Solver
from igsm.runs import results
from igsm.runs.hardware import Hardware, hardware_of
from igsm.runs.hashes import problem_values
from igsm.runs.mesh import replicated
from igsm.runs.run import Checkpoint, Run
from models import Transformer

logger = logging.getLogger(__name__)


def shared_capacity(config: ConfigDict, problems: ProblemSet) -> Capacity:
    """One that serves all of a config's sets, so that the generator compiles once."""
    ops = (*config.eval.ops, *config.probe.ops, *config.probe.layer_ops, config.data.max_op)
    capacity = Capacity.covering(problems)
    op = max(capacity.op, Capacity.rounded(max(ops)))
    return dataclasses.replace(capacity, op=op, solution=max(op, capacity.solution))


def draw(
    config: ConfigDict, problems: ProblemSet, count: int, stream: str = "problems", start: int = 0
) -> Iterator[Chunk]:
    """In the default stream, these are the problems of `igsm generate --seed EVAL_SEED`."""
    capacity = shared_capacity(config, problems)
    return chunks(problems, count, config.eval.seed, start, stream, capacity)


def solver(
    config: ConfigDict, model: Transformer, mesh: Mesh, decoder: Decoder, rows_per_device: int
) -> Solver:
    world, settings = plain_set(config).world, config.eval
    # Gathered once here, and not for every batch.
    whole = jax.device_put(model, replicated(mesh))
    return Solver(whole, mesh, world, settings.context, rows_per_device, decoder, settings.seed)


@dataclasses.dataclass(frozen=True)
class Subject:
    run: Run
    config: ConfigDict  # the run's, with the evaluation's overrides
    mesh: Mesh
    checkpoint: Checkpoint

    @property
    def folder(self) -> epath.Path:
        return self.run.path / "eval" / str(self.checkpoint.step)

    @functools.cached_property
    def untrained(self) -> Transformer:
        return self.run.untrained_model(self.mesh)

    @functools.cached_property
    def hardware(self) -> Hardware:
        return hardware_of(self.config, self.mesh)

    def solver(self, decoder: Decoder) -> Solver:
        """For sets of `eval.problems`, with as many rows as fit."""
        settings = self.config.eval
        rows = rows_to_decode(self.config, self.hardware, decoder, settings.problems)
        if rows < min(settings.rows_per_device, settings.problems / self.mesh.size):
            logger.info("Memory: %s decoding takes %d problem(s) a device", decoder.name, rows)
        return solver(self.config, self.checkpoint.model, self.mesh, decoder, rows)

    def cell(
        self,
        task: str,
        problems: ProblemSet,
        name: str,
        settings: Mapping[str, Any],
        compute: Callable[[], list[results.Line]],
    ) -> list[results.Line]:
        """`compute`'s lines for one set, stored under `task`, or reused if they are there."""
        name = f"{name}, {problems.name}, {problems.split}"
        common = {"task": task, "data": DATA_VERSION, "seed": self.config.eval.seed}
        shown = {"set": problems.name, "split": problems.split, "step": self.checkpoint.step}

        def lines() -> list[results.Line]:
            logger.info("%s: %s", task, name)
            return [{"metric": line["metric"], **shown, **line} for line in compute()]

        settings = {**common, **settings, "problems": problem_values(problems)}
        return results.cell(
            self.folder / f"{task}.jsonl", name, self.checkpoint.id, settings, lines
        )

"""Finds the state that training starts from: its own checkpoint, another run's, or a new one."""

import dataclasses
import logging
from typing import NamedTuple

from jax.sharding import Mesh

from igsm.runs.cells import source_path
from igsm.runs.mesh.memory.training import Split
from igsm.runs.mesh.processes import on_main, together
from igsm.runs.results import Line
from igsm.runs.run import Run
from igsm.runs.weights import random_model
from igsm.training.continue_from import find_shorter, shared_metrics
from igsm.training.init_from import find_source, inherit
from igsm.training.resuming import require_same_data
from igsm.training.start import earlier_split
from igsm.training.state import TrainState, first_state, restore_state

logger = logging.getLogger(__name__)


class StartingPoint(NamedTuple):
    run: Run  # with its origin
    state: TrainState
    step: int
    split: Split | None  # that the steps so far were taken with
    metrics: list[Line]  # of those steps, if another run took them


def check_source(run: Run, source_copy: str) -> None:
    """Raises UserError if a new run cannot start from the run that its config names."""
    if run.config.train.continue_from:
        together(lambda: _shorter(run))
    elif run.config.train.init_from:
        find_source(run.config, _first_weights(run, source_copy))


def starting_point(run: Run, mesh: Mesh, saved: int | None, source_copy: str) -> StartingPoint:
    """`saved` is the run's newest checkpoint. All processes must call it."""
    config = run.config
    if saved is not None:
        return StartingPoint(run, *_resumed(run, mesh, saved), [])
    if config.train.continue_from:
        shorter, step = together(lambda: _shorter(run))
        logger.info("Going on from step %d of %s", step, shorter.path)
        resumed = _resumed(dataclasses.replace(run, path=shorter.path), mesh, step)
        run = dataclasses.replace(run, origin=shorter.origin, data_version=shorter.data_version)
        return StartingPoint(run, *resumed, shared_metrics(shorter, step))
    if config.train.init_from:
        model, origin = inherit(config, mesh, _first_weights(run, source_copy))
        logger.info("The first weights are step %d of %s", origin.step, config.train.init_from)
        run = dataclasses.replace(run, origin=origin)
    else:
        model = random_model(config, mesh)
    return StartingPoint(run, first_state(config, mesh, model), 0, None, [])


def _resumed(run: Run, mesh: Mesh, step: int) -> tuple[TrainState, int, Split | None]:
    return restore_state(run, mesh, step), step, on_main(lambda: earlier_split(run, mesh))


def _shorter(run: Run) -> tuple[Run, int]:
    shorter, step = find_shorter(run.config, run.path)
    shorter.checkpoint_id(step)
    require_same_data(dataclasses.replace(shorter, config=run.config))
    return shorter, step


def _first_weights(run: Run, source_copy: str) -> str:
    return source_copy or str(source_path(run.config.train.init_from, run.path))

"""The training state (step, weights, optimizer): creating, sharding and restoring it."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.runs import checkpoints
from igsm.runs.mesh import place, replicated, shardings_of
from igsm.runs.run import Run
from igsm.runs.weights import model_shapes
from igsm.training.optimizer import make_optimizer
from models import Transformer
from models.layout import laid_out


class TrainState(NamedTuple):
    step: jax.Array  # the number of steps done
    model: Transformer
    optimizer: optax.OptState


def state_shapes(config: ConfigDict, mesh: Mesh) -> TrainState:
    """The state with a shape and a sharding in place of each array. It allocates nothing."""
    model = model_shapes(config, mesh)
    optimizer = jax.eval_shape(make_optimizer(config).init, model)
    step: Any = jax.ShapeDtypeStruct((), np.int32)
    return laid_out(TrainState(step, model, optimizer), mesh)


def first_state(config: ConfigDict, mesh: Mesh, model: Transformer) -> TrainState:
    shardings = shardings_of(state_shapes(config, mesh).optimizer)
    optimizer = jax.jit(make_optimizer(config).init, out_shardings=shardings)(model)
    return TrainState(_counter(0, mesh), model, optimizer)


def restore_state(run: Run, mesh: Mesh, step: int) -> TrainState:
    shapes, path = state_shapes(run.config, mesh), run.checkpoints / str(step)
    model = checkpoints.restore(path, "weights", shapes.model)
    optimizer = checkpoints.restore(path, "optimizer", shapes.optimizer)
    return TrainState(_counter(step, mesh), model, optimizer)


def _counter(step: int, mesh: Mesh) -> jax.Array:
    return place(np.array(step, np.int32), replicated(mesh))

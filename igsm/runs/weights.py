"""A config's model on a mesh: its shapes, and its weights before training."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.runs.config.settings import model_config
from igsm.runs.mesh import shardings_of
from models import ModelConfig, Transformer
from models.layout import laid_out

_INIT_STREAM, DROPOUT_STREAM, TRANSFORM_STREAM = 0, 1, 2


def model_shapes(config: ConfigDict, mesh: Mesh) -> Transformer:
    """The model with a shape and a sharding in place of each weight. It allocates nothing."""
    shapes, structure = _shapes(model_config(config))
    return laid_out(structure.unflatten(shapes), mesh)


def random_model(config: ConfigDict, mesh: Mesh) -> Transformer:
    """The weights that `config.seed` gives on any mesh, created already sharded."""
    return random_like(model_shapes(config, mesh), config.seed)


def random_like(model: Transformer, seed: int) -> Transformer:
    """With the options and the sharding of `model`."""
    create = jax.jit(_create, static_argnums=0, out_shardings=shardings_of(model))
    return create(model.config, np.uint32(seed))


def with_options(model: Transformer, **options: Any) -> Transformer:
    """The same weights, with other values for fields of `ModelConfig` that shape none of them."""
    config = dataclasses.replace(model.config, **options)
    return model if config == model.config else _shapes(config)[1].unflatten(jax.tree.leaves(model))


@functools.cache
def _shapes(config: ModelConfig) -> tuple[list[jax.ShapeDtypeStruct], Any]:
    """Flat, so that each caller gets a model of its own."""
    return jax.tree.flatten(jax.eval_shape(functools.partial(_create, config), np.uint32(0)))


def _create(config: ModelConfig, seed: jax.Array) -> Transformer:
    return Transformer(config, jax.random.fold_in(jax.random.key(seed), _INIT_STREAM))

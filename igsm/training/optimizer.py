"""AdamW or Muon, with the paper's schedule."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from models.layout import leaf_name


def schedule(train: ConfigDict, peak: float) -> optax.Schedule:
    """The rate by the number of steps already done.

    Step `warmup_steps` is taken at the peak, and the last at `final_rate` of it.
    """
    warmup = min(train.warmup_steps, train.steps)
    rate = optax.warmup_cosine_decay_schedule(
        0.0, peak, warmup, max(train.steps, warmup + 1), peak * train.final_rate
    )
    return lambda done: rate(done + 1)


def make_optimizer(train: ConfigDict) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
    rules = {"adamw": lambda: _adamw(train, train.learning_rate), "muon": lambda: _muon(train)}
    return optax.chain(clip, rules[train.optimizer]())


def _muon(train: ConfigDict) -> optax.GradientTransformation:
    muon = optax.contrib.muon(
        schedule(train, train.learning_rate),
        weight_decay=train.weight_decay,
        # Axis 0 is the layer.
        muon_weight_dimension_numbers=lambda weights: jax.tree.map(
            lambda _: optax.contrib.MuonDimensionNumbers(1, 2), weights
        ),
    )
    parts = {"muon": muon, "adam": _adamw(train, train.adam_learning_rate)}
    return optax.partition(parts, _muon_or_adam)


def _adamw(train: ConfigDict, peak: float) -> optax.GradientTransformation:
    return optax.adamw(
        schedule(train, peak),
        b1=train.beta1,
        b2=train.beta2,
        weight_decay=train.weight_decay,
        mask=_is_matrix,
    )


def _is_matrix(weights: Any) -> Any:
    # By name, since stacked biases have two axes too.
    return jax.tree.map_with_path(
        lambda path, _: leaf_name(path).endswith(("kernel", "embedding")), weights
    )


def _muon_or_adam(weights: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, _: "muon" if leaf_name(path).endswith("kernel") else "adam", weights
    )

"""AdamW, Muon or a user's optimizer, and the schedule of the learning rate."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from igsm.runs.config.settings import decay_start
from igsm.training import user_functions
from models.layout import leaf_name


def schedule(config: ConfigDict, peak: float) -> optax.Schedule:
    """The rate by the number of steps already done.

    Step `warmup_steps` is taken at the peak, and the last at `final_rate` of it.
    """
    rate = _wsd(config, peak) if config.train.schedule == "wsd" else _cosine(config.train, peak)
    return lambda done: rate(done + 1)


def _cosine(train: ConfigDict, peak: float) -> optax.Schedule:
    warmup = min(train.warmup_steps, train.steps)
    return optax.warmup_cosine_decay_schedule(
        0.0, peak, warmup, max(train.steps, warmup + 1), peak * train.final_rate
    )


def _wsd(config: ConfigDict, peak: float) -> optax.Schedule:
    """Until the decay starts, no rate depends on the length of the run. So warm-up is never cut."""
    train, start = config.train, decay_start(config)
    fall = (1 - train.final_rate) / max(1, train.steps - start)

    def rate(step: Any) -> Any:
        warming = jnp.minimum(step / max(1, train.warmup_steps), 1)
        return peak * warming * jnp.where(step > start, 1 - fall * (step - start), 1)

    return rate


def make_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    train = config.train
    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
    rate = schedule(config, train.learning_rate)
    if train.optimizer == "adamw":
        return optax.chain(clip, _adamw(train, rate))
    if train.optimizer == "muon":
        return optax.chain(clip, _muon(train, rate, schedule(config, train.adam_learning_rate)))
    return optax.chain(clip, user_functions.optimizer(config, rate))


def logged_rates(config: ConfigDict, done: jax.Array) -> dict[str, Any]:
    names = ["learning_rate"] + ["adam_learning_rate"] * (config.train.optimizer == "muon")
    return {name: schedule(config, config.train[name])(done) for name in names}


def _muon(
    train: ConfigDict, rate: optax.Schedule, adam_rate: optax.Schedule
) -> optax.GradientTransformation:
    muon = optax.contrib.muon(
        rate,
        weight_decay=train.weight_decay,
        # Axis 0 is the layer.
        muon_weight_dimension_numbers=lambda weights: jax.tree.map(
            lambda _: optax.contrib.MuonDimensionNumbers(1, 2), weights
        ),
    )
    return optax.partition({"muon": muon, "adam": _adamw(train, adam_rate)}, _muon_or_adam)


def _adamw(train: ConfigDict, rate: optax.Schedule) -> optax.GradientTransformation:
    return optax.adamw(
        rate, b1=train.beta1, b2=train.beta2, weight_decay=train.weight_decay, mask=_is_matrix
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

"""Ends a V-probe's fitting once its loss on held-out fitting problems has stopped falling."""

import math
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

_CHECKS_PER_PATIENCE = 5
_LEAST_GAIN = 1e-3  # in the mean loss; a probe near 100% would else go on for ever


class EarlyStopping(NamedTuple):
    """Stored with a half-fitted probe, so that a resumed one stops at the same step."""

    best_loss: Any
    best_step: Any
    last_step: Any


def check_every(settings: ConfigDict) -> int:
    """Steps between looks at the held-out loss; 0 is never."""
    return math.ceil(settings.patience / _CHECKS_PER_PATIENCE)


def first_state(settings: ConfigDict) -> EarlyStopping | None:
    return EarlyStopping(math.inf, 0, settings.steps) if settings.patience else None


def after_check(
    settings: ConfigDict, state: EarlyStopping, step: int, loss: float, least_steps: int = 0
) -> EarlyStopping:
    if state.last_step < settings.steps:
        return state
    if loss < state.best_loss - _LEAST_GAIN:
        return EarlyStopping(loss, step, state.last_step)
    last_step = min(settings.steps, step + check_every(settings))
    if step - state.best_step < settings.patience or last_step < least_steps:
        return state
    return state._replace(last_step=last_step)


def rates(settings: ConfigDict, steps: np.ndarray, last_step: int) -> np.ndarray:
    """Falling linearly to 0. An early end has a short fall of its own, so the weights settle."""
    usual = settings.learning_rate * (1 - steps / settings.steps)
    if last_step < settings.steps:
        usual = usual * np.minimum(1, (last_step - steps) / check_every(settings))
    return usual.astype(np.float32)

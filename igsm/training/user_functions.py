"""Calls a user's optimizer, loss or transform, and checks what it returns.

All this happens as the step is traced, and so before any training. An exception inside the user's
function is left as it is, with its traceback.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from igsm.data.parts import Batch
from igsm.data.rows import Rows
from igsm.errors import UserError
from igsm.runs.config.pinned_code import code_of
from igsm.runs.config.settings import problem_set
from models.layout import leaf_name

# No figure of a loss may replace one of these.
_LOGGED = (
    *("step", "loss", "problem_loss", "solution_loss", "learning_rate", "adam_learning_rate"),
    *("gradient_norm", "weight_norm", "tokens_per_second", "mfu", "padding", "request"),
    *("unknown_tokens", "accuracy", "answer_accuracy", "majority"),
)


class _Function:
    def __init__(self, config: ConfigDict, key: str) -> None:
        self._key, self._code = key, code_of(config, key)

    def __call__(self, **arguments: Any) -> Any:
        """The arguments go by position. Their names are for the message."""
        function = self._code.run()
        try:
            inspect.signature(function).bind(*arguments.values())
        except (TypeError, ValueError) as error:
            raise self.refusal(f"must be a function of ({', '.join(arguments)}): {error}") from None
        return function(*arguments.values())

    def refusal(self, cause: str) -> UserError:
        return UserError(f"{self._key}: {self._code.file}:{self._code.name} {cause}")

    def require_like(self, what: str, found: Any, wanted: Any) -> None:
        if _form(found) != _form(wanted):
            raise self.refusal(f"must give {what} as {_form(wanted)}, not {_form(found)}")

    def require_trees_alike(self, what: str, found: Any, wanted: Any) -> None:
        if len({jax.tree.structure(found), jax.tree.structure(wanted)}) > 1:
            raise self.refusal(f"must give {what} as a tree of the structure that it was given")
        pairs = zip(jax.tree.leaves_with_path(found), jax.tree.leaves(wanted), strict=True)
        for (path, leaf), like in pairs:
            self.require_like(f"{leaf_name(path)} of {what}", leaf, like)


def _form(value: Any) -> str:
    has_form = hasattr(value, "shape") and hasattr(value, "dtype")
    return f"{value.dtype}{list(value.shape)}" if has_form else type(value).__name__


def optimizer(config: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    function = _Function(config, "train.optimizer")
    made = function(schedule=schedule)
    if not isinstance(made, optax.GradientTransformation):
        raise function.refusal(f"must return an Optax transformation, not {_form(made)}")

    def update(gradient: Any, state: Any, weights: Any = None) -> tuple[Any, Any]:
        updates, new_state = made.update(gradient, state, weights)
        function.require_trees_alike("the updates", updates, gradient)
        function.require_trees_alike("its state", jax.tree.map(jnp.asarray, new_state), state)
        return updates, new_state

    # Orbax saves no empty state, so a count of the steps goes with it.
    counter = optax.scale_by_schedule(optax.constant_schedule(1.0))
    return optax.chain(optax.GradientTransformation(made.init, update), counter)


def loss(config: ConfigDict, logits_BTV: Array, targets_BTV: Array) -> dict[str, Array]:
    """Each token's `loss`, and its other figures."""
    function = _Function(config, "train.loss")
    returned = function(logits=logits_BTV, targets=targets_BTV)
    is_pair = isinstance(returned, tuple) and len(returned) == 2
    losses_BT, figures = returned if is_pair else (returned, {})
    each_token = jax.ShapeDtypeStruct(logits_BTV.shape[:2], jnp.float32)
    function.require_like("each token's loss", losses_BT, each_token)
    if not isinstance(figures, Mapping):
        raise function.refusal(f"must give its figures as a dict, not {_form(figures)}")
    logged = {"loss": losses_BT}
    for name, figure in figures.items():
        if not isinstance(name, str) or name in _LOGGED:
            raise function.refusal(f"cannot log a figure as {name!r}; choose another name")
        if not isinstance(figure, Array | int | float) or jnp.ndim(figure):
            function.require_like(repr(name), _as_float(figure), each_token)
        logged[name] = jnp.broadcast_to(jnp.float32(figure), each_token.shape)
    return logged


def _as_float(figure: Any) -> Any:
    return figure.astype(jnp.float32) if isinstance(figure, Array) else figure


def transformed(config: ConfigDict, key: Array, rows: Rows) -> Rows:
    function = _Function(config, "data.transform")
    batch = function(key=key, batch=Batch.of(rows, problem_set(config).world))
    if not isinstance(batch, Batch):
        raise function.refusal(
            f"must return a batch, such as batch.with_tokens(...), not {_form(batch)}"
        )
    function.require_like("the tokens", batch.tokens, rows.tokens)
    function.require_like("the roles", batch.roles, rows.roles)
    return rows._replace(tokens=batch.tokens, roles=batch.roles)

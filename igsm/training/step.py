"""One training step: loss, gradient and update, as one sharded program."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.compilation import KEEP_BARRIERS, cpu_options
from igsm.data.rows import Role, Rows
from igsm.data.text.vocabulary import vocabulary
from igsm.runs.config.pinned_code import code_keys
from igsm.runs.config.pinned_files import FUNCTION_KEYS
from igsm.runs.config.settings import problem_set
from igsm.runs.mesh import batch_sharding, replicated, shardings_of
from igsm.runs.weights import DROPOUT_STREAM, TRANSFORM_STREAM
from igsm.training import user_functions
from igsm.training.batches import batch_shapes
from igsm.training.examples import examples_of, target_roles, valid_steps
from igsm.training.optimizer import logged_rates, make_optimizer
from igsm.training.state import TrainState, state_shapes
from models import Transformer

# The cross entropy, and what is logged: the loss, and any figures of a user's loss.
_EachToken = tuple[jax.Array, dict[str, jax.Array]]


def trace_step(config: ConfigDict, mesh: Mesh) -> jax.stages.Traced:
    """`(state, rows, seed, requests) -> (state, metrics)`, ready to lower. It consumes `state`.

    `requests` has a number per device. Their maximum comes back as `metrics["request"]`, which
    is how all processes learn, at the same step and at no extra cost, that one was told to stop.
    """
    optimizer = make_optimizer(config)
    shapes, words = state_shapes(config, mesh), vocabulary(problem_set(config).world)

    def step(
        state: TrainState, rows: Rows, seed: jax.Array, requests: jax.Array
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        def key_of(stream: int) -> jax.Array:
            return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), state.step)

        metrics = {"padding": (rows.roles == Role.PADDING).sum(), "request": requests.max()}
        if config.data.transform:
            rows = user_functions.transformed(config, key_of(TRANSFORM_STREAM), rows)
            metrics["unknown_tokens"] = ((rows.tokens < 0) | (rows.tokens >= words.size)).sum()
        gradient, (entropies_BT, figures) = _gradient(
            config, state.model, rows, key_of(DROPOUT_STREAM), shardings_of(shapes.model)
        )
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.model)
        model = optax.apply_updates(state.model, updates)
        roles_BT = target_roles(rows, words.end)
        counted_BT = carries_loss(config.data, roles_BT)
        metrics |= {name: _mean(x_BT, counted_BT) for name, x_BT in figures.items()}
        metrics |= logged_rates(config, state.step) | {
            "problem_loss": _mean(entropies_BT, roles_BT == Role.PROBLEM),
            "solution_loss": _mean(entropies_BT, roles_BT == Role.SOLUTION),
            "gradient_norm": optax.tree.norm(gradient),
            "weight_norm": optax.tree.norm(model),
        }
        return TrainState(state.step + 1, model, optimizer_state), metrics

    jitted = jax.jit(
        step,
        out_shardings=(shardings_of(shapes), replicated(mesh)),
        donate_argnums=0,
        compiler_options=cpu_options(mesh.devices.flat[0].platform, KEEP_BARRIERS),
    )
    seed = jax.ShapeDtypeStruct((), np.uint32, sharding=replicated(mesh))
    requests = jax.ShapeDtypeStruct((mesh.size,), np.int32, sharding=batch_sharding(mesh))
    return jitted.trace(shapes, batch_shapes(config, mesh), seed, requests)


def check_users_functions(config: ConfigDict, mesh: Mesh) -> None:
    """Raises UserError for an optimizer, a loss or a transform that does not fit the step."""
    if set(code_keys(config)) & set(FUNCTION_KEYS):
        trace_step(config, mesh)


def carries_loss(data: ConfigDict, roles: jax.Array) -> jax.Array:
    return (
        (roles == Role.SOLUTION)
        | ((roles == Role.PROBLEM) & (data.loss_on == "all"))
        | ((roles == Role.MISTAKE) & data.retry_loss)
    )


def _gradient(
    config: ConfigDict, model: Transformer, rows: Rows, key: jax.Array, shardings: Any
) -> tuple[Transformer, _EachToken]:
    """The gradient of the mean loss over the whole batch, and each token's figures."""
    end = vocabulary(problem_set(config).world).end
    counted_BT = carries_loss(config.data, target_roles(rows, end))
    weights_BT = counted_BT / jnp.maximum(counted_BT.sum(), 1)

    def loss(
        model: Transformer, rows: Rows, weights_BT: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, _EachToken]:
        inputs_BT, targets_BT, positions_BT, mask_BTT = examples_of(config.data, rows, end)
        logits_BTV = model(inputs_BT, key, mask_BTT, positions_BT)
        is_target_BTV = targets_BT[..., None] == jnp.arange(logits_BTV.shape[-1])
        if config.data.targets == "valid":
            assert rows.places_earlier is not None
            shares_BTV = jnp.matmul(
                valid_steps(rows.places_earlier), is_target_BTV, precision="highest"
            )
            target_BT = (shares_BTV * logits_BTV).sum(-1)
        else:
            shares_BTV = is_target_BTV.astype(jnp.float32)
            target_BT = jnp.where(is_target_BTV, logits_BTV, 0).sum(-1)
        entropies_BT = jax.nn.logsumexp(logits_BTV, -1) - target_BT
        figures = {"loss": entropies_BT}
        if config.train.loss:
            figures = user_functions.loss(config, logits_BTV, shares_BTV)
        return (figures["loss"] * weights_BT).sum(), (entropies_BT, figures)

    differentiate = jax.grad(loss, has_aux=True)
    parts = config.train.microbatches
    if parts == 1:
        return differentiate(model, rows, weights_BT, key)

    def accumulate(total: Transformer, part: tuple[jax.Array, ...]) -> tuple[Any, _EachToken]:
        gradient, losses = differentiate(model, *part)
        return jax.lax.with_sharding_constraint(optax.tree.add(total, gradient), shardings), losses

    def deal(x_BT: jax.Array) -> jax.Array:
        # Dealt like cards, so that each device keeps its own rows and has some in every part.
        return x_BT.reshape(-1, parts, x_BT.shape[1]).swapaxes(0, 1)

    dealt = (jax.tree.map(deal, rows), deal(weights_BT), jax.random.split(key, parts))
    gradient, losses = jax.lax.scan(accumulate, optax.tree.zeros_like(model), dealt)
    return gradient, jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(weights_BT.shape), losses)


def _mean(losses_BT: jax.Array, chosen_BT: jax.Array) -> jax.Array:
    return jnp.where(chosen_BT, losses_BT, 0).sum() / jnp.maximum(chosen_BT.sum(), 1)

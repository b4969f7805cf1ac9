"""The frozen model's states at the end of each sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from igsm.probing.samples import Samples
from models import Transformer


class EmbeddingUpdate(NamedTuple):
    """A low-rank change of the input embeddings. The output layer never runs."""

    down_VR: Array
    up_RD: Array


def positions_and_mask(samples: Samples) -> tuple[Array, Array]:
    """Each sample's tokens see their cut of the text and themselves, as if they followed it."""
    place_T = jnp.arange(samples.tokens.shape[1])
    starts_BS = jnp.concatenate([samples.shared[:, None], samples.ends[:, :-1]], axis=1)
    owns_BST = (starts_BS[..., None] <= place_T) & (place_T < samples.ends[..., None])
    start_BT, cut_BT = (
        jnp.where(owns_BST, each[..., None], 0).sum(1) for each in (starts_BS, samples.cuts)
    )
    # Text has start and cut 0, which leaves it the plain causal mask.
    visible_BTT = (place_T < cut_BT[..., None]) | (place_T >= start_BT[..., None])
    return place_T - start_BT + cut_BT, visible_BTT & (place_T <= place_T[:, None])


def features(
    model: Transformer, samples: Samples, depth: int, update: EmbeddingUpdate | None = None
) -> Array:
    """[depth, problems, samples, width]: the state after layers 1 to `depth`, normalised.

    A linear head absorbs the scale and bias of the model's own final norm, so they are left out.
    """
    x_BTD = model.embed(samples.tokens)
    if update is not None:
        x_BTD += jnp.dot(update.down_VR[samples.tokens], update.up_RD, precision="highest")
    states_LBTD = model.states(x_BTD, *positions_and_mask(samples), depth)[1:]
    last_1BS1 = jnp.maximum(samples.ends - 1, 0)[None, :, :, None]
    return jax.nn.standardize(jnp.take_along_axis(states_LBTD, last_1BS1, axis=2), epsilon=1e-5)

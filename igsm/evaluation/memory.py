"""The memory plan of decoding: how many problems a device takes at once."""

import functools
import math

import jax
from ml_collections import ConfigDict

from igsm.evaluation.decoding import PREFILL_TOKENS, refilled_at_once
from igsm.evaluation.queues import ROWS_A_LANE
from igsm.evaluation.searches import Decoder
from igsm.runs import memory
from igsm.runs.hardware import Hardware
from igsm.runs.settings import model_config
from models import ModelConfig
from models.cache import empty_cache


def rows_to_decode(
    config: ConfigDict, hardware: Hardware, decoder: Decoder, problems: int, held: float = 0
) -> int:
    """At most `eval.rows_per_device`, and no more than spreads `problems` over all devices.

    `held` is the bytes that other work keeps on each device meanwhile.
    """
    most = min(config.eval.rows_per_device, math.ceil(problems / hardware.devices))
    return memory.first_that_fits(
        config,
        hardware,
        range(most, 0, -1),
        lambda rows: held + decoding_bytes(config, hardware, decoder, rows),
        f"{decoder.name} decoding",
        "lower eval.context" + " or eval.beams" * (decoder.name == "beam"),
    )


def decoding_bytes(config: ConfigDict, hardware: Hardware, decoder: Decoder, rows: int) -> float:
    """On one device, which holds the whole model, a cache for each row, and all devices' texts."""
    model, context = model_config(config), config.eval.context
    cache = decoder.slots(context) * cache_bytes(model, memory.number_bytes(model, hardware))
    # A compiler may copy the keys into another layout.
    caches = 1.5 * rows * cache
    prefill = (
        refilled_at_once(rows) * PREFILL_TOKENS * memory.forward_bytes(model, hardware, context)
    )
    weights = 4 * model.parameters() + memory.cast_weights_bytes(model, hardware)
    texts = 4 * context * ROWS_A_LANE * rows * (hardware.devices + 2)
    return weights + caches + prefill + texts


@functools.cache
def cache_bytes(model: ModelConfig, least_number_bytes: int = 0) -> int:
    """For each slot of each row."""
    arrays = jax.tree.leaves(jax.eval_shape(lambda: empty_cache(model, rows=1, slots=1)))
    return sum(each.size * max(each.dtype.itemsize, least_number_bytes) for each in arrays)

"""A TPU runs a scatter of several windows as a serial loop, so its generator must have none."""

import math
import re

import jax
import numpy as np
import pytest

from igsm.data.rows import pack_rows
from igsm.runs.config import load_config
from igsm.training.batches import source_of

SCATTER = r'"stablehlo.scatter".*?\}\) : \(tensor<\S+>, tensor<(\S+)>, tensor<(\S+)>\)'


def scatters_of_windows(traced, platform):
    """The shapes of their updates."""
    text, found = traced.lower(lowering_platforms=(platform,)).as_text(), []
    for shapes in re.findall(SCATTER, text, re.DOTALL):
        indices, updates = ([int(size) for size in each.split("x")[:-1]] for each in shapes)
        if 1 < math.prod(indices[:-1]) < math.prod(updates):
            found.append(updates)
    return found


def test_a_scatter_of_rows_is_told_from_one_of_numbers():
    def both(table, places):
        return table.at[places].set(1), table.at[places, places].set(1)

    traced = jax.jit(both).trace(np.zeros((9, 5)), np.arange(3))
    assert scatters_of_windows(traced, "tpu") == [[3, 5]]


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [("med", {"data.reask": True, "data.retry_rate": 0.2}), ("planning", {})],
)
def test_the_generator_scatters_no_windows_on_a_tpu(preset, overrides):
    config, indices = load_config(preset, overrides), np.zeros(256, np.uint32)
    layout = (config.data.context, config.data.questions)
    traced = jax.jit(pack_rows, static_argnums=(2, 3)).trace(source_of(config), indices, *layout)
    assert scatters_of_windows(traced, "tpu") == []

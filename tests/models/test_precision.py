"""An accelerator rounds the inputs of a float32 product, unless the product asks it not to."""

import re

import jax
import numpy as np
import pytest

from models import ModelConfig, Transformer, patching

TOKENS = np.zeros((1, 128), np.int32)


def extend(model):
    mask = np.tri(128, dtype=bool)[None]
    return model.logits(model.extend(TOKENS, TOKENS, model.init_cache(1, 128), 0, mask)[0])


def patch(model):
    run, everywhere = patching.read(model, TOKENS), np.ones(128, bool)
    return patching.scan_heads(model, run, None, everywhere, [[1]], log_probabilities=True)


def precisions(work, dtype):
    config = ModelConfig(9, layers=1, heads=1, head_dim=64, dtype=dtype)
    model = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
    text = jax.jit(work).trace(model).lower(lowering_platforms=("tpu",)).as_text()
    return re.findall(r"stablehlo.dot_general .*precision = \[(\w+)", text)


@pytest.mark.parametrize("work", [jax.grad(lambda model: model(TOKENS).sum()), extend, patch])
def test_every_float32_product_asks_for_float32(work):
    found = precisions(work, "float32")
    assert len(found) >= 9 and set(found) == {"HIGHEST"}


def test_bfloat16_products_stay_fast():
    assert precisions(lambda model: model(TOKENS), "bfloat16").count("DEFAULT") >= 9

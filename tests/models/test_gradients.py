"""The derivatives that are written by hand, and what the backward pass keeps and computes."""

import collections
import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.extend.core import jaxprs_in_params

from igsm.compilation import KEEP_BARRIERS
from models import ModelConfig, Transformer
from models.norm import make_norm
from models.platform import tracing_for
from models.products import matmul

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("norm", "flax_kind"), [("layer", nnx.LayerNorm), ("rms", nnx.RMSNorm)])
def test_a_norm_and_its_derivatives_are_flaxs(norm, flax_kind):
    ours = make_norm(ModelConfig(1, heads=2, head_dim=8, norm=norm), nnx.Rngs(0))
    theirs = flax_kind(16, epsilon=1e-5, use_fast_variance=False, rngs=nnx.Rngs(0))
    ours.scale[...] = theirs.scale[...] = normal(16)
    x, direction = 3 + normal(5, 16), normal(5, 16)

    def derivatives(layer):
        gradient = jax.grad(lambda x: (layer(x) ** 3).sum())
        return jax.jit(
            lambda: (jax.jvp(layer, [x], [direction]), jax.jvp(gradient, [x], [direction]))
        )()

    np.testing.assert_allclose(derivatives(ours), derivatives(theirs), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("bfloat16", 0.1)])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [((), 3, 7), ((), 7, 3), ((2, 4), 7, 3)])
def test_a_products_gradients_are_numpys(dtype, error, rows, inputs, outputs):
    a, b, g = normal(*rows, 5, inputs), normal(*rows, inputs, outputs), normal(*rows, 5, outputs)
    result, back = jax.vjp(lambda a, b: matmul(a.astype(dtype), b.astype(dtype), "float32"), a, b)
    for ours, theirs in zip((result, *back(g)), (a @ b, g @ b.mT, a.mT @ g), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=error)


def test_a_float32_model_has_forward_derivatives():
    model = Transformer(ModelConfig(9, 1, 2, 4, init_std=0.3, unroll=True), jax.random.key(0))
    direction = jax.tree.map(lambda x: 0.1 * normal(*x.shape), model)

    def along(step):
        moved = jax.tree.map(lambda x, dx: x + step * dx, model, direction)
        return moved(np.arange(6)[None])

    value = jax.jit(lambda step: jax.jvp(along, [step], [1.0]))
    slope = (value(1e-3)[0] - value(-1e-3)[0]) / 2e-3
    np.testing.assert_allclose(value(0.0)[1], slope, atol=2e-3)


def shapes_of(config):
    return jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))


def test_every_bfloat16_product_on_a_cpu_has_the_form_of_its_fast_kernel():
    config = ModelConfig(50, 1, 2, 32, dtype="bfloat16", positions="none", unroll=True)
    gradient = jax.grad(lambda model, tokens: jnp.square(model(tokens)).sum())
    step = jax.jit(gradient, compiler_options=KEEP_BARRIERS)
    text = step.lower(shapes_of(config), np.zeros((2, 48), np.int32)).compile().as_text()
    types = dict(re.findall(r"(%\S+) = (\w+\[[\d,]*)\]", text))
    found = re.findall(r"= (\w+)\S+ dot\((%\S+), (%\S+)\).*?lhs_contracting_dims=\{(\d)", text)
    assert len(found) == 3 * (6 + 2 + 1)  # the layers', attention's and the logits'
    for result, left, right, axis in found:
        assert (types[left][:4], types[right][:4], result) == ("bf16", "bf16", "f32")
        assert int(axis) == types[left].count(",")


def primitives(jaxpr):
    counts = collections.Counter(equation.primitive.name for equation in jaxpr.eqns)
    inner = (each for equation in jaxpr.eqns for each in jaxprs_in_params(equation.params))
    return sum(map(primitives, inner), counts)


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize(
    ("platform", "dtype", "kernel", "attention"),
    [
        ("cpu", "float32", "plain", {"dot_general": 2 * 2 * 3}),  # in two bands
        ("cpu", "bfloat16", "plain", {"dot_general": 2 * 2 * 3}),
        ("gpu", "bfloat16", "cudnn", {"dot_product_attention_fwd_wrapper": 1}),
        ("tpu", "bfloat16", "splash", {"pallas_call": 3}),
    ],
)
def test_no_product_is_computed_twice(platform, dtype, kernel, attention, unroll, monkeypatch):
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91_000)  # none is installed here
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    config = ModelConfig(9, 1, 2, dtype=dtype, attention=kernel, positions="none", unroll=unroll)
    gradient = jax.grad(lambda model: model.final_states(np.zeros((1, 128), np.int32)).sum())
    with tracing_for(platform):
        counts = primitives(jax.make_jaxpr(gradient)(shapes_of(config)).jaxpr)
    if kernel != "splash":  # which has products of its own inside
        assert counts["dot_general"] == 3 * 6 + attention.get("dot_general", 0)
    if kernel != "plain":
        assert {name: counts[name] for name in attention} == attention


@pytest.mark.parametrize(("platform", "kernel"), [("gpu", "cudnn"), ("tpu", "splash")])
def test_a_scanned_layer_keeps_at_most_14_vectors_a_token(platform, kernel, monkeypatch):
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91_000)
    config, tokens = ModelConfig(9, dtype="bfloat16", attention=kernel), np.zeros((512, 768), "i4")

    def kept(layers):
        def forward(model, tokens):
            return jax.vjp(lambda own: own.final_states(tokens), model)[1]

        with tracing_for(platform):
            model = shapes_of(dataclasses.replace(config, layers=layers))
            arrays = jax.tree.leaves(jax.eval_shape(forward, model, tokens))
        return sum(each.size * each.dtype.itemsize for each in arrays)

    # The stream in float32, the queries, keys and values, attention twice, and the MLP's four.
    assert 11 <= (kept(3) - kept(2)) / tokens.size / (2 * config.width) <= 14

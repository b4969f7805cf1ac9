import functools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from models import attention


def with_gradients(attend):
    def run(q, k, v, cotangent):
        out, pull_back = jax.vjp(attend, q, k, v)
        return out, *pull_back(cotangent)

    return jax.jit(run)


def library_attention(q, k, v):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).swapaxes(1, 2)


@pytest.mark.parametrize("kernel", ["plain", "splash"])
def test_kernel_on_a_mesh_matches_the_library_forward_and_backward(kernel, monkeypatch):
    interpreted = functools.partial(attention.splash_attention, interpret=True)
    monkeypatch.setattr(attention, "splash_attention", interpreted)
    inputs = list(np.random.default_rng(0).normal(size=(4, 2, 2, 384, 64)).astype(np.float32))
    mesh = jax.make_mesh((2,), ("data",), (AxisType.Auto,))
    sharded = jax.device_put(inputs, NamedSharding(mesh, PartitionSpec("data")))

    ours = with_gradients(functools.partial(attention.causal_attention, kernel=kernel))(*sharded)

    np.testing.assert_allclose(ours, with_gradients(library_attention)(*inputs), atol=2e-5)


@pytest.mark.parametrize(
    ("platform", "capability", "length", "head_dim", "dtype", "kernel"),
    [
        ("tpu", None, 768, 64, "bfloat16", "splash"),
        ("tpu", None, 768, 64, "float32", "plain"),
        ("tpu", None, 100, 64, "bfloat16", "plain"),
        ("tpu", None, 768, 16, "bfloat16", "plain"),
        ("gpu", "9.0", 1024, 64, "bfloat16", "cudnn"),
        ("gpu", "10.0", 1024, 64, "bfloat16", "cudnn"),
        ("gpu", "9.0", 1024, 64, "float32", "plain"),
        ("gpu", "9.0", 1023, 64, "bfloat16", "plain"),
        ("gpu", "7.5", 1024, 64, "bfloat16", "plain"),
        ("gpu", "gfx942", 1024, 64, "bfloat16", "plain"),
        ("cpu", None, 1024, 64, "bfloat16", "plain"),
    ],
)
def test_kernel_goes_by_platform_and_shape(platform, capability, length, head_dim, dtype, kernel):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    assert attention.choose_kernel(device, length, head_dim, dtype) == kernel

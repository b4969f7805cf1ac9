import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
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


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_long_cache_is_read_by_blocks_and_no_row_changes_another(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    random = np.random.default_rng(0)
    keys, values = random.standard_normal((2, 2, 9, 8, 700, 64), np.float32)
    q, rows = random.standard_normal((6, 8, 2, 64), np.float32), np.array([8, 0, 3, 4, 1, 6])
    mask = (random.random((6, 2, 650)) < 0.5) | (np.arange(650) == 0)
    reach = np.array([650, 1, 64, 65, 513, 200])[:, None, None]
    attend = jax.jit(
        lambda x: attention.cached_attention(jnp.array(q), (keys, values), 1, x, jnp.array(rows))
    )
    mask &= np.arange(650) < reach
    scores = np.einsum("bhtk,bhsk->bhts", q, keys[1, rows, :, :650].astype(float)) / 8
    weights = np.where(mask[:, None], np.exp(scores), 0)
    expected = weights / weights.sum(-1, keepdims=True) @ values[1, rows, :, :650]
    np.testing.assert_allclose(attend(mask), expected, atol=1e-5)
    beside_full_rows = attend(mask | (np.arange(6) != 3)[:, None, None])
    np.testing.assert_array_equal(beside_full_rows[3], attend(mask)[3])

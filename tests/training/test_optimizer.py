import jax
import numpy as np
import pytest

from igsm.runs.config import load_config
from igsm.runs.weights import model_shapes
from igsm.training.optimizer import make_optimizer, schedule


def test_schedule_is_the_papers():
    rate = schedule(load_config("med"), 0.002)
    rates = [rate(step - 1) for step in (1, 500, 1_000, 50_500, 100_000)]
    np.testing.assert_allclose(rates, [2e-6, 1e-3, 2e-3, 1.01e-3, 2e-5], rtol=1e-4)


@pytest.mark.parametrize(("warmup", "rates"), [(1_000, [0.5, 1.0]), (0, [0.505, 0.01])])
def test_warmup_is_cut_to_fit_or_left_out(warmup, rates):
    rate = schedule(load_config("med", {"train.steps": 2, "train.warmup_steps": warmup}), 1)
    np.testing.assert_allclose([rate(0), rate(1)], rates, rtol=1e-5)


def first_update(mesh, optimizer, gradient_scale, weight_decay):
    """The gradient, and the update that it causes to weights of 1."""
    settings = {"learning_rate": 0.1, "adam_learning_rate": 0.01, "warmup_steps": 1}
    settings |= {"optimizer": optimizer, "weight_decay": weight_decay}
    config = load_config("smoke", {f"train.{key}": value for key, value in settings.items()})
    rng, optimizer = np.random.default_rng(0), make_optimizer(config)
    weights = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), model_shapes(config, mesh))
    gradient = jax.tree.map(lambda x: x * gradient_scale * rng.normal(size=x.shape), weights)
    update = jax.jit(lambda g, w: optimizer.update(g, optimizer.init(w), w)[0])(gradient, weights)
    return gradient, jax.tree.map(np.asarray, update)


def test_only_matrices_decay(one_device):
    _, update = first_update(one_device, "adamw", gradient_scale=0, weight_decay=0.5)
    np.testing.assert_allclose(update.embedding[...], -0.05)
    for layer in (update.blocks.query, update.blocks.attention_out, update.blocks.mlp_out):
        np.testing.assert_allclose(layer.kernel[...], -0.05)
    assert sum(leaf.any() for leaf in jax.tree.leaves(update)) == 7


def test_muon_takes_each_layers_matrices_and_adam_the_rest(one_device):
    gradient, update = first_update(one_device, "muon", gradient_scale=1, weight_decay=0)
    for ours, theirs in zip(
        update.blocks.mlp_out.kernel[...], gradient.blocks.mlp_out.kernel[...], strict=True
    ):
        left, _, right = np.linalg.svd(theirs, full_matrices=False)
        # Five Newton-Schulz steps bring every singular value near 1, and keep the vectors.
        np.testing.assert_allclose(left.T @ ours @ right.T, -0.09 * np.eye(32), atol=0.03)
        assert np.abs(np.triu(left.T @ ours @ right.T, 1)).max() < 1e-4
    for part in (lambda m: m.embedding[...], lambda m: m.blocks.mlp_in.bias[...]):
        assert np.median(part(update) * np.sign(part(gradient))) == pytest.approx(-0.01, rel=1e-3)


def test_wsd_warms_up_holds_and_falls_in_a_line():
    keys = {"schedule": "wsd", "steps": 100, "warmup_steps": 10, "final_rate": 0.1}
    rate = schedule(load_config("smoke", {f"train.{k}": x for k, x in keys.items()}), 2.0)
    rates = [rate(step - 1) for step in (1, 10, 50, 80, 81, 90, 100)]
    np.testing.assert_allclose(rates, [0.2, 2, 2, 2, 1.91, 1.1, 0.2], rtol=1e-5)

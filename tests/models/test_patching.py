import functools

import jax
import numpy as np
import pytest

from models import ModelConfig, Transformer
from models.patching import patch, read, scan_heads
from models.pretrained import load_pretrained
from tests.models.stored import patched_slowly, store
from tests.support import needs_downloads, needs_torch

DONORS, RECEIVERS = np.random.default_rng(0).integers(0, 50, (2, 3, 12))
CHOICES = np.array([[1, 2], [3, 4], [5, 6]])
ROWS, LAST = np.arange(3), np.array([11, 8, 5])
# Each row has its own places, and one of them lies after that row's last token.
POSITIONS = np.array([np.isin(np.arange(12), own) for own in ([5, 9], [8], [0, 4, 7])])
close = functools.partial(np.testing.assert_allclose, atol=2e-4)


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def model(request, tmp_path_factory):
    return load_pretrained(store(tmp_path_factory.mktemp("model"), request.param))


def recorded(model, tokens):
    heads, outputs = [], []
    patched_slowly(
        model, tokens, lambda _, x: heads.append(x) or x, lambda _, x: outputs.append(x) or x
    )
    return np.array(heads), np.array(outputs)


def test_what_is_read_fits_together(model):
    seen, (heads, outputs) = read(model, DONORS), recorded(model, DONORS)
    close(seen.heads, heads)
    close(np.diff(seen.states, axis=0), outputs)
    close(np.asarray(seen.attention) @ np.asarray(seen.values), heads)
    weights = np.tril(np.exp(np.asarray(seen.queries, float) @ np.asarray(seen.keys).mT / 8**0.5))
    close(seen.attention, weights / weights.sum(-1, keepdims=True))


def test_a_scan_equals_a_whole_pass_for_each_head(model):
    given, runs = recorded(model, DONORS)[0], (read(model, RECEIVERS), read(model, DONORS))
    found = scan_heads(model, *runs, POSITIONS, CHOICES, last=LAST)
    before = patched_slowly(model, RECEIVERS)[ROWS, LAST]
    for layer, head in np.ndindex(3, 4):
        chosen = POSITIONS[:, None, :, None] & (np.arange(4) == head)[:, None, None]

        def change(at, heads, layer=layer, chosen=chosen):
            return np.where(chosen & (at == layer), given[at], heads)

        after = patched_slowly(model, RECEIVERS, change)[ROWS, LAST]
        close(found[layer, head], np.take_along_axis(after - before, CHOICES, 1))
    assert np.abs(found[0]).min() > 1e-4
    # The last layer's heads reach the output only where it is read.
    close(found[2][:, [0, 2]], 0)
    close(scan_heads(model, runs[0], runs[0], POSITIONS, CHOICES, last=LAST), 0)


@pytest.mark.parametrize("zero", [False, True])
def test_heads_and_layers_of_several_variants(model, zero):
    rng = np.random.default_rng(1)
    heads, layers = rng.random((5, 3, 4)) < 0.2, rng.random((5, 3)) < 0.2
    positions = (rng.random((5, 3, 12)) < 0.5) & (np.arange(12) > 4)
    donor = None if zero else read(model, DONORS)
    given_heads, given_outputs = (x * (not zero) for x in recorded(model, DONORS))
    options = {"heads": heads, "layers": layers, "log_probabilities": True, "choices": CHOICES}
    found = patch(model, read(model, RECEIVERS), donor, positions, **options)
    for own, some_heads, some_layers, here in zip(found, heads, layers, positions, strict=True):
        in_heads = here[None, :, None, :, None] & some_heads[:, None, :, None, None]
        in_layers = here[None, ..., None] & some_layers[:, None, None, None]
        logits = patched_slowly(
            model,
            RECEIVERS,
            lambda at, x, chosen=in_heads: np.where(chosen[at], given_heads[at], x),
            lambda at, x, chosen=in_layers: np.where(chosen[at], given_outputs[at], x),
        )[:, -1]
        close(own, np.take_along_axis(logits, CHOICES, 1) - np.log(np.exp(logits).sum(1))[:, None])


def test_wrong_shapes_are_named(model):
    base = read(model, RECEIVERS)
    with pytest.raises(ValueError, match="positions must be booleans"):
        scan_heads(model, base, None, [4, 10], CHOICES)
    with pytest.raises(ValueError, match="last must index 12"):
        scan_heads(model, base, None, POSITIONS, CHOICES, last=12)
    with pytest.raises(ValueError, match="choices must be"):
        scan_heads(model, base, None, POSITIONS, CHOICES + 47)


@needs_torch
@needs_downloads
@pytest.mark.parametrize("places", [[4, 10], [11]])
def test_gpt2_agrees_with_pytorch_hooks(places):
    from benchmarks.hooks import Hooked

    gpt2, heads = load_pretrained("gpt2"), [(0, 1), (3, 0), (5, 5), (9, 9), (11, 2)]
    runs = (read(gpt2, RECEIVERS), read(gpt2, DONORS))
    ours = np.asarray(scan_heads(gpt2, *runs, np.isin(np.arange(12), places), CHOICES))
    theirs = Hooked("gpt2").scan(RECEIVERS, DONORS, places, CHOICES, heads)
    assert np.abs(theirs).max() > 0.02
    np.testing.assert_allclose(
        *(x[tuple(zip(*heads, strict=True))] for x in (ours, theirs)), atol=5e-4
    )


@pytest.mark.slow
def test_a_looped_model_with_canon_layers_is_patched_at_each_depth():
    config = ModelConfig(50, layers=1, heads=2, head_dim=8, init_std=0.3, loops=2, canon=True)
    model = Transformer(config, jax.random.key(0))
    given, here = recorded(model, DONORS)[0], np.arange(12) == 9
    found = scan_heads(model, read(model, RECEIVERS), read(model, DONORS), here, CHOICES)
    before = patched_slowly(model, RECEIVERS)[:, -1]
    assert found.shape[:2] == (2, 2) and np.abs(found).min() > 1e-6
    for depth, head in np.ndindex(2, 2):
        chosen = here[:, None] & (np.arange(2) == head)[:, None, None]

        def change(at, heads, depth=depth, chosen=chosen):
            return np.where(chosen & (at == depth), given[at], heads)

        after = patched_slowly(model, RECEIVERS, change)[:, -1]
        expected = np.take_along_axis(after - before, CHOICES, 1)
        np.testing.assert_allclose(found[depth, head], expected, atol=1e-5)

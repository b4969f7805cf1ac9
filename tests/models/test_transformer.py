import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from models import ModelConfig, Transformer

CONFIG = ModelConfig(vocab_size=37, layers=3, heads=3, head_dim=8, mlp_dim=40, rotary_base=500.0)
TOKENS = np.random.default_rng(0).integers(0, 37, (2, 10))


def random_model(config=CONFIG):
    """Large random weights, biases and norms, so that every one of them shows in the output."""
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
    return jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.4, x.shape), x.dtype), shapes)


def norm(x, layer):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * layer.scale[...] + layer.bias[...]


def linear(x, layer):
    return x @ layer.kernel[...] + layer.bias[...]


def reference(model, tokens, positions=None, mask=None):
    """One row's states and logits in float64, a head at a time, with complex rotations."""
    config, length = model.config, len(tokens)
    model = jax.tree.map(lambda x: np.asarray(x, np.float64), model)
    positions = np.arange(length) if positions is None else positions
    mask = np.tri(length, dtype=bool) if mask is None else mask
    half = (config.rotary_dim or config.head_dim) // 2 * (config.positions == "rotary")
    turn = np.exp(1j * np.outer(positions, config.rotary_base ** -(np.arange(half) / half)))
    states = [model.embedding[...][tokens]]

    def canon(x, part):
        if not config.canon:
            return x
        taps, result = block.canons[part].taps[...], x.copy()
        for token in range(length):
            recent = [token, *np.flatnonzero(mask[token, :token])[::-1][:3]]
            result[token] += (taps[: len(recent)] * x[recent]).sum(0)
        return result

    for index in list(range(config.layers)) * config.loops:
        block = jax.tree.map(lambda x, index=index: x[index], model.blocks)
        x, heads = states[-1], []
        normed = canon(norm(x, block.attention_norm), "attention_norm")
        qkv = [canon(linear(normed, getattr(block, w)), w) for w in ("query", "key", "value")]
        for q, k, v in zip(*(np.split(part, config.heads, 1) for part in qkv), strict=True):
            q, k = (
                np.c_[(x[:, :half] + 1j * x[:, half : 2 * half]) * turn, x[:, 2 * half :]]
                for x in (q, k)
            )
            weights = mask * np.exp((q @ k.conj().T).real / np.sqrt(config.head_dim))
            heads.append(weights / weights.sum(1, keepdims=True) @ v)
        x = x + linear(np.hstack(heads), block.attention_out)
        h = canon(linear(canon(norm(x, block.mlp_norm), "mlp_norm"), block.mlp_in), "mlp_in")
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        states.append(x + linear(h, block.mlp_out))
    return np.stack(states), norm(states[-1], model.final_norm) @ model.embedding[...].T


forward = jax.jit(Transformer.__call__)
close = functools.partial(np.testing.assert_allclose, atol=2e-4)


@pytest.mark.parametrize("length", [10, 136])
def test_logits_match_numpy(length):
    model, tokens = random_model(), np.random.default_rng(0).integers(0, 37, (2, length))
    close(forward(model, tokens), [reference(model, row)[1] for row in tokens])


LOOPED_CANON = dataclasses.replace(CONFIG, layers=2, loops=2, canon=True)
both_models = pytest.mark.parametrize(
    "config", [CONFIG, LOOPED_CANON], ids=["plain", "looped Canon"]
)


@both_models
def test_states_follow_positions_mask_and_depth(config):
    model, rng = random_model(config), np.random.default_rng(2)
    positions = rng.integers(0, 300, TOKENS.shape)
    mask = (rng.random((2, 10, 10)) < 0.5) | np.eye(10, dtype=bool)
    states = jax.jit(lambda m: m.states(m.embed(TOKENS), positions, mask, depth=config.depth - 1))(
        model
    )
    for row in range(2):
        close(states[:, row], reference(model, TOKENS[row], positions[row], mask[row])[0][:-1])


@both_models
def test_decoding_left_padded_rows_matches_numpy(config):
    model, padding = random_model(config), np.array([0, 3])
    positions = np.arange(10) - padding[:, None]
    mask = np.tri(10, dtype=bool) & (positions >= 0)[:, None]  # padding sees nothing at all

    @jax.jit
    def read(model, cache, tokens, positions, at, mask):
        states, cache = model.extend(tokens, positions, cache, at, mask)
        return model.logits(states), cache

    cache, parts = model.init_cache(2, 10), []
    for start, stop in [(0, 6), (6, 7), (7, 8), (8, 9), (9, 10)]:
        at = np.s_[:, start:stop]
        logits, cache = read(model, cache, TOKENS[at], positions[at], start, mask[at])
        parts.append(logits)
    logits = np.concatenate(parts, axis=1)
    assert np.isfinite(logits).all()
    for row, skip in enumerate(padding):
        close(logits[row, skip:], reference(model, TOKENS[row, skip:])[1])


@pytest.mark.parametrize("backend", ["cpu", "tpu"])
def test_a_cache_of_several_blocks_and_a_part_is_read_once(backend, monkeypatch):
    model, tokens = random_model(), np.random.default_rng(0).integers(0, 37, (1, 75))
    monkeypatch.setattr(jax, "default_backend", lambda: backend)

    def read(model):
        arguments = (np.arange(75)[None], model.init_cache(1, 75), 0, np.tri(75, dtype=bool)[None])
        return model.logits(model.extend(tokens, *arguments)[0])

    close(jax.jit(read)(model)[0], reference(model, tokens[0])[1])


@pytest.mark.parametrize(
    "options", [{"rotary_dim": 4}, {"positions": "none"}, {"loops": 3}, {"canon": True}]
)
def test_an_option_matches_numpy(options):
    model = random_model(dataclasses.replace(CONFIG, **options))
    close(forward(model, TOKENS)[0], reference(model, TOKENS[0])[1])


def test_a_summed_embedding_adds_a_tokens_own_row_its_groups_and_its_uses():
    model = random_model(dataclasses.replace(CONFIG, embedding="summed"))
    own, group, use = model.embedding[...], model.group_embedding[...], model.use_embedding[...]
    expected = own[TOKENS] + group[TOKENS // 4] + use[TOKENS % 4]
    np.testing.assert_allclose(model.embed(TOKENS), expected, atol=1e-6)
    assert model.config.parameters() == sum(x.size for x in jax.tree.leaves(model))


def test_attention_dropout_keeps_the_mean():
    model = random_model(dataclasses.replace(CONFIG, layers=1, attention_dropout=0.25))
    # With no MLP, the last state is linear in the attention weights.
    model.blocks.mlp_out.kernel[...] *= 0
    keys = jax.random.split(jax.random.key(0), 2000)
    states = jax.jit(jax.vmap(lambda key: model.final_states(TOKENS[:1], key)[0]))(keys)
    assert states.std(0).mean() > 0.3
    np.testing.assert_allclose(states.mean(0), reference(model, TOKENS[0])[0][-1], atol=0.15)


def test_decoding_keeps_no_second_cache():
    config = dataclasses.replace(CONFIG, layers=16)
    model = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
    cache = jax.eval_shape(lambda model: model.init_cache(4, 512), model)

    def decode(model, cache):
        def step(at, carry):
            mask = (jnp.arange(512) <= at)[None, None]
            states, cache = model.extend(carry[0], jnp.full((4, 1), at), carry[1], at, mask)
            return model.logits(states).argmax(-1), cache

        return jax.lax.fori_loop(0, 512, step, (jnp.zeros((4, 1), int), cache))

    plan = jax.jit(decode, donate_argnums=1).lower(model, cache).compile().memory_analysis()
    assert plan.temp_size_in_bytes < cache.keys_LBHSK.size * 4 / 2


def test_bfloat16_stays_near_float32():
    model = random_model(dataclasses.replace(CONFIG, dtype="bfloat16"))
    logits, exact = forward(model, TOKENS), np.stack([reference(model, row)[1] for row in TOKENS])
    assert logits.dtype == np.float32
    assert 1e-4 < np.abs(logits - exact).mean() / np.abs(exact).mean() < 0.03


def test_dropout_needs_a_key_and_follows_it():
    model = random_model(dataclasses.replace(CONFIG, dropout=0.5))
    first, again, other = (forward(model, TOKENS, jax.random.key(seed)) for seed in (0, 0, 1))
    assert (first == again).all() and np.abs(first - other).mean() > 0.1
    close(forward(model, TOKENS)[0], reference(model, TOKENS[0])[1])


@pytest.mark.parametrize(("layers", "heads"), [(4, 21), (12, 12), (20, 13)])
def test_parameter_count_is_that_of_the_arrays(layers, heads):
    config = ModelConfig(vocab_size=50_257, layers=layers, heads=heads)
    shapes = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
    assert config.parameters() == sum(x.size for x in jax.tree.leaves(shapes))


@pytest.mark.parametrize("options", [{}, {"mlp": "swiglu", "kv_heads": 1, "biases": "none"}])
def test_canon_layers_are_counted_and_a_loop_adds_work_but_no_weights(options):
    config = dataclasses.replace(LOOPED_CANON, **options)
    shapes = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
    assert config.parameters() == sum(x.size for x in jax.tree.leaves(shapes))
    unshared = dataclasses.replace(config, layers=4, loops=1)
    assert config.flops_per_token(64) == unshared.flops_per_token(64)
    assert jax.eval_shape(lambda model: model.init_cache(1, 5), shapes).keys_LBHSK.shape[0] == 4


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, {"unroll": True, "remat": True}])
def test_a_looped_layers_gradient_is_the_sum_over_its_uses(how):
    looped = random_model(dataclasses.replace(CONFIG, layers=2, loops=2, **how))
    unshared = random_model(dataclasses.replace(CONFIG, layers=4))
    copies = [np.tile(x, (2, *[1] * (x.ndim - 1))) for x in jax.tree.leaves(looped.blocks)]
    unshared.blocks = jax.tree.unflatten(jax.tree.structure(unshared.blocks), copies)
    unshared.embedding = looped.embedding
    gradient = jax.jit(jax.grad(lambda model: jnp.sin(model.final_states(TOKENS) / 10).sum()))
    ours, theirs = (jax.tree.leaves(gradient(model).blocks) for model in (looped, unshared))
    for shared, each in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            shared, each[:2] + each[2:], atol=2e-4 * max(1, np.abs(each).max())
        )


def test_counts_match_gpt2_small():
    config = ModelConfig(vocab_size=50_257)
    assert config.parameters() == 124_439_808 - 1_024 * 768  # less its learned positions
    assert config.flops_per_token(1_024) == pytest.approx(8.55e8, rel=0.002)


def test_program_does_not_grow_with_depth():
    def lines(layers):
        config = dataclasses.replace(CONFIG, layers=layers)
        model = jax.eval_shape(lambda: Transformer(config, jax.random.key(0)))
        return forward.lower(model, TOKENS).as_text().count("\n")

    assert lines(4) == lines(20)


@pytest.mark.parametrize("wrong", [{"head_dim": 7}, {"layers": 0}, {"dtype": "float16"}])
def test_wrong_shape_is_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        dataclasses.replace(CONFIG, **wrong)

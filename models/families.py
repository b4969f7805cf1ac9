"""How Hugging Face's GPT-2, GPT-NeoX and Llama families map onto our options and weights."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from models.config import ModelConfig, RotaryStretch

Settings = Mapping[str, Any]  # a config.json
Read = Callable[[str], np.ndarray]  # a stored tensor, by its name
_SIZES = (
    *("vocab_size", "n_layer", "n_head", "n_embd", "n_positions"),
    *("num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size"),
)
_GELUS = dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu") | {
    "gelu": "exact-gelu"
}


class PretrainedError(ValueError):
    """The model cannot be found, read, or computed exactly by this transformer."""


class Family(NamedTuple):
    config: Callable[[Settings], ModelConfig]
    weight: Callable[[ModelConfig, Read, str, int], np.ndarray]  # by our name for it, and its layer


def family_of(settings: Settings) -> Family:
    gpt2, llama = Family(_gpt2_config, _gpt2_weight), Family(_llama_config, _llama_weight)
    neox = Family(_neox_config, _neox_weight)
    families = {"gpt2": gpt2, "gpt_neox": neox, "llama": llama, "qwen2": llama}
    _require({"model_type": settings.get("model_type")}, model_type=tuple(families))
    if settings.get("quantization_config"):
        raise PretrainedError("quantization_config is not supported; use the unquantized model")
    for name in _SIZES:
        if name in settings and not (isinstance(settings[name], int) and settings[name] > 0):
            raise PretrainedError(f"{name} must be a whole number above 0, not {settings[name]!r}")
    return families[settings["model_type"]]


def _require(settings: Settings, **supported: tuple) -> None:
    """An absent option has its default, which is supported."""
    for name, values in supported.items():
        if name in settings and settings[name] not in values:
            listed = " or ".join(map(repr, values))
            raise PretrainedError(f"{name}={settings[name]!r} is not supported, only {listed}")


def _gpt2_config(settings: Settings) -> ModelConfig:
    _require(
        settings,
        activation_function=tuple(_GELUS),
        scale_attn_weights=(True,),
        scale_attn_by_inverse_layer_idx=(False,),
        add_cross_attention=(False,),
    )
    return ModelConfig(
        vocab_size=settings["vocab_size"],
        layers=settings["n_layer"],
        heads=settings["n_head"],
        head_dim=settings["n_embd"] // settings["n_head"],
        mlp_dim=settings.get("n_inner") or 0,
        mlp=_GELUS[settings.get("activation_function", "gelu_new")],
        positions="learned",
        max_positions=settings["n_positions"],
        tied=settings.get("tie_word_embeddings", True),
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
    )


def _with_rotary_options(settings: Settings) -> Settings:
    """Version 5 of transformers moved them into one table."""
    rope = {**settings, **(settings.get("rope_scaling") or settings.get("rope_parameters") or {})}
    return {"rope_type": rope.get("type", "default")} | rope


def _neox_config(settings: Settings) -> ModelConfig:
    rope = _with_rotary_options(settings)
    _require(rope, hidden_act=tuple(_GELUS), attention_bias=(True,), rope_type=("default",))
    head_dim = settings["hidden_size"] // settings["num_attention_heads"]
    turned = int(head_dim * rope.get("partial_rotary_factor", rope.get("rotary_pct", 0.25)))
    return ModelConfig(
        vocab_size=settings["vocab_size"],
        layers=settings["num_hidden_layers"],
        heads=settings["num_attention_heads"],
        head_dim=head_dim,
        mlp_dim=settings["intermediate_size"],
        mlp=_GELUS[settings.get("hidden_act", "gelu")],
        positions="rotary" if turned else "none",
        rotary_dim=turned,
        rotary_base=rope.get("rope_theta", rope.get("rotary_emb_base", 10_000.0)),
        tied=settings.get("tie_word_embeddings", False),
        norm_epsilon=settings.get("layer_norm_eps", 1e-5),
        parallel=settings.get("use_parallel_residual", True),
    )


def _llama_config(settings: Settings) -> ModelConfig:
    heads = settings["num_attention_heads"]
    head_dim = settings["hidden_size"] // heads
    rope = _with_rotary_options(settings)
    _require(
        rope,
        hidden_act=("silu",),
        head_dim=(head_dim, None),
        attention_bias=(False,),
        mlp_bias=(False,),
        use_sliding_window=(False,),
        partial_rotary_factor=(1,),
        rope_type=("default", "llama3"),
    )
    stretch = None
    if rope["rope_type"] == "llama3":
        keys = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
        stretch = RotaryStretch(*(rope[key] for key in keys))
    return ModelConfig(
        vocab_size=settings["vocab_size"],
        layers=settings["num_hidden_layers"],
        heads=heads,
        kv_heads=settings.get("num_key_value_heads") or 0,
        head_dim=head_dim,
        mlp_dim=settings["intermediate_size"],
        rotary_base=rope.get("rope_theta", 10_000.0),
        rotary_stretch=stretch,
        tied=settings.get("tie_word_embeddings", False),
        norm="rms",
        norm_epsilon=settings.get("rms_norm_eps", 1e-6),
        mlp="swiglu",
        biases="qkv" if settings["model_type"] == "qwen2" else "none",
    )


def stored_name(modules: Mapping[str, str], name: str, layer: int) -> str:
    """Our `blocks.query.kernel` is their module's `weight`; so are a scale and an embedding."""
    module, _, kind = name.removeprefix("blocks.").partition(".")
    return f"{modules[module].format(layer)}.{'bias' if kind == 'bias' else 'weight'}"


_GPT2_MODULES = {
    "embedding": "wte",
    "position_embedding": "wpe",
    "output_embedding": "lm_head",
    "final_norm": "ln_f",
    "attention_norm": "h.{}.ln_1",
    **dict.fromkeys(("query", "key", "value"), "h.{}.attn.c_attn"),
    "attention_out": "h.{}.attn.c_proj",
    "mlp_norm": "h.{}.ln_2",
    "mlp_in": "h.{}.mlp.c_fc",
    "mlp_out": "h.{}.mlp.c_proj",
}
QKV = ("query", "key", "value")
NEOX_MODULES = {
    "embedding": "gpt_neox.embed_in",
    "output_embedding": "lm_head",
    "final_norm": "gpt_neox.final_layer_norm",
    "attention_norm": "gpt_neox.layers.{}.input_layernorm",
    **dict.fromkeys(QKV, "gpt_neox.layers.{}.attention.query_key_value"),
    "attention_out": "gpt_neox.layers.{}.attention.dense",
    "mlp_norm": "gpt_neox.layers.{}.post_attention_layernorm",
    "mlp_in": "gpt_neox.layers.{}.mlp.dense_h_to_4h",
    "mlp_out": "gpt_neox.layers.{}.mlp.dense_4h_to_h",
}
_LLAMA_MODULES = {
    "embedding": "embed_tokens",
    "output_embedding": "lm_head",
    "final_norm": "norm",
    "attention_norm": "layers.{}.input_layernorm",
    "query": "layers.{}.self_attn.q_proj",
    "key": "layers.{}.self_attn.k_proj",
    "value": "layers.{}.self_attn.v_proj",
    "attention_out": "layers.{}.self_attn.o_proj",
    "mlp_norm": "layers.{}.post_attention_layernorm",
    "mlp_gate": "layers.{}.mlp.gate_proj",
    "mlp_in": "layers.{}.mlp.up_proj",
    "mlp_out": "layers.{}.mlp.down_proj",
}


def _gpt2_weight(_: ModelConfig, read: Read, name: str, layer: int) -> np.ndarray:
    stored = read(stored_name(_GPT2_MODULES, name, layer))
    for third, part in enumerate(QKV):
        if name.startswith(f"blocks.{part}."):
            return np.split(stored, 3, axis=-1)[third]
    return stored


def _llama_weight(_: ModelConfig, read: Read, name: str, layer: int) -> np.ndarray:
    stored = read(stored_name(_LLAMA_MODULES, name, layer))
    return stored.T if name.endswith("kernel") else stored


def _neox_weight(config: ModelConfig, read: Read, name: str, layer: int) -> np.ndarray:
    stored = read(stored_name(NEOX_MODULES, name, layer).removeprefix("gpt_neox."))
    for third, part in enumerate(QKV):
        if name.startswith(f"blocks.{part}.") and len(stored) == 3 * config.width:
            # Each head's query, key and value are side by side.
            by_head = stored.reshape(config.heads, 3, config.head_dim, *stored.shape[1:])
            stored = by_head[:, third].reshape(-1, *stored.shape[1:])
    return stored.T if name.endswith("kernel") else stored

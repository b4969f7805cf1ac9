"""How the tensors of Hugging Face's GPT-2, GPT-NeoX and Llama families map onto our weights."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from models.config import ModelConfig


class Family(NamedTuple):
    modules: Mapping[str, str]  # Hugging Face's name for each `Transformer` module
    weight: Callable[[ModelConfig, str, np.ndarray], np.ndarray]  # converts a stored tensor
    buffers: str  # a pattern for the stored tensors that transformers makes anew


def stored_name(modules: Mapping[str, str], name: str, layer: int) -> str:
    """Hugging Face's name for a leaf. It calls a kernel, a scale and an embedding `weight`."""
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
    "output_embedding": "embed_out",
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


def _gpt2_weight(_: ModelConfig, name: str, stored: np.ndarray) -> np.ndarray:
    for third, part in enumerate(QKV):
        if name.startswith(f"blocks.{part}."):
            return np.array_split(stored, 3, axis=-1)[third]
    return stored


def _llama_weight(_: ModelConfig, name: str, stored: np.ndarray) -> np.ndarray:
    return stored.T if name.endswith("kernel") else stored


def _neox_weight(config: ModelConfig, name: str, stored: np.ndarray) -> np.ndarray:
    for third, part in enumerate(QKV):
        if name.startswith(f"blocks.{part}.") and len(stored) == 3 * config.width:
            # Each head's query, key and value are side by side.
            by_head = stored.reshape(config.heads, 3, config.head_dim, *stored.shape[1:])
            stored = by_head[:, third].reshape(-1, *stored.shape[1:])
    return stored.T if name.endswith("kernel") else stored


_MASKS, _SPEEDS = r"(h|layers)\.\d+\.(attn|attention)\.(masked_)?bias", r".*rotary_emb\.inv_freq"
FAMILIES = {
    "gpt2": Family(_GPT2_MODULES, _gpt2_weight, _MASKS),
    "gpt_neox": Family(NEOX_MODULES, _neox_weight, f"{_MASKS}|{_SPEEDS}"),
    **dict.fromkeys(("llama", "qwen2"), Family(_LLAMA_MODULES, _llama_weight, _SPEEDS)),
}

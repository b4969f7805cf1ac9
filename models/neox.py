"""Converts a `Transformer` to the config and tensors of Hugging Face's GPT-NeoX."""

import math
from typing import Any

import jax
import numpy as np

from models.config import ModelConfig
from models.families import NEOX_MODULES, QKV, stored_name
from models.layout import leaf_name
from models.transformer import Transformer

# The options that `neox_settings` writes out. Any other must be at its default.
_EXPORTED = (
    *("layers", "heads", "head_dim", "mlp_dim", "rotary_base", "rotary_dim", "norm_epsilon"),
    *("tied", "parallel", "max_positions"),  # the last counts only with learned positions
)
_ACTIVATIONS = {"gelu": "gelu_pytorch_tanh", "exact-gelu": "gelu"}


def neox_settings(config: ModelConfig, context: int, end: int) -> dict[str, Any]:
    """Its config.json. The token `end` also starts and pads."""
    held = {"mlp": config.mlp in _ACTIVATIONS, "positions": config.positions == "none"}
    if lost := config.departures(*_EXPORTED, *(name for name in held if held[name])):
        options = ", ".join(f"model.{name}={value!r}" for name, value in lost.items())
        raise ValueError(f"a model with {options} cannot be exported, since GPT-NeoX lacks that")
    turned = config.turned if config.positions == "rotary" else 0
    share = turned / config.head_dim
    if int(share * config.head_dim) < turned:  # its readers round down, as 30 / 44 * 44 to 29
        share = math.nextafter(share, 1)
    return {
        "architectures": ["GPTNeoXForCausalLM"],
        "model_type": "gpt_neox",
        "vocab_size": config.vocab_size,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "hidden_size": config.width,
        "intermediate_size": config.hidden,
        "hidden_act": _ACTIVATIONS[config.mlp],
        "layer_norm_eps": config.norm_epsilon,
        "use_parallel_residual": config.parallel,
        "tie_word_embeddings": config.tied,
        # The older names, which versions 4 and 5 of transformers both read.
        "rotary_pct": share,
        "rotary_emb_base": config.rotary_base,
        "torch_dtype": "float32",
        "max_position_embeddings": context,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end),
    }


def neox_tensors(model: Transformer) -> dict[str, np.ndarray]:
    config = model.config
    weights = {leaf_name(at): np.asarray(leaf) for at, leaf in jax.tree.leaves_with_path(model)}
    for kind in ("kernel", "bias"):
        # One matrix, with each head's query, key and value side by side.
        parts = [weights.pop(f"blocks.{part}.{kind}") for part in QKV]
        leading = parts[0].shape[:-1]
        by_head = [part.reshape(*leading, config.heads, -1) for part in parts]
        weights[f"blocks.query.{kind}"] = np.concatenate(by_head, -1).reshape(*leading, -1)
    return {
        stored_name(NEOX_MODULES, name, layer): np.ascontiguousarray(
            weight.T if name.endswith("kernel") else weight
        )
        for name, stack in weights.items()
        for layer, weight in enumerate(stack if name.startswith("blocks.") else [stack])
    }

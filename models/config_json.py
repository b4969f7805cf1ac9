"""Reads a Hugging Face config.json. Each field that changes the output is honoured or refused."""

import re
from collections.abc import Mapping
from typing import Any

from models.config import ModelConfig, RotaryStretch

Settings = Mapping[str, Any]  # a config.json

_GELUS = dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu") | {
    "gelu": "exact-gelu"
}
# PyTorch's FSDP puts its name before a class's.
_STOCK_CLASS = re.compile(r"(?i)(FSDP)?(GPT2|GPTNeoX|Llama|Qwen2)(LMHeadModel|ForCausalLM|Model)")
# Fields that only training, bookkeeping or transformers' own `generate` reads.
_HARMLESS = re.compile(
    r"_.*|summary_.*|.*_token_id|.*(drop|dropout|dtype)|transformers_version|n_ctx|use_cache"
    r"|output_(attentions|hidden_states|past)|initializer_range|reorder_and_upcast_attn"
    r"|gradient_checkpointing|attn_implementation|return_dict|id2label|label2id|problem_type"
    r"|loss_type|task_specific_params|tokenizer_class|is_decoder|is_encoder_decoder"
    r"|chunk_size_feed_forward|do_sample|max_length"
)
# Words in the names of fields that change the output, in transformers or in edited copies of it.
_COMPUTING = re.compile(
    r"(?<!p)rope|rotary|alibi|(?<!max_)position|pos_emb|sliding|window_size|attention_chunk"
    r"|softcap|clip_qkv|(attn|attention|emb|logits?)_scal|scale_(emb|depth)|multiplier|loops"
    r"|(qk|pre|post)_(layer_?)?norm|norm_type|pruned_heads|per_layer_config|transformers_weights"
)


class PretrainedError(ValueError):
    """The model cannot be found, read, or computed exactly by this transformer."""


class _Fields:
    """Hands out each field once, so what is left at the end is what nothing has honoured."""

    def __init__(self, settings: Settings) -> None:
        self.left = dict(settings)

    def take(self, name: str, default: Any = None) -> Any:
        value = self.left.pop(name, None)
        return default if value is None else value

    def size(self, name: str, default: int | None = None) -> int:
        if name not in self.left and default is None:
            raise KeyError(name)
        if (value := self.take(name)) is None and default is not None:
            return default
        if type(value) is not int or value < 1:
            raise PretrainedError(f"{name} must be a whole number above 0, not {value!r}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        if type(value := self.take(name, default)) not in (int, float):
            raise PretrainedError(f"{name} must be a number, not {value!r}")
        return value

    def one_of(self, name: str, *supported: Any) -> Any:
        """An absent field has the first of these values."""
        if (value := self.left.pop(name, supported[0])) not in supported:
            listed = " or ".join(map(repr, supported))
            raise PretrainedError(f"{name}={value!r} is not supported, only {listed}")
        return value


def config_of(settings: Settings) -> ModelConfig:
    fields = _Fields({"model_type": None, **settings})
    readers = {"gpt2": _gpt2, "gpt_neox": _neox, "llama": _llama, "qwen2": _qwen2}
    family = fields.one_of("model_type", *readers)
    if fields.take("quantization_config"):
        raise PretrainedError("quantization_config is not supported; use the unquantized model")
    config = readers[family](fields)
    fields.one_of("is_causal", True)
    fields.one_of("layer_types", None, ["full_attention"] * config.layers)
    fields.one_of("rope_interleaved", False)
    classes, code = fields.take("architectures", []), fields.take("auto_map", {})

    if family == "gpt2" and config.positions == "rotary":
        # transformers has no such model, and the code that made it may read any field.
        given = (name for name, value in fields.left.items() if value not in (None, {}))
        unknown = [name for name in given if not _HARMLESS.fullmatch(name)]
    else:
        custom = [f"architectures={classes!r}" for x in classes if not _STOCK_CLASS.fullmatch(x)]
        if custom := custom + [
            f"auto_map={code!r}" for name in code if name.startswith("AutoModel")
        ]:
            raise PretrainedError(
                f"{custom[0]} names code of the model's own, which is not run; if it computes what "
                f"transformers' {family} does, remove that field"
            )
        unknown = [name for name, value in fields.left.items() if value and _COMPUTING.search(name)]
    if unknown:
        raise PretrainedError(
            f"{unknown[0]}={fields.left[unknown[0]]!r} is not supported; if it changes no output, "
            "remove that field"
        )
    return config


def _gpt2(fields: _Fields) -> ModelConfig:
    # transformers reads the other families' names too, and prefers them.
    aliases = {"hidden_size": "n_embd", "num_attention_heads": "n_head"}
    aliases |= {"num_hidden_layers": "n_layer", "max_position_embeddings": "n_positions"}
    fields.left |= {name: fields.take(x) for x, name in aliases.items() if x in fields.left}
    fields.one_of("scale_attn_weights", True)
    fields.one_of("scale_attn_by_inverse_layer_idx", False)
    fields.one_of("add_cross_attention", False)
    vocab_size, heads = fields.size("vocab_size"), fields.size("n_head")
    learned = fields.size("n_positions")
    positions: dict[str, Any] = {"positions": "learned", "max_positions": learned}
    if fields.left.get("rope_theta") or fields.left.get("rope_parameters"):
        positions = _rotation(fields)
    return ModelConfig(
        vocab_size=vocab_size,
        layers=fields.size("n_layer"),
        heads=heads,
        head_dim=fields.size("n_embd") // heads,
        mlp_dim=fields.size("n_inner", 0),
        mlp=_GELUS[fields.one_of("activation_function", *_GELUS)],
        tied=fields.one_of("tie_word_embeddings", True, False),
        norm_epsilon=fields.number("layer_norm_epsilon", 1e-5),
        **positions,
    )


def _shape(fields: _Fields) -> dict[str, Any]:
    """What GPT-NeoX, Llama and Qwen2 name alike."""
    vocab_size, heads = fields.size("vocab_size"), fields.size("num_attention_heads")
    head_dim = fields.size("hidden_size") // heads
    fields.one_of("head_dim", head_dim, None)
    return {
        "vocab_size": vocab_size,
        "layers": fields.size("num_hidden_layers"),
        "heads": heads,
        "head_dim": head_dim,
        "mlp_dim": fields.size("intermediate_size"),
        "tied": fields.one_of("tie_word_embeddings", False, True),
    }


def _rotary_table(fields: _Fields) -> _Fields:
    """Version 5 of transformers moved the rotary options into one table, which has priority."""
    scaling, parameters = fields.take("rope_scaling"), fields.take("rope_parameters", {})
    table = _Fields(scaling or parameters)
    table.left = {"rope_type": table.take("type", "default")} | table.left
    return table


def _rotation(fields: _Fields, *kinds: str) -> dict[str, Any]:
    """Of whole heads."""
    table, stretch = _rotary_table(fields), None
    base = table.number("rope_theta", fields.number("rope_theta", 10_000.0))
    for each in (table, fields):
        each.one_of("partial_rotary_factor", 1, None)
    if table.one_of("rope_type", "default", *kinds) == "llama3":
        key = "original_max_position_embeddings"
        context = fields.size(key, table.size(key, fields.size("max_position_embeddings", 2048)))
        factor, low, high = map(table.number, ("factor", "low_freq_factor", "high_freq_factor"))
        stretch = RotaryStretch(factor, low, high, context)
    fields.left |= {f"rope_parameters.{name}": value for name, value in table.left.items()}
    return {"rotary_base": base, "rotary_stretch": stretch}


def _neox(fields: _Fields) -> ModelConfig:
    shape, table = _shape(fields), _rotary_table(fields)
    table.one_of("rope_type", "default")
    fields.one_of("attention_bias", True)
    base = table.number("rope_theta", fields.number("rotary_emb_base", 10_000.0))
    share = table.number("partial_rotary_factor", fields.number("rotary_pct", 0.25))
    # Outside the table, version 4 of transformers honours these two and version 5 does not.
    fields.one_of("rope_theta", base)
    fields.one_of("partial_rotary_factor", share)
    fields.left |= {f"rope_parameters.{name}": value for name, value in table.left.items()}
    turned = int(shape["head_dim"] * share)
    return ModelConfig(
        **shape,
        mlp=_GELUS[fields.one_of("hidden_act", "gelu", *list(_GELUS)[:-1])],
        positions="rotary" if turned else "none",
        rotary_dim=turned,
        rotary_base=base,
        norm_epsilon=fields.number("layer_norm_eps", 1e-5),
        parallel=fields.one_of("use_parallel_residual", True, False),
    )


def _llama(fields: _Fields, biases: str = "none") -> ModelConfig:
    fields.one_of("hidden_act", "silu")
    fields.one_of("attention_bias", False)
    fields.one_of("mlp_bias", False)
    return ModelConfig(
        **_shape(fields),
        **_rotation(fields, "llama3"),
        kv_heads=fields.size("num_key_value_heads", 0),
        norm="rms",
        norm_epsilon=fields.number("rms_norm_eps", 1e-6),
        mlp="swiglu",
        biases=biases,
    )


def _qwen2(fields: _Fields) -> ModelConfig:
    fields.one_of("use_sliding_window", False)
    for unread in ("sliding_window", "max_window_layers", "attention_bias"):
        fields.take(unread)
    return _llama(fields, biases="qkv")

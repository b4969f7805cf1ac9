"""The rival in decoding: transformers' GPT-NeoX, with our weights and fused attention."""

from typing import Any

import jax
import numpy as np
import torch
import transformers

from models import Transformer
from models.neox import neox_settings, neox_tensors

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
if DEVICE == "cuda":
    torch.set_float32_matmul_precision("high")  # TensorFloat-32, which is JAX's default there


def neox(model: Transformer, context: int, end: int) -> Any:
    settings = transformers.GPTNeoXConfig(**neox_settings(model.config, context, end))
    peer = transformers.AutoModelForCausalLM.from_config(settings, attn_implementation="sdpa")
    own = peer.state_dict()
    for name, weights in neox_tensors(model).items():
        own[name][...] = torch.tensor(weights)
    return peer.to(DEVICE)


def precision(dtype: str) -> Any:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16")


def generate(
    peer: Any, prompts: list[np.ndarray], most: np.ndarray, dtype: str, **options: Any
) -> list[np.ndarray]:
    """What it writes after each prompt: up to its end marker, or that row's `most` tokens."""
    width, end = max(map(len, prompts)), peer.config.eos_token_id
    padded = np.array([np.pad(each + 1, (width - len(each), 0)) for each in prompts])
    tokens = torch.tensor(padded, dtype=torch.long, device=DEVICE)
    limits = torch.tensor(width + most, device=DEVICE)

    def is_full(texts: Any, *_: Any, **__: Any) -> Any:
        return texts.shape[1] >= limits.repeat_interleave(len(texts) // len(limits))

    with torch.inference_mode(), precision(dtype):
        texts = peer.generate(
            (tokens - 1).clamp(min=0),
            attention_mask=tokens > 0,
            max_new_tokens=int(most.max()),
            stopping_criteria=transformers.StoppingCriteriaList([is_full]),  # type: ignore[list-item]
            pad_token_id=end,
            **options,
        )
    rows = (row[:count] for row, count in zip(texts[:, width:].cpu().numpy(), most, strict=True))
    return [row[: np.argmax(np.r_[row == end, True]) + 1] for row in rows]

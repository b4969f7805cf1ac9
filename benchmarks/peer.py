"""The rival: transformers' GPT-NeoX in PyTorch, with our weights and fused attention."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
import transformers
from ml_collections import ConfigDict

from igsm.training.examples import Examples
from igsm.training.optimizer import schedule
from models import Transformer
from models.neox import neox_settings, neox_tensors

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
if DEVICE == "cuda":
    torch.set_float32_matmul_precision("high")  # TensorFloat-32, which is JAX's default there
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def neox(model: Transformer, context: int, end: int, vocab_size: int = 0) -> Any:
    """A larger vocabulary gets rows of its own, which no text uses."""
    config = dataclasses.replace(model.config, vocab_size=vocab_size or model.config.vocab_size)
    settings = transformers.GPTNeoXConfig(**neox_settings(config, context, end))
    peer = transformers.AutoModelForCausalLM.from_config(settings, attn_implementation="sdpa")
    own = peer.state_dict()
    for name, weights in neox_tensors(model).items():
        own[name][: len(weights)] = torch.tensor(weights)
    return peer.to(DEVICE)


def precision(dtype: str) -> Any:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16")


class _Muon(torch.optim.Optimizer):
    """Optax's Muon. PyTorch's own works in bfloat16, which most CPUs have to emulate."""

    def __init__(self, weights: list[Any], decay: float, heads: int) -> None:
        super().__init__(weights, {"lr": 0.0})
        self._decay, self._heads, self._done = decay, heads, 0
        self._momenta = [torch.zeros_like(each) for each in weights]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), beta = self.param_groups, 0.95
        self._done += 1
        alike: dict[Any, list[tuple[Any, Any]]] = {}
        for weight, momentum in zip(group["params"], self._momenta, strict=True):
            momentum.lerp_(weight.grad, 1 - beta)
            ahead = beta / (1 - beta ** (self._done + 1)) * momentum
            ahead.add_(weight.grad, alpha=(1 - beta) / (1 - beta**self._done))
            weight.mul_(1 - group["lr"] * self._decay)
            for part, direction in zip(self._parts(weight), self._parts(ahead), strict=True):
                matrix = direction.reshape(-1, weight.shape[1])
                alike.setdefault(matrix.shape, []).append((part, matrix))
        for (outputs, inputs), pairs in alike.items():
            directions = _orthogonal(torch.stack([matrix for _, matrix in pairs]))
            rate = group["lr"] * max(1, outputs / inputs) ** 0.5
            for (part, _), direction in zip(pairs, directions, strict=True):
                part.sub_(direction.reshape(part.shape), alpha=rate)

    def _parts(self, matrix: Any) -> Iterator[Any]:
        """Queries, keys and values share a matrix there, and are three here."""
        if len(matrix) == 3 * matrix.shape[1]:
            return iter(matrix.view(self._heads, 3, -1, matrix.shape[1]).unbind(1))
        return iter([matrix])


def _orthogonal(x: Any) -> Any:
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-8)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def training_step(
    peer: Any, config: ConfigDict, examples: Examples, loss_terms: tuple[Any, np.ndarray]
) -> Callable[[], Any]:
    """One step of the config's recipe on one batch, giving its loss.

    `loss_terms` has the table of valid steps, if those are the targets, and each token's weight.
    """
    train, is_muon = config.train, config.train.optimizer == "muon"
    named = dict(peer.named_parameters())
    matrices = [x for name, x in named.items() if is_muon and x.ndim == 2 and ".layers." in name]
    rest = [x for x in named.values() if not any(x is each for each in matrices)]
    groups = [
        {"params": [x for x in rest if x.ndim == rank], "weight_decay": decay}
        for rank, decay in ((1, 0.0), (2, train.weight_decay))
    ]
    adam = torch.optim.AdamW(groups, betas=(train.beta1, train.beta2), fused=True)
    peaks: dict[Any, float] = {adam: train.adam_learning_rate if is_muon else train.learning_rate}
    if is_muon:
        peaks[_Muon(matrices, train.weight_decay, config.model.heads)] = train.learning_rate
    shares = iter(np.asarray(schedule(train, 1.0)(np.arange(10_000))).tolist())
    tokens, targets = (torch.tensor(x, dtype=torch.long, device=DEVICE) for x in examples[:2])
    positions, mask, valid = (
        None if x is None else torch.tensor(x, device=DEVICE)
        for x in (*examples[2:], loss_terms[0])
    )
    weights = torch.tensor(loss_terms[1], device=DEVICE)
    if valid is not None:
        targets = valid @ torch.nn.functional.one_hot(targets, peer.config.vocab_size).float()
    given = {"position_ids": positions, "attention_mask": None if mask is None else mask[:, None]}

    def step() -> Any:
        with precision(config.model.dtype):
            logits = peer(tokens, **given, use_cache=False).logits.flatten(0, 1)
            each = torch.nn.functional.cross_entropy(
                logits, targets.flatten(0, 1), reduction="none"
            )
            loss = each @ weights.flatten()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), train.clip_norm, foreach=True)
        share = next(shares)
        for optimizer, peak in peaks.items():
            for group in optimizer.param_groups:
                group["lr"] = peak * share
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return step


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

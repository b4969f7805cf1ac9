"""The rival in training: a plain GPT in PyTorch, with our weights, under `torch.compile`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from ml_collections import ConfigDict
from torch.nn import functional

from benchmarks.peer import DEVICE, precision
from igsm.training.examples import Examples
from igsm.training.optimizer import schedule
from models import Transformer
from models.config import TOKEN_USES
from models.layout import leaf_name

_NEWTON_SCHULZ, _MOMENTUM = (3.4445, -4.7750, 2.0315), 0.95


def dtypes() -> tuple[str, ...]:
    """Those worth a try. A CPU that lacks bfloat16 emulates it, many times more slowly."""
    has_bfloat16 = DEVICE == "cuda" or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return ("float32", "bfloat16") if has_bfloat16 else ("float32",)


class Gpt:
    """GPT-2 with rotary positions. One product gives the queries, keys and values."""

    def __init__(self, model: Transformer) -> None:
        self.config = model.config
        own = {leaf_name(path): np.array(x) for path, x in jax.tree.leaves_with_path(model)}
        for kind in ("kernel", "bias") if model.config.biases == "all" else ("kernel",):
            parts = [own.pop(f"blocks.{part}.{kind}") for part in ("query", "key", "value")]
            own[f"blocks.qkv.{kind}"] = np.concatenate(parts, -1)
        by_layer: dict[str, np.ndarray] = {}
        for name, array in own.items():
            if name.startswith("blocks."):
                by_layer |= {f"{n}{name[6:]}": x.T.copy() for n, x in enumerate(array)}
            else:
                by_layer[name] = array
        self.weights = {
            name: torch.tensor(x, device=DEVICE, requires_grad=True) for name, x in by_layer.items()
        }

    def __call__(self, tokens: Any, positions: Any, mask: Any) -> Any:
        config, table = self.config, self.weights["embedding"]
        if config.embedding == "summed":
            shared = self.weights["group_embedding"][:, None] + self.weights["use_embedding"]
            table = table + shared.view(config.token_groups * TOKEN_USES, -1)[: len(table)]
        pairs = torch.arange(0, config.head_dim, 2, device=DEVICE) / config.head_dim
        angles = positions[:, None, :, None] * config.rotary_base**-pairs
        cos, sin = angles.cos(), angles.sin()

        def rotate(heads: Any) -> Any:
            a, b = heads.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(heads.dtype)

        x = functional.embedding(tokens, table)
        for n in range(config.layers):
            qkv = self._linear(f"{n}.qkv", self._norm(f"{n}.attention_norm", x))
            q, k, v = qkv.unflatten(-1, (3, config.heads, -1)).permute(2, 0, 3, 1, 4)
            heads = functional.scaled_dot_product_attention(
                rotate(q), rotate(k), v, attn_mask=mask, is_causal=mask is None
            )
            x = x + self._linear(f"{n}.attention_out", heads.transpose(1, 2).flatten(2))
            hidden = self._linear(f"{n}.mlp_in", self._norm(f"{n}.mlp_norm", x))
            x = x + self._linear(f"{n}.mlp_out", functional.gelu(hidden, approximate="tanh"))
        output = table if config.tied else self.weights["output_embedding"]
        return functional.linear(self._norm("final_norm", x), output)

    def _linear(self, name: str, x: Any) -> Any:
        return functional.linear(
            x, self.weights[f"{name}.kernel"], self.weights.get(f"{name}.bias")
        )

    def _norm(self, name: str, x: Any) -> Any:
        scale, bias = self.weights[f"{name}.scale"], self.weights[f"{name}.bias"]
        return functional.layer_norm(x, scale.shape, scale, bias, self.config.norm_epsilon)


class _Muon(torch.optim.Optimizer):
    """Optax's Muon, in batches. PyTorch's own works in bfloat16, which most CPUs emulate."""

    def __init__(self, named: dict[str, Any], decay: float) -> None:
        super().__init__(list(named.values()), {"lr": 0.0})
        self._decay, self._done = decay, 0
        self._momenta = [torch.zeros_like(each) for each in named.values()]
        self._parts = [3 if ".qkv." in name else 1 for name in named]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), beta = self.param_groups, _MOMENTUM
        self._done += 1
        alike: dict[Any, list[tuple[Any, Any]]] = {}
        for weight, momentum, parts in zip(
            group["params"], self._momenta, self._parts, strict=True
        ):
            momentum.lerp_(weight.grad, 1 - beta)
            ahead = beta / (1 - beta ** (self._done + 1)) * momentum
            ahead.add_(weight.grad, alpha=(1 - beta) / (1 - beta**self._done))
            weight.mul_(1 - group["lr"] * self._decay)
            for part, matrix in zip(weight.chunk(parts), ahead.chunk(parts), strict=True):
                alike.setdefault(matrix.shape, []).append((part, matrix))
        for (outputs, inputs), pairs in alike.items():
            directions = _orthogonal(torch.stack([matrix for _, matrix in pairs]))
            rate = group["lr"] * max(1, outputs / inputs) ** 0.5
            for (part, _), direction in zip(pairs, directions, strict=True):
                part.sub_(direction, alpha=rate)


def _orthogonal(x: Any) -> Any:
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-8)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _optimizers(gpt: Gpt, train: ConfigDict) -> dict[Any, float]:
    """Each with its peak learning rate."""
    is_muon = train.optimizer == "muon"
    matrices = {name: x for name, x in gpt.weights.items() if is_muon and "kernel" in name}
    rest = [x for name, x in gpt.weights.items() if name not in matrices]
    groups = [
        {"params": [x for x in rest if x.ndim == rank], "weight_decay": decay}
        for rank, decay in ((1, 0.0), (2, train.weight_decay))
    ]
    adam = torch.optim.AdamW(groups, betas=(train.beta1, train.beta2), fused=True)
    if not is_muon:
        return {adam: train.learning_rate}
    muon = _Muon(matrices, train.weight_decay)
    return {adam: train.adam_learning_rate, muon: train.learning_rate}


def training_step(
    gpt: Gpt, train: ConfigDict, dtype: str, examples: Examples, loss_terms: tuple[Any, np.ndarray]
) -> Callable[[], Any]:
    """One step of the recipe on one batch, giving its loss.

    `loss_terms` has the table of valid steps, if those are the targets, and each token's weight.
    """
    peaks = _optimizers(gpt, train)
    shares = iter(
        np.asarray(schedule(ConfigDict({"train": train}), 1.0)(np.arange(10_000))).tolist()
    )
    tokens, targets = (torch.tensor(x, dtype=torch.long, device=DEVICE) for x in examples[:2])
    positions, mask, valid, weights = (
        None if x is None else torch.tensor(x, device=DEVICE) for x in (*examples[2:], *loss_terms)
    )
    if positions is None:
        positions = torch.arange(tokens.shape[1], device=DEVICE)[None]
    if valid is not None:
        targets = valid @ functional.one_hot(targets, gpt.config.vocab_size).float()

    @torch.compile(fullgraph=True, dynamic=False)
    def mean_loss() -> Any:
        with precision(dtype):
            logits = gpt(tokens, positions, None if mask is None else mask[:, None])
        flat = logits.float().flatten(0, 1), targets.flatten(0, 1)
        return functional.cross_entropy(*flat, reduction="none") @ torch.flatten(weights)

    def step() -> Any:
        loss = mean_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(gpt.weights.values(), train.clip_norm, foreach=True)
        share = next(shares)
        for optimizer, peak in peaks.items():
            for group in optimizer.param_groups:
                group["lr"] = peak * share
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return step

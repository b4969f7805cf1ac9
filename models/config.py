"""A transformer's shape and options, and what follows from them by arithmetic."""

import dataclasses
from typing import Any, NamedTuple

_CHOICES = {
    "dtype": ("float32", "bfloat16"),
    "attention": ("auto", "plain", "cudnn", "splash"),
    "positions": ("rotary", "learned", "none"),
    "norm": ("layer", "rms"),
    "mlp": ("gelu", "swiglu"),
    "biases": ("all", "qkv", "none"),
}


def precision_of(dtype: Any) -> str | None:
    """Unless asked, a GPU multiplies float32 as TF32, and a TPU as bfloat16."""
    return "highest" if dtype == "float32" else None


class RotaryStretch(NamedTuple):
    """Llama 3's. A pair that turns under `few` times in the `context` is slowed by `factor`."""

    factor: float
    few: float
    many: float  # from so many turns on, a pair keeps its speed
    context: int


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """The defaults are the paper's: GPT-2 with rotary positions."""

    vocab_size: int
    layers: int = 12
    heads: int = 12
    head_dim: int = 64
    mlp_dim: int = 0  # 0 is four times the width; `hidden` is the width in effect
    rotary_base: float = 10_000.0
    init_std: float = 0.02  # of the blocks' first weights
    embedding_std: float = 0.02
    dropout: float = 0.0  # on the embeddings and on each block's two outputs
    dtype: str = "float32"  # of matrix products; weights and the residual stream are float32
    remat: bool = False  # recompute each block in the backward pass
    unroll: bool = False  # no scan over layers: faster on a CPU, slower to compile
    attention: str = "auto"  # the kernel for causal attention; "auto" goes by the platform

    positions: str = "rotary"
    max_positions: int = 0  # how many are learned
    rotary_dim: int = 0  # how much of each head turns; 0 is all of it
    rotary_stretch: RotaryStretch | None = None
    attention_dropout: float = 0.0  # on the attention weights
    tied: bool = True  # the output layer is the embedding
    norm: str = "layer"
    norm_epsilon: float = 1e-5
    mlp: str = "gelu"
    biases: str = "all"  # of the linear layers
    kv_heads: int = 0  # fewer than `heads` for grouped queries; 0 is as many

    def __post_init__(self) -> None:
        rules = {
            "vocab_size": (self.vocab_size >= 1, "at least 1"),
            "layers": (self.layers >= 1, "at least 1"),
            "heads": (self.heads >= 1, "at least 1"),
            "head_dim": (
                self.head_dim >= 1 and (self.positions != "rotary" or self.turned % 2 == 0),
                "even with rotary positions, and positive",
            ),
            "mlp_dim": (self.mlp_dim >= 0, "positive, or 0 for four times the width"),
            "rotary_base": (self.rotary_base > 1, "above 1"),
            "rotary_dim": (0 <= self.rotary_dim <= self.head_dim, "from 0 to head_dim"),
            "init_std": (self.init_std > 0, "above 0"),
            "embedding_std": (self.embedding_std > 0, "above 0"),
            "dropout": (0 <= self.dropout < 1, "at least 0 and below 1"),
            "attention_dropout": (0 <= self.attention_dropout < 1, "at least 0 and below 1"),
            "max_positions": (
                self.positions != "learned" or self.max_positions >= 1,
                "at least 1 with learned positions",
            ),
            "kv_heads": (
                self.kv_heads >= 0 and self.heads % (self.kv_heads or 1) == 0,
                "a divisor of heads",
            ),
        }
        for name, choices in _CHOICES.items():
            rules[name] = (getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name, (holds, requirement) in rules.items():
            if not holds:
                raise ValueError(f"{name} must be {requirement}, not {getattr(self, name)!r}")

    @property
    def width(self) -> int:
        return self.heads * self.head_dim

    @property
    def hidden(self) -> int:
        return self.mlp_dim or 4 * self.width

    @property
    def kv_width(self) -> int:
        return (self.kv_heads or self.heads) * self.head_dim

    @property
    def turned(self) -> int:
        return self.rotary_dim or self.head_dim

    @property
    def _mlp_inputs(self) -> int:
        return self.hidden * (2 if self.mlp == "swiglu" else 1)

    @property
    def _matrix_weights(self) -> int:
        attention = 2 * (self.width + self.kv_width)
        return self.layers * self.width * (attention + self._mlp_inputs + self.hidden)

    def parameters(self, embeddings: bool = True) -> int:
        """The number of weights, with or without the embeddings and the output layer."""
        qkv = self.width + 2 * self.kv_width
        biases = {"none": 0, "qkv": qkv, "all": qkv + 2 * self.width + self._mlp_inputs}
        norms = (2 * self.layers + 1) * self.width * (2 if self.norm == "layer" else 1)
        body = self._matrix_weights + self.layers * biases[self.biases] + norms
        rows = self.vocab_size * (1 if self.tied else 2)
        rows += self.max_positions if self.positions == "learned" else 0
        return body + (rows * self.width if embeddings else 0)

    def flops_per_token(self, context: int) -> int:
        """Training FLOPs, forward and backward, by the usual count of 6N + 12LDT.

        Attention counts in full, though half of it is masked. Recomputation does not count.
        """
        weights = self._matrix_weights + self.vocab_size * self.width
        return 6 * weights + 12 * self.layers * self.width * context

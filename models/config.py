"""A transformer's shape, and what follows from it by arithmetic."""

import dataclasses

DTYPES = ("float32", "bfloat16")
KERNELS = ("auto", "plain", "cudnn", "splash")


@dataclasses.dataclass(frozen=True)
class ModelConfig:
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

    def __post_init__(self) -> None:
        rules = {
            "vocab_size": (self.vocab_size >= 1, "at least 1"),
            "layers": (self.layers >= 1, "at least 1"),
            "heads": (self.heads >= 1, "at least 1"),
            "head_dim": (self.head_dim >= 2 and self.head_dim % 2 == 0, "even and at least 2"),
            "mlp_dim": (self.mlp_dim >= 0, "positive, or 0 for four times the width"),
            "rotary_base": (self.rotary_base > 1, "above 1"),
            "init_std": (self.init_std > 0, "above 0"),
            "embedding_std": (self.embedding_std > 0, "above 0"),
            "dropout": (0 <= self.dropout < 1, "at least 0 and below 1"),
            "dtype": (self.dtype in DTYPES, f"one of {', '.join(DTYPES)}"),
            "attention": (self.attention in KERNELS, f"one of {', '.join(KERNELS)}"),
        }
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
    def _matrix_weights(self) -> int:
        return self.layers * (4 * self.width**2 + 2 * self.width * self.hidden)

    def parameters(self, embeddings: bool = True) -> int:
        """The number of weights, with or without the token embeddings."""
        biases = 5 * self.width + self.hidden
        norms = 4 * self.width
        body = self._matrix_weights + self.layers * (biases + norms) + 2 * self.width
        return body + (self.vocab_size * self.width if embeddings else 0)

    def flops_per_token(self, context: int) -> int:
        """Training FLOPs, forward and backward, by the usual count of 6N + 12LDT.

        Attention counts in full, though half of it is masked. Recomputation does not count.
        """
        weights = self._matrix_weights + self.vocab_size * self.width
        return 6 * weights + 12 * self.layers * self.width * context

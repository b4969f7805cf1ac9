"""A transformer's options, and what follows from them by arithmetic.

`ModelConfig` is the one list of options. The config keys, what may change when a run resumes, and
what export and `train.init_from` refuse all follow from its fields.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

CANON_TAPS = 4  # this token, and the three before it
TOKEN_USES = 4  # the tokens of one group, in a summed embedding


class Decides(enum.Enum):
    """What an option decides. One that does not say is part of the architecture."""

    ARCHITECTURE = enum.auto()  # what the weights mean
    TRAINING = enum.auto()  # how they are started or learned
    SPEED = enum.auto()  # nothing but time, memory and rounding


def _option(
    default: Any, decides: Decides = Decides.ARCHITECTURE, among: tuple[str, ...] = ()
) -> Any:
    return dataclasses.field(default=default, metadata={"decides": decides, "among": among})


def precision_of(dtype: Any) -> str | None:
    """Unless asked, a GPU multiplies float32 as TF32, and a TPU as bfloat16."""
    return "highest" if dtype == "float32" else None


class RotaryStretch(NamedTuple):
    """Llama 3's RoPE scaling, which goes by how often a pair turns in the `context`."""

    factor: float
    low_freq_factor: float  # with fewer turns, a pair is slowed by `factor`
    high_freq_factor: float  # from so many turns on, a pair keeps its speed
    context: int


@dataclasses.dataclass(frozen=True)
class UserBlock:
    """A block that takes the place of `Block`. The counts are of one layer."""

    name: str
    build: Callable[..., Any] = dataclasses.field(repr=False)  # from a config and a key
    weights: int = 0
    matrix_weights: int = 0


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """The defaults are the paper's: GPT-2 with rotary positions."""

    vocab_size: int
    layers: int = 12
    heads: int = 12
    head_dim: int = 64
    mlp_dim: int = 0  # 0 is four times the width; `hidden` is the width in effect
    rotary_base: float = 10_000.0
    init_std: float = _option(0.02, Decides.TRAINING)  # of the blocks' first weights
    embedding_std: float = _option(0.02, Decides.TRAINING)
    # On the embeddings and each block's two outputs.
    dropout: float = _option(0.0, Decides.TRAINING)
    # Of matrix products. Weights and the residual stream are float32.
    dtype: str = _option("float32", Decides.TRAINING, ("float32", "bfloat16"))
    remat: bool = _option(False, Decides.SPEED)  # recompute each block in the backward pass
    unroll: bool = _option(False, Decides.SPEED)  # no scan over layers: faster, in more memory
    # The kernel for causal attention. "auto" goes by the platform.
    attention: str = _option("auto", Decides.SPEED, ("auto", "plain", "cudnn", "splash"))

    positions: str = _option("rotary", among=("rotary", "learned", "none"))
    max_positions: int = 0  # how many are learned
    rotary_dim: int = 0  # how much of each head turns; 0 is all of it
    rotary_stretch: RotaryStretch | None = None
    attention_dropout: float = _option(0.0, Decides.TRAINING)  # on the attention weights
    tied: bool = True  # the output layer is the embedding
    norm: str = _option("layer", among=("layer", "rms"))
    norm_epsilon: float = 1e-5
    mlp: str = _option("gelu", among=("gelu", "swiglu", "exact-gelu"))
    biases: str = _option("all", among=("all", "qkv", "none"))  # of the linear layers
    kv_heads: int = 0  # fewer than `heads` for grouped queries; 0 is as many

    loops: int = 1  # the stack of layers is applied so many times, with the same weights
    canon: bool = False  # each block has Canon layers
    block: UserBlock | None = None
    # "summed" adds two rows to token t's own: one for its group, t // 4, and one for t % 4.
    embedding: str = _option("table", among=("table", "summed"))
    # "fan_in" starts each matrix at 1 / sqrt(its inputs), an untied output layer too.
    init: str = _option("fixed", Decides.TRAINING, ("fixed", "fan_in"))
    parallel: bool = False  # the MLP reads the block's input, as attention does
    # What the rotation's speeds are rounded to. PyTorch rounds them when it casts a whole model.
    rotary_dtype: str = _option("float32", among=("float32", "bfloat16", "float16"))

    @classmethod
    def defaults(cls, *kinds: Decides) -> dict[str, Any]:
        """Of the options that decide one of these, or of all."""
        return {
            field.name: field.default
            for field in dataclasses.fields(cls)
            if field.default is not dataclasses.MISSING
            and field.metadata.get("decides", Decides.ARCHITECTURE) in (kinds or Decides)
        }

    def __post_init__(self) -> None:
        rules = {
            "vocab_size": (self.vocab_size >= 1, "at least 1"),
            "layers": (self.layers >= 1, "at least 1"),
            "loops": (self.loops >= 1, "at least 1"),
            "norm_epsilon": (0 <= self.norm_epsilon < 1, "at least 0 and below 1"),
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
        for field in dataclasses.fields(self):
            if choices := field.metadata.get("among"):
                holds = getattr(self, field.name) in choices
                rules[field.name] = (holds, f"one of {', '.join(choices)}")
        for name, (holds, requirement) in rules.items():
            if not holds:
                raise ValueError(f"{name} must be {requirement}, not {getattr(self, name)!r}")

    def architecture(self) -> dict[str, Any]:
        """What the weights mean, by option. Two ways to say the same thing give the same."""
        options = {name: getattr(self, name) for name in self.defaults(Decides.ARCHITECTURE)}
        return options | {
            "mlp_dim": self.hidden,
            "rotary_dim": self.turned,
            "kv_heads": self.kv_heads or self.heads,
            "block": self.block and self.block.name,
        }

    def departures(self, *ignoring: str) -> dict[str, Any]:
        """The architectural options that are not the paper's, with their values."""
        spelt_out = {"mlp_dim": 4 * self.width, "rotary_dim": self.head_dim, "kv_heads": self.heads}
        usual = self.defaults() | spelt_out
        options = self.architecture().items()
        return {
            name: value for name, value in options if name not in ignoring and value != usual[name]
        }

    @property
    def depth(self) -> int:
        """How many layers a token passes through."""
        return self.layers * self.loops

    @property
    def is_plain(self) -> bool:
        """Whether attention is known to be the only way from one token to another."""
        return not (self.canon or self.block)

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
    def token_groups(self) -> int:
        return -(-self.vocab_size // TOKEN_USES)

    def matrix_std(self, inputs: int) -> float:
        return inputs**-0.5 if self.init == "fan_in" else self.init_std

    @property
    def canon_channels(self) -> dict[str, int]:
        """The parts of a block that a Canon layer follows, with the size of their output."""
        sizes = dict.fromkeys(("attention_norm", "query", "mlp_norm"), self.width)
        sizes |= dict.fromkeys(("key", "value"), self.kv_width)
        return sizes | dict.fromkeys(
            ("mlp_in", "mlp_gate")[: 1 + (self.mlp == "swiglu")], self.hidden
        )

    @property
    def _mlp_inputs(self) -> int:
        return self.hidden * (2 if self.mlp == "swiglu" else 1)

    @property
    def _norm_weights(self) -> int:
        return self.width * (2 if self.norm == "layer" else 1)

    @property
    def _block_matrix_weights(self) -> int:
        if self.block:
            return self.block.matrix_weights
        attention = 2 * (self.width + self.kv_width)
        taps = CANON_TAPS * sum(self.canon_channels.values()) if self.canon else 0
        return self.width * (attention + self._mlp_inputs + self.hidden) + taps

    @property
    def block_weights(self) -> int:
        """Of one layer."""
        if self.block:
            return self.block.weights
        qkv = self.width + 2 * self.kv_width
        biases = {"none": 0, "qkv": qkv, "all": qkv + 2 * self.width + self._mlp_inputs}
        return self._block_matrix_weights + biases[self.biases] + 2 * self._norm_weights

    def parameters(self, embeddings: bool = True) -> int:
        """The number of weights, with or without the embeddings and the output layer."""
        rows = self.vocab_size * (1 if self.tied else 2)
        rows += self.max_positions if self.positions == "learned" else 0
        rows += self.token_groups + TOKEN_USES if self.embedding == "summed" else 0
        body = self.layers * self.block_weights + self._norm_weights
        return body + (rows * self.width if embeddings else 0)

    def flops_per_token(self, context: int) -> int:
        """Training FLOPs, forward and backward, by the usual count of 6N + 12LDT.

        Each loop counts. So does all of attention, though half of it is masked. Recomputation
        does not.
        """
        weights = self.depth * self._block_matrix_weights + self.vocab_size * self.width
        return 6 * weights + 12 * self.depth * self.width * context

"""One transformer in Flax NNX: GPT-2 with rotary positions, or by its options GPT-2 or Llama.

Array names end in their axes: B rows, T tokens (queries), S keys or cache slots, D width,
H heads, K head width, C channels, L layers, V vocabulary. Where the stack of layers is looped,
weights have an L for each layer, and activations one for each layer in each loop.
"""

from models.block import Block
from models.cache import Cache
from models.config import ModelConfig
from models.context import Context
from models.transformer import Transformer

__all__ = ["Block", "Cache", "Context", "ModelConfig", "Transformer"]

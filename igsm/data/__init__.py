"""The iGSM problems. This package needs JAX, but no neural network library."""

from igsm.data.feed import training_rows
from igsm.data.parts import Batch, Part
from igsm.data.records import generate, generate_tokens
from igsm.data.settings import DATA_VERSION, ProblemSet, World
from igsm.data.text.vocabulary import Vocabulary

__all__ = [
    "DATA_VERSION",
    "Batch",
    "Part",
    "ProblemSet",
    "Vocabulary",
    "World",
    "generate",
    "generate_tokens",
    "training_rows",
]

"""Models of one size at different depths."""

import dataclasses
import itertools
from collections.abc import Iterator

from igsm.errors import UserError
from models import ModelConfig

TOLERANCE = 0.05
_UNIT = 8  # widths stay multiples of this, to suit matrix units and `mesh.fsdp`


def matched_shape(parameters: int, layers: int, head_dim: int = 64) -> dict[str, int]:
    """The `model` keys of a shape within 5% of `parameters`, counted without the embeddings.

    It departs from the usual shape as little as it can: first by an MLP of 3 to 5 times the width
    in place of 4, and then by halving `head_dim`.
    """
    if parameters < 1 or layers < 1 or head_dim < 2 or head_dim % 2:
        raise UserError("a shape needs at least 1 parameter and 1 layer, and an even head_dim")

    def error(shape: ModelConfig) -> float:
        return abs(shape.parameters(embeddings=False) / parameters - 1)

    for shapes in _candidates(parameters, layers, head_dim):
        if close := [shape for shape in shapes if error(shape) <= TOLERANCE]:
            best = min(close, key=lambda shape: (abs(shape.hidden / shape.width - 4), error(shape)))
            keys = ("layers", "heads", "head_dim", "mlp_dim")
            return {f"model.{key}": getattr(best, key) for key in keys}
    raise UserError(
        f"no model of {layers} layers is within 5% of {parameters:,} parameters; "
        "ask for more parameters or fewer layers"
    )


def _candidates(parameters: int, layers: int, head_dim: int) -> Iterator[list[ModelConfig]]:
    """Lists of shapes, the most usual first."""
    while head_dim % 2 == 0:
        every = (ModelConfig(1, layers, heads, head_dim) for heads in itertools.count(1))
        small = itertools.takewhile(lambda shape: shape.parameters(False) < 2 * parameters, every)
        usual = [shape for shape in small if shape.width % _UNIT == 0]
        yield usual
        yield [_with_best_mlp(shape, parameters) for shape in usual]
        head_dim //= 2


def _with_best_mlp(shape: ModelConfig, parameters: int) -> ModelConfig:
    sizes = range(3 * shape.width, 5 * shape.width + 1, _UNIT)
    shapes = (dataclasses.replace(shape, mlp_dim=size) for size in sizes)
    return min(shapes, key=lambda each: abs(each.parameters(False) - parameters))

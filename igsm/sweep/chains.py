"""Cells that start from other cells, through `train.continue_from` or `train.init_from`."""

import itertools
import numbers
from collections.abc import Iterable, Sequence

from igsm.errors import UserError
from igsm.runs.cells import CELL, source_cell
from igsm.runs.config import flatten, with_overrides
from igsm.runs.config.settings import decay_start, last_step
from igsm.sweep.grid import Axis, Cell, blaming
from igsm.training.continue_from import require_continuable
from igsm.training.init_from import require_same_model


def ladder(cells: Iterable[Cell], steps: Iterable[int]) -> list[Cell]:
    """Each cell at each length, under `wsd`. A longer one continues from the next shorter."""
    made, steps = [], list(steps)
    if not all(isinstance(length, numbers.Integral) for length in steps):
        raise UserError(f"a ladder's steps must be whole numbers, not {steps}")
    for (name, config), (shorter, length) in itertools.product(
        cells, itertools.pairwise([0, *sorted(steps)])
    ):
        keys = {"train.schedule": "wsd", "train.steps": length}
        keys |= {"train.continue_from": f"{CELL}{_rung(name, shorter)}" if shorter else ""}
        made.append(Cell(_rung(name, length), with_overrides(config, keys)))
    return made


def _rung(name: str, steps: int) -> str:
    return f"{name}_steps={steps}".removeprefix("_")


def follow_up(cells: Iterable[Cell], changes: Axis) -> list[Cell]:
    """For each cell and each of the `changes`, a new cell that starts from its last weights."""
    made = []
    for (name, config), (label, overrides) in itertools.product(cells, changes.items()):
        source = {"train.init_from": f"{CELL}{name}", "train.continue_from": ""}
        with blaming(f"{name}_{label}"):
            made.append(
                Cell(f"{name}_{label}", with_overrides(config, flatten(overrides) | source))
            )
    return made


def sources_of(cell: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """The cell that it starts from, then the one that this starts from, and so on."""
    by_name, found = {each.name: each for each in cells}, list[Cell]()
    while name := source_cell((found or [cell])[-1].config):
        if name not in by_name:
            raise UserError(f"it needs {CELL}{name}, and the sweep has no cell of that name")
        if name in [each.name for each in found]:
            raise UserError(f"it needs {CELL}{name}, which in the end starts from itself")
        found.append(by_name[name])
    return found


def shared_steps(cell: Cell, cells: Sequence[Cell]) -> int:
    """How many of its steps another cell takes for it."""
    sources = sources_of(cell, cells) if cell.config.train.continue_from else []
    return decay_start(sources[0].config) if sources else 0


def require_sources(cells: Sequence[Cell]) -> None:
    """Raises UserError for a cell that could not start from the one that it names."""
    for cell in cells:
        with blaming(cell.name):
            for name, source in sources_of(cell, cells)[:1]:
                if last_step(source) < source.train.steps:
                    raise UserError(f"it needs {CELL}{name}, which train.stop_at leaves unfinished")
                if cell.config.train.continue_from:
                    require_continuable(source, cell.config)
                else:
                    require_same_model(source, cell.config)

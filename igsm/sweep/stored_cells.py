"""Compares a sweep's cells with the runs that its directory already holds."""

import contextlib
from collections.abc import Sequence
from typing import Any

from etils import epath

from igsm.errors import UserError
from igsm.runs.cells import CELL, source_path
from igsm.runs.config import describe, differences
from igsm.runs.run import Run
from igsm.sweep.grid import Cell, Sweep, blaming


def old_defaults(sweep: Sweep, path: epath.Path) -> dict[str, Any]:
    """Those that its stored cells have. New cells take them too, to stay comparable."""
    old: dict[str, Any] = {}
    for cell in sweep.cells:
        with contextlib.suppress(UserError):  # it has not begun, or its stages will name the damage
            old |= Run.open(path / cell.name).old_defaults()
    return old


def require_alike(cells: Sequence[Cell], path: epath.Path) -> None:
    """Raises UserError unless each cell could go on from what is stored under its name."""
    if path.is_file() or (path / "config.json").exists():
        raise UserError(f"{path} is a file or a single run; use another --workdir")
    for name, config in cells:
        if (path / name / "config.json").exists():
            with blaming(name):
                run = Run.open(path / name)
                _require_same_source(run)
            if changes := differences(run.config, config):
                raise UserError(
                    f"{run.path} holds a run whose {describe(changes)}; "
                    "restore those values, remove that cell, or use another --workdir"
                )


def _require_same_source(run: Run) -> None:
    """Raises UserError for a stored cell whose first weights are not its source's as it is now."""
    if not (run.config.train.init_from.startswith(CELL) and run.origin.checkpoint):
        return
    path = source_path(run.config.train.init_from, run.path)
    is_there = (path / "config.json").exists()
    if not (is_there and Run.open(path).owns(run.origin.step, run.origin.checkpoint)):
        raise UserError(
            f"it began from weights that the cell {path.name} no longer has; restore that cell, "
            f"or remove {run.path} too"
        )

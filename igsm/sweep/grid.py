"""What a sweep is: named configs, and the tasks that each is evaluated on."""

import contextlib
import dataclasses
import fnmatch
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from igsm import evaluator
from igsm.errors import UserError
from igsm.runs import cells
from igsm.runs.config import (
    call_config_file,
    fingerprint,
    flatten,
    settings,
    with_overrides,
    with_user_overrides,
)
from igsm.runs.config.keys import default_config, defines_run
from igsm.tasks import find_tasks

# From a label, which becomes part of a cell's name, to overrides or a whole config.
Axis = Mapping[str, Mapping[str, Any] | ConfigDict]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.=+-]{0,199}")


class Cell(NamedTuple):
    name: str  # of its run directory
    config: ConfigDict


@dataclasses.dataclass(frozen=True)
class Sweep:
    cells: Sequence[Cell]
    tasks: Sequence[str] = ("accuracy", "layers")
    rate: float = 3e14  # for estimates: one H100's FLOP/s, here 30% of its peak
    core_rate: float | None = None  # of a sweep that is meant for CPUs: one core's FLOP/s


def axis(key: str, values: Iterable[Any]) -> Axis:
    """One config key's values, labelled like `seed=0`."""
    return {f"{key.rpartition('.')[2]}={value}": {key: value} for value in values}


def grid(*axes: Axis) -> list[Cell]:
    """Every combination, on top of the base config. A later axis overrides an earlier one.

    A name joins the cell's own labels, so it stays the same when an axis grows.
    """
    made = []
    for choice in itertools.product(*(each.items() for each in axes)):
        name = "_".join(label for label, _ in choice if label)
        overrides = {key: value for _, part in choice for key, value in flatten(part).items()}
        with blaming(name):
            made.append(Cell(name, with_overrides(default_config(), overrides)))
    return made


def load_sweep(name: str, overrides: Mapping[str, Any] | None = None) -> Sweep:
    """The sweep of a preset or a file, `NAME[:ARGUMENT]`, with `overrides` in every cell."""
    sweep = call_config_file(name)
    if not isinstance(sweep, Sweep):
        raise UserError(f"get_config() in {name} must return a Sweep, as depth_width:smoke does")
    changed = [
        Cell(name, with_user_overrides(config, overrides or {})) for name, config in sweep.cells
    ]
    return dataclasses.replace(sweep, cells=changed)


def select(sweep: Sweep, index: int | Iterable[int] | None, only: str | None) -> list[int]:
    """The numbers of the cells that are among `index`, and whose names match the glob `only`."""
    numbers = every = range(len(sweep.cells))
    if index is not None:
        numbers = sorted(set(index)) if isinstance(index, Iterable) else [index]  # type: ignore[assignment]
    if wrong := [number for number in numbers if number not in every]:
        raise UserError(f"--index must be from 0 to {len(every) - 1}, not {wrong[-1]}")
    names = {number: sweep.cells[number].name for number in numbers}
    chosen = [n for n, name in names.items() if only is None or fnmatch.fnmatchcase(name, only)]
    if every and not chosen:
        example = f"; the names are like {next(iter(names.values()))}" if names else ""
        raise UserError(f"--index and --only={only or '*'} select no cell{example}")
    return chosen


def validate(sweep: Sweep) -> None:
    """Raises UserError for what is wrong with any cell whatever the devices."""
    if not sweep.cells:
        raise UserError("the sweep has no cells; give each axis at least one value")
    if not all(isinstance(task, str) for task in sweep.tasks):
        raise UserError("a sweep's workers are other processes, so name your task as FILE.py:NAME")
    tasks = find_tasks(sweep.tasks)
    folders = {cells.REPORT, cells.MANIFEST}
    runs: dict[str, str] = {}
    for name, config in sweep.cells:
        if not _NAME.fullmatch(name):
            raise UserError(
                f"{name!r} cannot name a cell; use letters and digits, then also _ . = + -"
            )
        if name.lower() in folders:  # some file systems ignore case
            raise UserError(f"the name {name!r} is already taken; give the cell another")
        folders.add(name.lower())
        with blaming(name):
            settings.validate(config)
            evaluator.validate(config, tasks)
        run = fingerprint(
            {key: value for key, value in flatten(config).items() if defines_run(key)}
        )
        if runs.setdefault(run, name) != name:
            raise UserError(
                f"the cells {runs[run]} and {name} would train the same model; "
                "remove one, or the override that makes them equal"
            )


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"cell {name}: {error}") from None

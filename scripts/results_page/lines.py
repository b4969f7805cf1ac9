"""Reads the committed result lines, and the verdict on each problem that they hold."""

import functools
from collections.abc import Sequence

import numpy as np
from etils import epath

from igsm.checking import parse_problem
from igsm.data import generate
from igsm.data.settings import MAX_IP
from igsm.evaluation.sets import plain_set
from igsm.figures.tables import grouped
from igsm.runs.config import load_config
from igsm.runs.results import Line, read_lines, where

DEEP, SHALLOW = "8-layers", "2-layers-double"
_DISTRACTORS = {"0": (0, 0), "1-2": (1, 2), "3-5": (3, 5), "6-10": (6, 10), "11+": (11, MAX_IP)}


def read(docs: epath.Path, sweep: str) -> list[Line]:
    paths = sorted(docs.glob(f"results/{sweep}/*.jsonl"))
    return [line for path in paths for line in read_lines(path)]


def verdicts(lines: Sequence[Line]) -> np.ndarray:
    """[lines, problems]"""
    packed = np.array([np.frombuffer(bytes.fromhex(x["verdicts"]), np.uint8) for x in lines])
    return np.unpackbits(packed, axis=1, count=lines[0]["n"]).astype(float)


def of_pair(lines: Sequence[Line], pair: Sequence[str] = (DEEP, SHALLOW), **which: object) -> list:
    """Each shape's verdicts on the test split, [seeds, problems]."""
    return [verdicts(where(lines, shape=shape, split="test", **which)) for shape in pair]


def by_set(lines: Sequence[Line], pair: Sequence[str] = (DEEP, SHALLOW)) -> dict[str, list]:
    """The pair's strict verdicts on each set that the first was evaluated on."""
    sets = grouped(where(lines, metric="accuracy", shape=pair[0]), "set")
    return {name: of_pair(lines, pair, metric="accuracy", set=name) for (name,) in sets}


@functools.cache
def sizes(preset: str, split: str = "test") -> dict[str, np.ndarray]:
    """Of the problems that the preset is evaluated on, in its training distribution."""
    config = load_config(preset)
    records = generate(plain_set(config, split), config.eval.problems, seed=config.eval.seed)
    found = [(x["op"], y.height, y.distractors) for x in records for y in [parse_problem(x)]]
    return dict(zip(("op", "height", "distractors"), np.transpose(found), strict=True))


def among_distractors(split: str = "test") -> np.ndarray:
    """Which problems of the preset `whole` count towards its main figure."""
    each = sizes("whole", split)
    return (each["op"] >= 3) & (each["distractors"] >= 6)


def by_distractors(lines: Sequence[Line], preset: str) -> dict[str, list[np.ndarray]]:
    """The main pair's strict verdicts on the preset's training distribution."""
    both = of_pair(lines, metric="accuracy", set=plain_set(load_config(preset)).name)
    counts = sizes(preset)["distractors"]
    return {
        label: [side[:, (low <= counts) & (counts <= high)] for side in both]
        for label, (low, high) in _DISTRACTORS.items()
    }

"""Computes paired differences in accuracy between two models, with confidence intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from igsm.evaluation.intervals import Z, with_seeds
from igsm.report.groups import Group, Score, SplitScores
from igsm.report.models import Outcomes
from igsm.tasks.heights import TALL, WHEN_TALL

Interval = tuple[float, float]
DEEPER, WIDER, HEAD_TO_HEAD = "deeper, same size", "wider, same depth", "deep against wide"


class Comparison(NamedTuple):
    """Of two shapes, or of two variants. Each has a `name`."""

    question: str
    shape: Any
    against: Any


class Difference(NamedTuple):
    """In strict accuracy: the shape's mean over its seeds, less that of the other."""

    pair: Comparison
    set: str
    problems: int
    seeds: tuple[int, int]
    means: tuple[float, float]
    value: float
    over_problems: Interval  # for these very models
    over_seeds: Interval | None  # for new models, on new problems

    @property
    def reading(self) -> str:
        if self.over_seeds is None:
            return "needs 2 seeds"
        ends = (*self.over_problems, *self.over_seeds)
        return "better" if min(ends) > 0 else "worse" if max(ends) < 0 else "unresolved"


def pairs(group: Group) -> list[Comparison]:
    """Chosen by shape alone, so that no result picks its own comparison."""
    shapes, found = group.shapes, []
    shallowest = [shape for shape in shapes if shape.layers == shapes[0].layers]
    deep_and_small, shallow_and_large = group.sizes[0][-1], shallowest[-1]
    if deep_and_small.layers > shallow_and_large.layers and shallow_and_large not in group.sizes[0]:
        found.append(Comparison(HEAD_TO_HEAD, deep_and_small, shallow_and_large))
    for first, *others in group.sizes:
        found += [
            Comparison(DEEPER, shape, first) for shape in others if shape.layers > first.layers
        ]
    for layers in sorted({shape.layers for shape in shapes}):
        first, *others = (shape for shape in shapes if shape.layers == layers)
        found += [Comparison(WIDER, shape, first) for shape in others if shape.width > first.width]
    met = {shape for pair in found for shape in (pair.shape, pair.against)}
    return found + [
        Comparison("other", shape, shapes[0]) for shape in shapes[1:] if shape not in met
    ]


def over_problems(differences: np.ndarray) -> Interval:
    """Agresti and Min's 95% interval for paired proportions, on each problem's difference.

    Its two added problems keep it from shrinking to nothing when the models always agree.
    """
    count = len(differences) + 2
    middle = differences.sum() / count
    half = Z * math.sqrt((((differences**2).sum() + 1) / count - middle**2) / count)
    return max(-1.0, float(middle - half)), min(1.0, float(middle + half))


def over_seeds(first: np.ndarray, second: np.ndarray) -> Interval | None:
    """Welch's 95% interval for the difference of two means, from each seed's accuracy."""
    if min(len(first), len(second)) < 2:
        return None
    variances = [each.var(ddof=1) / len(each) for each in (first, second)]
    middle, half = first.mean() - second.mean(), 0.0
    if total := sum(variances):
        freedom = total**2 / (
            variances[0] ** 2 / (len(first) - 1) + variances[1] ** 2 / (len(second) - 1)
        )
        half = stats.t.ppf(0.975, freedom) * math.sqrt(total)
    return float(middle - half), float(middle + half)


def difference_of(pair: Comparison, name: str, first: np.ndarray, second: np.ndarray) -> Difference:
    """From each side's verdicts, [seeds, problems]."""
    each_problem = first.mean(0) - second.mean(0)
    value, problems = float(each_problem.mean()), over_problems(each_problem)
    if both := over_seeds(first.mean(1), second.mean(1)):
        # Seeds that tie on these problems would not on others.
        low, high = with_seeds(problems, value, both[1] - value)
        both = max(-1.0, low), min(1.0, high)
    seeds, means = (len(first), len(second)), (float(first.mean()), float(second.mean()))
    return Difference(pair, name, len(each_problem), seeds, means, value, problems, both)


class Pairing:
    """Pairs accuracies problem by problem, from their stored verdicts."""

    def __init__(self) -> None:
        self.notes: list[str] = []  # what could not be paired

    def difference(
        self,
        pair: Comparison,
        name: str,
        scores: Sequence[Score],
        against: Sequence[Score],
        height: int = 0,
    ) -> Difference | None:
        """On the set `name`, from that `height` up. Each side has a score for each seed."""
        sides = self.outcomes(name, {pair.shape: scores, pair.against: against})
        if len(sides) < 2:
            return None
        counted = sides[pair.shape][0]["height"] >= height
        first, second = (np.array([x["correct"][counted] for x in side]) for side in sides.values())
        label = f"{name}, height {height} and up" if height else name
        return difference_of(pair, label, first, second)

    def outcomes(
        self, name: str, sides: Mapping[Any, Sequence[Score]]
    ) -> dict[Any, list[Outcomes]]:
        """Of the sides that have any on the set `name`, provided that all met the same problems."""
        found = {side: list(filter(None, map(self.read, each))) for side, each in sides.items()}
        found = {side: each for side, each in found.items() if each}
        if len({x["problems"] for each in found.values() for x in each}) > 1:
            self.notes.append(f"{' and '.join(x.name for x in found)} met other {name} problems.")
            return {}
        return found

    def read(self, score: Score) -> Outcomes | None:
        model, line = score
        if (found := model.outcomes(line)) is None:
            self.notes.append(
                f"{model.name} is left out of the differences on {line['set']}: its "
                f"{line['outputs']} is missing, or does not give its stored accuracy."
            )
        return found


def differences(on_split: SplitScores, pairing: Pairing) -> Iterator[Difference]:
    """For each pair of shapes, on each set in focus."""
    for pair in pairs(on_split.group):
        for name in on_split.focus:
            first, second = (
                on_split.scores(shape, set=name, decoder=on_split.decoder)
                for shape in (pair.shape, pair.against)
            )
            has_tall = bool(on_split.scores(set=name, metric=WHEN_TALL))
            for height in (0, TALL)[: 1 + has_tall]:
                if found := pairing.difference(pair, name, first, second, height):
                    yield found

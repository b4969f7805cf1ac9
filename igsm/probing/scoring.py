"""Counts a probe's right guesses, and turns the counts into figures."""

import collections
from collections.abc import Callable

import numpy as np

from igsm.evaluation.intervals import wilson
from igsm.probing.samples import Samples
from igsm.runs.results import Line

# From a batch to guesses [layers, problems, samples, probes].
Reader = Callable[[Samples], np.ndarray]


class Tally:
    """Running sums for one probe, in constant memory."""

    def __init__(self, classes: int) -> None:
        self._labels = np.zeros(classes, np.int64)
        self._right = np.zeros(classes, np.int64)
        self._untrained_right = 0
        # How many problems had each (samples, right guesses): the interval needs no more.
        self._problems: collections.Counter[tuple[int, int]] = collections.Counter()

    @property
    def count(self) -> int:
        return int(self._labels.sum())

    def add(
        self, labels: np.ndarray, valid: np.ndarray, guesses: np.ndarray, untrained: np.ndarray
    ) -> None:
        """All are [problems, samples]."""
        right = valid & (guesses == labels)
        self._labels += np.bincount(labels[valid], minlength=len(self._labels))
        self._right += np.bincount(labels[right], minlength=len(self._labels))
        self._untrained_right += int((valid & (untrained == labels)).sum())
        rows = valid.any(1)
        self._problems.update(
            zip(valid[rows].sum(1).tolist(), right[rows].sum(1).tolist(), strict=True)
        )

    def _effective_count(self, share: float) -> float:
        """How many independent samples would give the variance that these problems show."""
        problems = self._problems.total()
        squares = sum(
            n * (right - share * size) ** 2 for (size, right), n in self._problems.items()
        )
        if problems < 2 or share in (0, 1):
            return problems
        variance = squares / self.count**2 * problems / (problems - 1)
        return min(self.count, share * (1 - share) / variance) if variance else self.count

    def line(self, negative: int = 0) -> Line:
        """Every class but `negative` counts as positive."""
        if not self.count:
            return {"value": None, "n": 0}
        share = float(self._right.sum() / self.count)
        line = {
            "value": share,
            "n": self.count,
            "problems": self._problems.total(),
            "interval": wilson(share, self._effective_count(share)),
            "majority": float(self._labels.max() / self.count),
            "untrained": self._untrained_right / self.count,
        }
        is_negative = np.arange(len(self._labels)) == negative
        for name, classes in (("positive", ~is_negative), ("negative", is_negative)):
            count = int(self._labels[classes].sum())
            line |= {
                name: int(self._right[classes].sum()) / count if count else None,
                f"n_{name}": count,
            }
        return line

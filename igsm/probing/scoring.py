"""Counts a probe's right guesses, and turns the counts into figures."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from igsm.evaluation.intervals import wilson
from igsm.probing.samples import Samples
from igsm.runs.results import Line

# From a batch to logits [layers, problems, samples, probes, classes].
Reader = Callable[[Samples], np.ndarray]


class Guesses(NamedTuple):
    """One model's, each [problems, samples]."""

    usual: np.ndarray  # the best for classes as common as they are in training problems
    balanced: np.ndarray  # the best for equally common classes

    @staticmethod
    def of(logits: np.ndarray, rarity: np.ndarray, fitted_balanced: bool) -> "Guesses":
        logits, shift = logits[..., : len(rarity)], np.log(rarity)
        usual = logits - shift if fitted_balanced else logits
        return Guesses(usual.argmax(-1), (usual + shift).argmax(-1))


class Tally:
    """Running sums for one probe, in constant memory."""

    def __init__(self, classes: int) -> None:
        self._labels = np.zeros(classes, np.int64)
        # By class, for each kind of guess.
        self._right = collections.defaultdict[str, np.ndarray](lambda: np.zeros(classes, np.int64))
        # How many problems had each (samples, right guesses): the interval needs no more.
        self._problems: collections.Counter[tuple[int, int]] = collections.Counter()

    @property
    def count(self) -> int:
        return int(self._labels.sum())

    def add(
        self, labels: np.ndarray, valid: np.ndarray, model: Guesses, untrained: Guesses
    ) -> None:
        """All are [problems, samples]."""
        self._labels += np.bincount(labels[valid], minlength=len(self._labels))
        self._count(labels, valid, value=model.usual, untrained=untrained.usual)
        self._count(labels, valid, balanced=model.balanced, untrained_balanced=untrained.balanced)
        right = valid & (model.usual == labels)
        rows = valid.any(1)
        self._problems.update(
            zip(valid[rows].sum(1).tolist(), right[rows].sum(1).tolist(), strict=True)
        )

    def add_rule(self, labels: np.ndarray, valid: np.ndarray, guesses: np.ndarray) -> None:
        """For the samples that `add` gets, in any order."""
        self._count(labels, valid, rule=guesses, rule_balanced=guesses)

    def _count(self, labels: np.ndarray, valid: np.ndarray, **guesses: np.ndarray) -> None:
        for name, guessed in guesses.items():
            right = labels[valid & (guessed == labels)]
            self._right[name] += np.bincount(right, minlength=len(self._labels))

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
        share = float(self._right["value"].sum() / self.count)
        line = {
            "value": share,
            "n": self.count,
            "problems": self._problems.total(),
            "interval": wilson(share, self._effective_count(share)),
            "majority": float(self._labels.max() / self.count),
        }
        seen = self._labels > 0
        for name, right in self._right.items():
            if not name.endswith("balanced"):
                line[name] = float(right.sum() / self.count)
            elif seen.sum() > 1:
                line[name] = float(np.mean(right[seen] / self._labels[seen]))
        is_negative = np.arange(len(self._labels)) == negative
        for name, classes in (("positive", ~is_negative), ("negative", is_negative)):
            count = int(self._labels[classes].sum())
            line |= {
                name: int(self._right["value"][classes].sum()) / count if count else None,
                f"n_{name}": count,
            }
        return line

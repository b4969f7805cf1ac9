"""Summarises many verdicts: accuracies, first mistakes and pass@k."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable

from igsm.checking.verdict import Mistake, Verdict
from igsm.errors import UserError

_SHARES = {
    "correct": "correct",
    "correct by paper": "correct_by_paper",
    "answer correct": "answer_correct",
}


def pass_at_k(outputs: int, right: int, k: int) -> float:
    """The chance that k of a problem's outputs, drawn without replacement, hold a right one."""
    if not (1 <= k <= outputs and 0 <= right <= outputs):
        raise UserError(
            f"pass@{k} needs k from 1 to the {outputs} outputs, of which {right} are right"
        )
    return 1 - math.comb(outputs - right, k) / math.comb(outputs, k)


def ks_up_to(outputs: int) -> list[int]:
    """The powers of two, and `outputs` itself."""
    return sorted({outputs, *(2**power for power in range(outputs.bit_length()))})


class Summary:
    def __init__(self) -> None:
        self.graded = 0
        self._totals: Counter[str] = Counter()
        self._mistakes: Counter[Mistake] = Counter()
        self._problems: dict[Hashable, tuple[int, int, int]] = {}  # outputs, correct, right answers
        self._answers: dict[Hashable, int] = {}  # the true one of each problem that has one

    def add(self, verdict: Verdict, problem: Hashable, answer: int | None) -> None:
        self.graded += 1
        if answer is not None:
            self._answers[problem] = answer
        for key in (*_SHARES.values(), "unnecessary_parameters", "unnecessary_operations"):
            self._totals[key] += getattr(verdict, key) or 0
        if verdict.mistake:
            self._mistakes[verdict.mistake] += 1
        outputs, correct, right = self._problems.get(problem, (0, 0, 0))
        self._problems[problem] = (
            outputs + 1,
            correct + verdict.correct,
            right + verdict.answer_correct,
        )

    def lines(self) -> list[str]:
        totals, graded = self._totals, self.graded
        lines = [
            f"{label}: {totals[key]} of {graded} ({totals[key] / graded:.2%})"
            for label, key in _SHARES.items()
        ]
        outputs: Counter[int] = Counter()
        for problem, answer in self._answers.items():
            outputs[answer] += self._problems[problem][0]
        for answer, count in outputs.most_common(1):
            share = f"{count} of {graded} ({count / graded:.2%})"
            lines.append(f"majority: {share}, by always answering {answer}")
        if correct := totals["correct"]:
            lines.append(
                "unnecessary per correct solution: "
                f"{totals['unnecessary_parameters'] / correct:.3f} parameters, "
                f"{totals['unnecessary_operations'] / correct:.3f} operations"
            )
        if self._mistakes:
            counts = ", ".join(f"{kind} {count}" for kind, count in self._mistakes.most_common())
            lines.append(f"first mistakes: {counts}")
        return lines + self._passes()

    def _passes(self) -> list[str]:
        """Up to the fewest outputs that a problem has, so that every k is of the same problems."""
        counts = self._problems.values()
        if (fewest := min(outputs for outputs, *_ in counts)) < 2:
            return []
        lines, answers = [], Counter(self._answers.values())
        for k in ks_up_to(fewest):
            correct, right = (
                statistics.fmean(pass_at_k(x[0], x[at], k) for x in counts) for at in (1, 2)
            )
            line = (
                f"pass@{k}: {correct:.2%} correct, {right:.2%} by answer, of {len(counts)} problems"
            )
            # With k tries, a model that reads nothing can give the k commonest answers.
            guessed = sum(count for _, count in answers.most_common(k)) / len(counts)
            lines.append(f"{line}; majority {guessed:.2%}" if answers else line)
        return lines

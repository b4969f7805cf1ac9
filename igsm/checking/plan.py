"""Grades a plan: the needed parameters, each once and after its inputs, in any such order."""

from collections.abc import Sequence

from igsm.checking.problem import ParsedProblem
from igsm.checking.verdict import PLAN_ONLY, Fault, Mistake


def first_wrong_step(steps: Sequence[str], problem: ParsedProblem, strict: bool) -> Fault | None:
    """Unless `strict`, a step may be unneeded or repeated, as the paper's checker allows."""
    known: set[str] = set()
    for index, name in enumerate(steps):
        mistake = _mistake(name, known, problem)
        if mistake and (strict or mistake not in PLAN_ONLY):
            return mistake, index
        known.add(name)
    return None


def _mistake(name: str, known: set[str], problem: ParsedProblem) -> Mistake | None:
    if name not in problem.parameters:
        return Mistake.UNKNOWN_PARAMETER if "'s " in name else Mistake.MALFORMED
    if not known.issuperset(problem.parameters[name].inputs):
        return Mistake.NOT_READY
    if name in known:
        return Mistake.REPEATED
    return None if name in problem.needed else Mistake.NOT_NEEDED

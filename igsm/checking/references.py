"""Checks that a record's `answer` and `solution` agree with its problem."""

import re
from typing import Any

from igsm.checking.fields import as_integer
from igsm.checking.grade import grade
from igsm.checking.problem import ParsedProblem
from igsm.checking.strict import OPERATORS, is_retry
from igsm.checking.text import MAX_DIGITS, excerpt
from igsm.checking.verdict import Mistake

_NUMBER = rf"([0-9]{{1,{MAX_DIGITS}}})"
_OPERATION = re.compile(rf"= {_NUMBER} ([-+*]) {_NUMBER} = {_NUMBER}")
# A solution in other words, or a part of one, has none of these.
_CONFLICTS = (
    Mistake.NOT_READY,
    Mistake.WRONG_INPUTS,
    Mistake.WRONG_FORMULA,
    Mistake.MISQUOTED_VALUE,
    Mistake.ARITHMETIC,
)


def reference_answer(answer: Any, problem: ParsedProblem) -> int | None:
    """It is a number, or text that states one, as GSM8K's "... #### 7" does."""
    if problem.is_plan:
        return None
    if (number := as_integer(answer)) is None and isinstance(answer, str):
        return grade(problem, answer).final_answer
    return number


def answer_conflict(answer: Any, problem: ParsedProblem) -> str | None:
    if (stated := reference_answer(answer, problem)) in (None, problem.answer):
        return None
    return f"its `answer` is {stated}, but its problem gives {problem.answer}"


def solution_conflict(solution: Any, problem: ParsedProblem) -> str | None:
    if not isinstance(solution, str) or _has_the_values(solution, problem):
        return None
    verdict = grade(problem, solution)
    if verdict.mistake in _CONFLICTS or (
        verdict.mistake == Mistake.UNKNOWN_PARAMETER and not verdict.answer_correct
    ):
        return f"its `solution` is wrong ({verdict.mistake}) at {excerpt(verdict.sentence_text)}"
    if verdict.final_answer is not None and not verdict.answer_correct:
        return f"its `solution` gives {verdict.final_answer}, but its problem {problem.answer}"
    return None


def _has_the_values(solution: str, problem: ParsedProblem) -> bool:
    """Nearly every record passes this, which takes a tenth of the time that grading does."""
    *steps, rest = solution.split(".")
    if problem.is_plan:
        return problem.needed.issuperset(map(str.strip, steps))
    for step in map(str.lstrip, steps):
        head, _, clauses = step.partition("; ")
        value = problem.values.get(head[len("Define ") : -len(" as x")])
        if clauses.rpartition(" ")[2] != str(value) and not is_retry(step):
            return False
    return not rest.strip() and all(
        OPERATORS[sign](int(left), int(right)) % problem.modulus == int(result)
        for left, sign, right, result in _OPERATION.findall(solution)
    )

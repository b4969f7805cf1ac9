"""Grades outputs against a record, under every choice of category layers that fits it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from igsm.checking import fields
from igsm.checking.fields import Record
from igsm.checking.grade import grade
from igsm.checking.layers import Names, possible_layers
from igsm.checking.problem import Kind, ParsedProblem, build_problem
from igsm.checking.references import answer_conflict, reference_answer, solution_conflict
from igsm.checking.statements import asks_for_plan, read_question, read_statements
from igsm.checking.text import excerpt
from igsm.checking.verdict import Verdict
from igsm.errors import UserError

Readings = list[ParsedProblem]  # of one record, each with other layers


class Graded(NamedTuple):
    verdicts: list[Verdict]
    problem: ParsedProblem  # in one of its readings
    answer: int | None  # None for a plan, and where the readings differ


def check(record: Record, output: str, names: Names | None = None) -> Verdict:
    """Grades any text as a solution to the record's problem.

    Raises `UserError` if the record is malformed or contradicts itself, or has no `layers` and
    the verdict depends on them. With no `layers`, the categories are those of `names`, or else
    the paper's.
    """
    if not isinstance(output, str):
        raise UserError("the output to grade must be text")
    is_reference = isinstance(record, Mapping) and output == record.get("solution")
    return grade_record(record, [output], names, "solution" if is_reference else "output").verdicts[
        0
    ]


def parse_problem(record: Record, names: Names | None = None) -> ParsedProblem:
    """Reads `problem`, `question` and, if present, `layers` and `modulus`. Raises `UserError`.

    With no `layers`, the categories are those of `names`, or else the paper's.
    """
    readings = _readings(record, names, [])
    if len(readings) > 1:
        readings = [x for x in readings if not answer_conflict(record.get("answer"), x)] or readings
        readings = _solved_by(record.get("solution"), readings)
    if len({(each.answer, each.needed) for each in readings}) > 1:
        raise _ambiguous(readings)
    return readings[0]


def grade_record(
    record: Record, outputs: Sequence[str], names: Names | None = None, key: str = "output"
) -> Graded:
    """`key` is where the outputs come from: what is being graded is no reference."""
    readings, cut_off = _readings(record, names, outputs), fields.is_cut_off(record)
    answer, solution = (
        None if each == key else record.get(each) for each in ("answer", "solution")
    )
    readings = _without_conflict(answer_conflict, answer, readings, record)
    readings = _without_conflict(solution_conflict, solution, readings, record)
    first, *others = readings = _solved_by(solution, readings)
    if others:
        has_answer = reference_answer(answer, first) is not None
        verdicts = [_verdict(readings, x, cut_off, has_answer, key == "solution") for x in outputs]
    else:
        verdicts = [grade(first, output, cut_off) for output in outputs]
    is_known = not first.is_plan and all(each.answer == first.answer for each in others)
    return Graded(verdicts, first, first.answer if is_known else None)


def _readings(record: Record, names: Names | None, outputs: Sequence[str]) -> Readings:
    if not isinstance(record, Mapping):
        raise UserError("a record is a JSON object, with `problem` and `question`")
    problem, asked = fields.problem_and_question(record)
    statements, question = read_statements(problem, asked), read_question(asked)
    is_plan, modulus = asks_for_plan(asked), fields.stated_modulus(record) or fields.DEFAULT_MODULUS
    if given := fields.stated_layers(record, {statement.name for statement in statements}):
        choices = [given]
    else:
        solutions = " ".join([*outputs, str(record.get("solution"))])
        choices = possible_layers(statements, asked, names, solutions)
    found, errors = [], []
    for layers in choices:
        try:
            found.append(build_problem(layers, statements, question, modulus, is_plan))
        except UserError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _without_conflict(
    conflict: Callable[[Any, ParsedProblem], str | None],
    reference: Any,
    readings: Readings,
    record: Record,
) -> Readings:
    if agreeing := [each for each in readings if not conflict(reference, each)]:
        return agreeing
    first, cause = readings[0], "a wrong `modulus`, "
    if fields.stated_modulus(record) is None:
        cause = "a dropped `modulus` (give it with --modulus), "
    modulo, cause = ("", "") if first.is_plan else (f" mod {first.modulus}", cause)
    raise UserError(
        f"the record contradicts itself{modulo}: {conflict(reference, first)}; the likely causes "
        f"are {cause}wrong or missing `layers`, or columns that come from different problems"
    )


def _solved_by(solution: Any, readings: Readings) -> Readings:
    if len(readings) == 1 or not isinstance(solution, str):
        return readings
    real = _parameters(readings)
    return [each for each in readings if grade(each, solution, real=real).correct] or readings


def _parameters(readings: Readings) -> set[str]:
    return set().union(*(each.parameters for each in readings))


def _verdict(
    readings: Readings, output: str, cut_off: bool, has_answer: bool, is_reference: bool
) -> Verdict:
    """Where readings disagree, working that is right with the paper's kind of layers decides."""
    real = _parameters(readings)
    verdicts = [grade(each, output, cut_off, real) for each in readings]
    usual = [
        x for x, reading in zip(verdicts, readings, strict=True) if _is_full(reading)
    ] or verdicts
    best = max(usual, key=lambda x: (x.correct, x.correct_by_paper, len(x.steps)))
    if best.correct:
        is_settled = has_answer or is_reference or all(each.correct for each in usual)
    elif has_answer:
        is_settled = not any(each.correct for each in verdicts)
    else:
        is_settled = len({(x.correct, x.correct_by_paper, x.answer_correct) for x in verdicts}) == 1
    if not is_settled:
        raise _ambiguous(readings)
    return best


def _is_full(problem: ParsedProblem) -> bool:
    """As the paper's generator makes them: every layer has items, and each has its holder."""
    held = {each.owned for each in problem.parameters.values() if each.kind is Kind.INSTANCE}
    return all(items and held.issuperset(items) for items in list(problem.layers.values())[1:])


def _ambiguous(readings: Readings) -> UserError:
    categories: dict[str, dict[str, None]] = {}
    for each in readings:
        for category, items in each.layers.items():
            for item in items:
                categories.setdefault(item, {})[category] = None
    item = max(categories, key=lambda item: len(categories[item]))
    doubt = f"{excerpt(item)} may be of {' or '.join(list(categories[item])[:4])}"
    if len(categories[item]) == 1:
        doubt = "its names with 's can be cut in several ways"
    return UserError(
        f"the problem is ambiguous: {doubt}, and that changes the result; give the record its "
        "`layers`, or list the items in a names file"
    )

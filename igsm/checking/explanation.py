"""Says in a plain sentence what is wrong with a solution's first wrong step."""

from collections.abc import Iterator, Mapping, Sequence

from igsm.checking.problem import ParsedProblem
from igsm.checking.strict import OPERATORS, StrictReader, is_retry, read_clauses, read_head
from igsm.checking.verdict import Mistake, Verdict

_OF_THE_WORKING = (
    *(Mistake.WRONG_INPUTS, Mistake.WRONG_FORMULA, Mistake.UNKNOWN_LETTER),
    *(Mistake.MISQUOTED_VALUE, Mistake.ARITHMETIC),
)


def explain(problem: ParsedProblem, sentences: Sequence[str], verdict: Verdict) -> str:
    """`sentences` are those of the graded output. A right solution needs no explanation."""
    name, question = verdict.parameter or "", problem.question
    if verdict.mistake is None or verdict.sentence is None:
        return ""
    if verdict.mistake in _OF_THE_WORKING:
        slip = _slip(problem, sentences[: verdict.sentence], verdict.mistake)
        return f"{slip} {name} should be {_working(problem, name)}."
    if verdict.mistake is Mistake.NOT_READY:
        missing = [each for each in problem.parameters[name].inputs if each not in verdict.steps]
        verb = "has" if len(missing) == 1 else "have"
        return f"{name} needs {_listed(missing)}, which {verb} not been worked out yet."
    return {
        Mistake.UNKNOWN_PARAMETER: f"{name} is no parameter of this problem.",
        Mistake.MALFORMED: "This does not have the form of a step, or of the ending.",
        Mistake.LETTER_REUSED: "This step uses a letter that already stands for something else.",
        Mistake.CUT_OFF: "The solution did not end within eval.context tokens.",
        Mistake.STOPS_EARLY: f"The solution ends before it has worked out {question}.",
        Mistake.RUNS_ON: f"{question} has been worked out, so the solution should end here.",
        Mistake.WRONG_ANSWER: f"The answer should be {problem.answer}.",
        Mistake.NOT_NEEDED: f"The question does not depend on {name}.",
        Mistake.REPEATED: f"{name} is in the plan already.",
    }[verdict.mistake]


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _slip(problem: ParsedProblem, sentences: Sequence[str], mistake: Mistake) -> str:
    """What the last of the sentences does wrong."""
    reader = StrictReader(problem)
    for sentence in (each for each in sentences if not is_retry(each)):
        name, letter = read_head(sentence)
        reader.read_step(sentence, name or "", letter)
    if mistake is Mistake.UNKNOWN_LETTER:
        return "This step uses something that has not been worked out."
    if mistake is Mistake.WRONG_FORMULA:
        return "This step has the right inputs, and the wrong formula."
    if mistake is Mistake.WRONG_INPUTS:
        used, right = reader.letters[letter].inputs, set(problem.parameters[name or ""].inputs)
        faults = {"leaves out": sorted(right - used), "wrongly uses": sorted(used - right)}
        said = (f"{verb} {_listed(names)}" for verb, names in faults.items() if names)
        return f"This step {', and '.join(said)}."
    return next(said for kind, said in _wrong_numbers(reader, sentence, problem) if kind is mistake)


def _wrong_numbers(
    reader: StrictReader, sentence: str, problem: ParsedProblem
) -> Iterator[tuple[Mistake, str]]:
    for clause in read_clauses(sentence, read_head(sentence)[1]) or ():
        _, left, operator, right, *quoted, copied, result = clause.groups()
        operands = [(left, quoted[0]), (right, quoted[2])] if operator else [(copied, result)]
        for written, quote in operands:
            value = str(reader.letters[written].value) if written in reader.letters else written
            if written and value != quote:
                stands_for = f"{written}, which is {value}," if written != value else value
                yield Mistake.MISQUOTED_VALUE, f"This step copies {stands_for} as {quote}."
        if operator and operator != quoted[1]:
            yield Mistake.MISQUOTED_VALUE, f"This step copies {operator} as {quoted[1]}."
        elif operator:
            true = OPERATORS[operator](int(quoted[0]), int(quoted[2])) % problem.modulus
            if true != int(result):
                said = f"{' '.join(quoted)} is {true} mod {problem.modulus}, not {result}."
                yield Mistake.ARITHMETIC, said


def _working(problem: ParsedProblem, name: str) -> str:
    """Its formula in names, then in numbers, and then its value."""

    def formula(written: Mapping[str, object]) -> str:
        text = ""
        for coefficient, factors in problem.parameters[name].terms:
            parts = [abs(coefficient)] * (abs(coefficient) != 1 or not factors)
            product = " * ".join(map(str, [*parts, *(written[each] for each in factors)]))
            text += f" {'-' if coefficient < 0 else '+'} {product}"
        return text.removeprefix(" +").strip() or "0"

    names = {each: each for each in problem.parameters}
    forms = dict.fromkeys([formula(names), formula(problem.values), str(problem.values[name])])
    return " = ".join(forms) + f" (mod {problem.modulus})" * (len(forms) > 2)

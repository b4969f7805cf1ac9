"""Grades one output against one parsed problem: the strict, paper and answer verdicts."""

import itertools
from collections.abc import Container

from igsm.checking.answers import final_answer
from igsm.checking.markers import without_filler
from igsm.checking.output import Output, read_output
from igsm.checking.paper import passes_released_checker
from igsm.checking.problem import ParsedProblem
from igsm.checking.strict import StrictReader, is_retry, read_head
from igsm.checking.text import RETRY_WORDS
from igsm.checking.verdict import PLAN_ONLY, Fault, Mistake, Verdict

# What line breaks, indents and an answer line may add to a solution that is not padded.
_LAYOUT_SHARE, _ANSWER_LINE = 0.25, 64


def grade(
    problem: ParsedProblem, output: str, cut_off: bool = False, real: Container[str] = ()
) -> Verdict:
    """A retry may also name a parameter in `real`, which other possible layers would have."""
    written = read_output(output, problem.parameters, problem.is_plan)
    if problem.is_plan:
        return _check_plan(problem, written, cut_off)
    stated = None if cut_off else final_answer(written.reply.text, problem)
    answer_correct = stated == problem.answer
    sentences = written.sentences
    reader = StrictReader(problem)
    # A sentence that the context cut short is not the model's mistake.
    finished = sentences[:-1] if cut_off and written.unfinished else sentences
    steps, fault = _read_steps(finished, reader, real or problem.parameters)
    if fault is None and cut_off:
        fault = (Mistake.CUT_OFF, len(finished))
    answer_is_right = not written.closing or (
        answer_correct and written.closes_with(problem.answer)
    )
    fault = fault or _fault_in_ending(steps, problem.question, len(sentences), answer_is_right)
    if fault and fault[0] == Mistake.WRONG_ANSWER and answer_correct:
        fault = (Mistake.MALFORMED, fault[1])

    names = tuple(name for index, name in steps.items() if fault is None or index < fault[1])
    unnecessary = tuple(name for name in dict.fromkeys(names) if name not in problem.needed)
    if fault is None:
        return Verdict(
            correct=True,
            # This is the released checker's one demand that the strict verdict does not make.
            correct_by_paper=reader.operations >= problem.op,
            unnecessary_parameters=len(unnecessary),
            unnecessary_operations=reader.unnecessary_operations,
            steps=names,
            unnecessary=unnecessary,
            answer_correct=True,
            final_answer=problem.answer,
        )
    mistake, index = fault
    return Verdict(
        correct=False,
        correct_by_paper=(
            not cut_off and answer_is_right and passes_released_checker(sentences, problem)
        ),
        mistake=mistake,
        sentence=index + 1,
        sentence_text=_quote(written, index),
        parameter=read_head(sentences[index])[0] if index < len(sentences) else None,
        steps=names,
        unnecessary=unnecessary,
        answer_correct=answer_correct,
        final_answer=stated,
    )


def is_padded(problem: ParsedProblem, output: str) -> bool:
    """Whether it holds more than steps, their layout, one answer line and end tokens."""
    written = read_output(output, problem.parameters, problem.is_plan)
    steps = len(written.text) - len(written.closing)
    return (
        any(is_retry(each) or each in RETRY_WORDS for each in written.sentences)
        or bool(written.reply.left_out.strip())
        or len(written.statements) > 1
        or len(without_filler(output)) > steps * (1 + _LAYOUT_SHARE) + _ANSWER_LINE
    )


def _check_plan(problem: ParsedProblem, written: Output, cut_off: bool) -> Verdict:
    """A plan is the needed parameters, each once and after its inputs, in any such order."""
    sentences = written.sentences
    steps, end = steps_of_plan(sentences, problem), len(sentences)

    def first_fault(strict: bool) -> Fault | None:
        ending = _fault_in_ending(steps, problem.question, end, True)
        if not ending and written.closing:  # a plan has no answer
            ending = (Mistake.MALFORMED, end)
        ending = (Mistake.CUT_OFF, end) if cut_off else ending
        return _first_wrong_step(steps, problem, strict) or ending

    if (fault := first_fault(strict=True)) is None:
        return Verdict(True, True, 0, 0, steps=tuple(steps.values()), answer_correct=True)
    mistake, index = fault
    return Verdict(
        correct=False,
        correct_by_paper=first_fault(strict=False) is None,
        mistake=mistake,
        sentence=index + 1,
        sentence_text=_quote(written, index),
        parameter=steps.get(index),
        steps=tuple(name for at, name in steps.items() if at < index),
    )


def steps_of_plan(sentences: list[str], problem: ParsedProblem) -> dict[int, str]:
    """By index, without the retries: a real parameter, and then the sentence "BACK."."""
    steps = dict(enumerate(sentences))
    for index, (name, following) in enumerate(itertools.pairwise(sentences)):
        if following in RETRY_WORDS and name in problem.parameters:
            del steps[index], steps[index + 1]
    return steps


def _first_wrong_step(steps: dict[int, str], problem: ParsedProblem, strict: bool) -> Fault | None:
    """Unless `strict`, a step may be unneeded or repeated, as the paper's checker allows."""
    known: set[str] = set()
    for index, name in steps.items():
        mistake = _plan_mistake(name, known, problem)
        if mistake and (strict or mistake not in PLAN_ONLY):
            return mistake, index
        known.add(name)
    return None


def _plan_mistake(name: str, known: set[str], problem: ParsedProblem) -> Mistake | None:
    if name not in problem.parameters:
        return Mistake.UNKNOWN_PARAMETER if "'s " in name else Mistake.MALFORMED
    if not known.issuperset(problem.parameters[name].inputs):
        return Mistake.NOT_READY
    if name in known:
        return Mistake.REPEATED
    return None if name in problem.needed else Mistake.NOT_NEEDED


def _read_steps(
    sentences: list[str], reader: StrictReader, real: Container[str]
) -> tuple[dict[int, str], Fault | None]:
    """The parameter of each right step, by its sentence's index, up to the first wrong one."""
    steps: dict[int, str] = {}
    for index, sentence in enumerate(sentences):
        name, letter = read_head(sentence)
        if is_retry(sentence):
            if name not in real:
                return steps, (Mistake.UNKNOWN_PARAMETER, index)
            continue
        if name is None:
            return steps, (Mistake.MALFORMED, index)
        if mistake := reader.read_step(sentence, name, letter):
            return steps, (mistake, index)
        steps[index] = name
    return steps, None


def _fault_in_ending(
    steps: dict[int, str], question: str, end: int, answer_is_right: bool
) -> Fault | None:
    answered = max((index for index, name in steps.items() if name == question), default=None)
    if answered is None:
        return Mistake.STOPS_EARLY, end
    if later := [index for index in steps if index > answered]:
        return Mistake.RUNS_ON, later[0]
    return None if answer_is_right else (Mistake.WRONG_ANSWER, end)


def _quote(written: Output, index: int) -> str:
    if index == len(written.sentences):
        return written.closing
    lacks_stop = written.unfinished and index == len(written.sentences) - 1
    return written.sentences[index] + ("" if lacks_stop else ".")

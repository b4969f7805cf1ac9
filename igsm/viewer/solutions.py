"""A model's solutions to the page's problems: the steps, the mistake, and each step's choices."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from igsm.checking import Mistake, ParsedProblem, Verdict
from igsm.checking.explanation import explain
from igsm.checking.grade import steps_of_plan
from igsm.checking.output import read_output
from igsm.checking.strict import is_retry, read_head
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.evaluation.sets import plain_set
from igsm.evaluation.solving import Solution, Solver
from igsm.evaluation.user_problem import prompt_of, prompt_text
from igsm.language.phrases import Phrase
from igsm.probing.continuations import Continuation, probabilities
from igsm.viewer.problems import Shown


class Step(NamedTuple):
    text: str
    parameter: str | None
    kind: str  # "right", "retry", "wrong", or after that "unchecked"; the answer line is "ending"


class Working(NamedTuple):
    problem: ParsedProblem
    verdict: Verdict
    steps: list[Step]  # one for each sentence, and one for the ending
    explanation: str

    @property
    def last(self) -> int:
        """The place of the first mistake, or else of the ending."""
        return next(at for at, step in enumerate(self.steps) if step.kind in ("wrong", "ending"))


class Choice(NamedTuple):
    """A parameter that could come next, or that the model chose though it could not."""

    after: int  # so many steps
    name: str
    status: str  # "ready", "not ready" or "known"


def solutions_data(evaluated: EvaluatedModel, problems: Sequence[Shown]) -> list[dict[str, Any]]:
    solver, trained_on = evaluated.solver(), plain_set(evaluated.config)
    prompts = [prompt_of(each.record, trained_on) for each in problems]
    solutions = solver.solve([each.record for each in problems], prompts)
    if evaluated.config.data.answer_only:
        solutions = [each._replace(verdict=_by_answer(each.verdict)) for each in solutions]
    workings = [_working(each.parsed, x) for each, x in zip(problems, solutions, strict=True)]
    posed = (prompt_text(each.record, trained_on) for each in problems)
    texts, openings = zip(*map(functools.partial(_openings, solver), posed, workings), strict=True)
    chances = probabilities(evaluated, texts, [list(each.values()) for each in openings])
    return [
        _data(working, dict(zip(choices, each.round(4).tolist(), strict=True)))
        for working, choices, each in zip(workings, openings, chances, strict=True)
    ]


def _by_answer(verdict: Verdict) -> Verdict:
    """For a model that was trained to leave its steps out."""
    if verdict.mistake is not Mistake.STOPS_EARLY:
        return verdict
    if verdict.answer_correct:
        return dataclasses.replace(verdict, correct=True, mistake=None, sentence=None)
    return dataclasses.replace(verdict, mistake=Mistake.WRONG_ANSWER)


def _working(problem: ParsedProblem, solution: Solution) -> Working:
    written = read_output(solution.record["output"], problem.parameters, problem.is_plan)
    sentences, steps = written.sentences, []
    wrong_at = (solution.verdict.sentence or len(sentences) + 2) - 1
    planned = steps_of_plan(sentences, problem)
    for at, sentence in enumerate(sentences):
        name = sentence if problem.is_plan else read_head(sentence)[0]
        retry = at not in planned if problem.is_plan else is_retry(sentence)
        kind = "unchecked" if at > wrong_at else "retry" if retry else "right"
        stop = "" if written.unfinished and at == len(sentences) - 1 else "."
        steps.append(Step(sentence + stop, name if name in problem.parameters else None, kind))
    steps.append(Step(written.closing, None, "unchecked" if len(steps) > wrong_at else "ending"))
    if not solution.verdict.correct:
        steps[wrong_at] = steps[wrong_at]._replace(kind="wrong")
    return Working(problem, solution.verdict, steps, explain(problem, sentences, solution.verdict))


def _choices(working: Working) -> Iterator[Choice]:
    """Before each step, up to the first mistake or the ending."""
    problem, known = working.problem, set[str | None]()
    for after, step in enumerate(working.steps[: working.last + 1]):
        for name in filter(None, dict.fromkeys([*problem.mentioned, step.parameter])):
            has_inputs = known.issuperset(problem.parameters[name].inputs)
            status = "known" if name in known else "ready" if has_inputs else "not ready"
            if status == "ready" or name == step.parameter:
                yield Choice(after, name, status)
        known.add(step.parameter if step.kind == "right" else None)


def _openings(
    solver: Solver, prompt: str, working: Working
) -> tuple[list[int], dict[Choice, Continuation]]:
    """The tokens up to the first mistake, and those that would begin each choice that has room."""
    written = (f" {step.text}" for step in working.steps[: working.last])
    prefixes = list(map(solver.words.encode, itertools.accumulate(written, initial=prompt)))
    form = " {}." if working.problem.is_plan else f"{Phrase.DEFINE} {{}}{Phrase.AS}"

    @functools.cache
    def opening(name: str) -> list[int]:
        """Encoded after the prompt, since a tokenizer may mark a text's start."""
        return solver.words.encode(prompt + form.format(name))[len(prefixes[0]) :]

    found = {x: Continuation(len(prefixes[x.after]), opening(x.name)) for x in _choices(working)}
    return prefixes[-1], {x: y for x, y in found.items() if y.cut + len(y.tokens) <= solver.context}


def _data(working: Working, chances: dict[Choice, float]) -> dict[str, Any]:
    problem, verdict, steps, explanation = working
    node_of = {name: number for number, name in enumerate(problem.mentioned)}
    choices: list[list[dict[str, Any]]] = [[] for _ in range(working.last + 1)]
    for choice in sorted(_choices(working), key=lambda each: -chances.get(each, 0)):
        after, name, status = choice
        about = {"name": name, "node": node_of.get(name), "needed": name in problem.needed}
        taken = name == steps[after].parameter
        choices[after].append(
            about | {"status": status, "taken": taken, "chance": chances.get(choice)}
        )
    return {
        "mistake": verdict.mistake,
        "explanation": explanation,
        "unnecessary": len(verdict.unnecessary),
        "steps": [{"text": x, "node": node_of.get(y or ""), "kind": z} for x, y, z in steps],
        "choices": choices,
    }

"""A model's solutions to the page's problems: the steps, the mistake, and each step's choices."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from igsm.checking import ParsedProblem, Verdict
from igsm.checking.explanation import explain
from igsm.checking.grade import steps_of_plan
from igsm.checking.output import read_output
from igsm.checking.strict import is_retry, read_head
from igsm.data.text.vocabulary import vocabulary
from igsm.evaluation.evaluated import EvaluatedModel
from igsm.evaluation.sets import plain_set
from igsm.evaluation.solving import Solution, Solver
from igsm.evaluation.user_problem import prompt_of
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


class Choice(NamedTuple):
    """A parameter that could come next, or that the model chose though it could not."""

    after: int  # so many steps
    name: str
    ready: bool


def solutions_data(evaluated: EvaluatedModel, problems: Sequence[Shown]) -> list[dict[str, Any]]:
    solver, trained_on = evaluated.solver(), plain_set(evaluated.config)
    prompts = [prompt_of(each.record, trained_on) for each in problems]
    solutions = solver.solve([each.record for each in problems], prompts)
    workings = [_working(each.parsed, x) for each, x in zip(problems, solutions, strict=True)]
    posed = (vocabulary(trained_on.world).decode(prompt.tolist()) for prompt in prompts)
    texts, openings = zip(*map(functools.partial(_openings, solver), posed, workings), strict=True)
    chances = probabilities(evaluated, texts, [list(each.values()) for each in openings])
    return [
        _data(working, dict(zip(choices, each.tolist(), strict=True)))
        for working, choices, each in zip(workings, openings, chances, strict=True)
    ]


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


def _openings(
    solver: Solver, posed: str, working: Working
) -> tuple[list[int], dict[Choice, Continuation]]:
    """The tokens up to the first mistake, and those that would begin each choice."""
    words, problem, steps = solver.words, working.problem, working.steps
    good = list(itertools.takewhile(lambda step: step.kind in ("right", "retry"), steps))
    texts = itertools.accumulate((f" {step.text}" for step in good), initial=posed)
    so_far, known, openings = list(map(words.encode, texts)), set[str | None](), {}
    form = " {}." if problem.is_plan else f"{Phrase.DEFINE} {{}}{Phrase.AS}"
    spelt: dict[str, list[int]] = {}
    for after, (tokens, step) in enumerate(zip(so_far, steps, strict=False)):
        for name in filter(None, dict.fromkeys([*problem.mentioned, step.parameter])):
            ready = name not in known and known.issuperset(problem.parameters[name].inputs)
            if ready or name == step.parameter:
                if name not in spelt:  # after some text, since a tokenizer may mark a text's start
                    spelt[name] = words.encode(posed + form.format(name))[len(so_far[0]) :]
                openings[Choice(after, name, ready)] = Continuation(len(tokens), spelt[name])
        known.add(step.parameter if step.kind == "right" else None)
    # Past the context, the model may have no positions.
    fitting = {x: y for x, y in openings.items() if y.cut + len(y.tokens) <= solver.context}
    return so_far[-1], fitting


def _data(working: Working, chances: dict[Choice, float]) -> dict[str, Any]:
    problem, verdict, steps, explanation = working
    node_of = {name: number for number, name in enumerate(problem.mentioned)}
    last = next(at for at, step in enumerate(steps) if step.kind in ("wrong", "ending"))
    choices: list[list[dict[str, Any]]] = [[] for _ in range(last + 1)]
    for (after, name, ready), chance in sorted(chances.items(), key=lambda each: -each[1]):
        about = {"name": name, "node": node_of.get(name), "needed": name in problem.needed}
        taken = name == steps[after].parameter
        choices[after].append(about | {"ready": ready, "taken": taken, "chance": round(chance, 4)})
    return {
        "mistake": verdict.mistake,
        "explanation": explanation,
        "unnecessary": len(verdict.unnecessary),
        "steps": [{"text": x, "node": node_of.get(y or ""), "kind": z} for x, y, z in steps],
        "choices": choices,
    }

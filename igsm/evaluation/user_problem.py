"""A problem as someone types it, made into a record and a prompt."""

import numpy as np

from igsm.checking import infer_layers, parse_problem
from igsm.checking.statements import asks_for_plan, read_question, read_statements, split_question
from igsm.data import ProblemSet, World
from igsm.data.records import Record
from igsm.data.text.vocabulary import vocabulary
from igsm.data.text.wording import as_prompt, as_question, hierarchies
from igsm.errors import UserError


def read_user_problem(text: str, trained_on: ProblemSet) -> tuple[Record, np.ndarray]:
    """The question may stand anywhere: the prompt puts it where the model expects it.

    A model of plans also takes a problem with numbers, which are left out.
    """
    world = trained_on.world
    (problem, question), plans = split_question(text), not world.kind.has_numbers
    if not question or (asks_for_plan(question) and not plans):
        raise UserError(f'the problem has no question of the form "{world.kind.question_form}"')
    if plans:
        problem, question = _as_plan(world, problem, question)
    record: Record = {"problem": problem, "question": question}
    prompt = prompt_of(record, trained_on)
    layers = infer_layers(problem, question, hierarchies(world))
    record |= {"layers": layers, "modulus": world.modulus}
    parse_problem(record)
    return record, prompt


def prompt_text(record: Record, trained_on: ProblemSet) -> str:
    parts = {"p": record["problem"], "q": record["question"]}
    return as_prompt(trained_on.world, "".join(f" {parts[part]}" for part in trained_on.format))


def prompt_of(record: Record, trained_on: ProblemSet) -> np.ndarray:
    return np.array(vocabulary(trained_on.world).encode(prompt_text(record, trained_on)))


def _as_plan(world: World, problem: str, question: str) -> tuple[str, str]:
    needs = (
        f"{each.name} needs {', '.join(each.inputs) or 'nothing'}."
        for each in read_statements(problem, question)
    )
    return " ".join(needs), as_question(world, read_question(question))

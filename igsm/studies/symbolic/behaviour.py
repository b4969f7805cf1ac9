"""Measures the pretrained model's accuracy on each task."""

import numpy as np

from igsm.errors import UserError
from igsm.evaluation.intervals import wilson
from igsm.runs.results import Line
from igsm.studies.directory import Outcome, line
from igsm.studies.symbolic.pretrained import PretrainedModel, distinct
from igsm.studies.symbolic.tasks import Identity, PromptTask
from igsm.studies.symbolic.text import Prompt


def share(metric: str, name: str, right: np.ndarray, **more: object) -> Line:
    if not len(right):
        return line(metric, name, None, 0, **more)
    mean = float(right.mean())
    return line(metric, name, mean, len(right), interval=wilson(mean, len(right)), **more)


def fresh(
    pretrained: PretrainedModel, task: PromptTask, rule: int, count: int, purpose: str
) -> list[Prompt]:
    rng = pretrained.rng(purpose, rule)
    return [group[0] for group in distinct(lambda: task.pair(rng, rule, False)[:1], count)]


def solved(
    pretrained: PretrainedModel, task: PromptTask, rule: int, count: int, purpose: str
) -> list[Prompt]:
    rng = pretrained.rng(purpose, rule)
    return [group[0] for group in pretrained.solved(lambda: task.pair(rng, rule, False)[:1], count)]


def accuracy(pretrained: PretrainedModel, shots: int) -> Outcome:
    task, name = Identity(pretrained.lexicon, shots), f"shots={shots}"
    prompts = [
        fresh(pretrained, task, rule, pretrained.config.accuracy.prompts, name) for rule in (0, 1)
    ]
    if not all(prompts):
        raise UserError(
            f"the tokenizer of {pretrained.config.model} spells no prompt a^b^a as one token "
            "an item and one a separator; choose another model"
        )
    graded, lines = [pretrained.grade(each) for each in prompts], []
    for index, metric in enumerate(("accuracy", "next token accuracy")):
        each = [verdicts[index] for verdicts in graded]
        lines.append(share(metric, name, np.concatenate(each), shots=shots))
        for rule, right in zip(task.rules, each, strict=True):
            lines.append(share(f"{rule} {metric}", name, right, shots=shots))
    return lines, {}


def analogy_accuracy(pretrained: PretrainedModel, task: PromptTask, name: str) -> Outcome:
    lines = []
    for number, rule in enumerate(task.rules):
        graded = pretrained.grade(
            fresh(pretrained, task, number, pretrained.config.analogies.prompts, name)
        )
        for metric, right in zip(("accuracy", "next token accuracy"), graded, strict=True):
            lines.append(share(f"{rule} {metric}", name, right))
    return lines, {}

"""Result 6: the probes along the model's own solutions, where those go astray."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from igsm.checking import Mistake
from igsm.data import ProblemSet
from igsm.data.bitsets import NONE
from igsm.data.labels import Facts
from igsm.data.records import Chunk, slot_names
from igsm.evaluation.decoding import Decoder
from igsm.evaluation.solving import Solution
from igsm.evaluation.subject import Subject, draw
from igsm.probing import streams
from igsm.probing.panel import Panel, Scores, last_layer_panels
from igsm.probing.queries import Pool
from igsm.probing.settings import mistake_sets
from igsm.probing.tasks import paper_probes
from igsm.runs.results import Line

_NOT_A_CHOICE = (Mistake.CUT_OFF, Mistake.RUNS_ON)  # the sentence that they name is not wrong


class Trail(NamedTuple):
    """Where the model's solutions went, for each problem of a chunk."""

    facts: Facts  # with `step` in the model's order, up to its first mistake
    steps: np.ndarray  # how many right sentences that is
    correct: np.ndarray
    wrong: np.ndarray  # neither, for a prompt that did not fit and for the chunk's unused lanes
    unnecessary: np.ndarray  # [problems, slots]: in a correct solution
    first_wrong: np.ndarray  # [problems, slots]


def follow(facts: Facts, solutions: Sequence[Solution]) -> Trail:
    step = np.full(facts.step.shape, NONE, np.int32)
    unnecessary, first_wrong = np.zeros((2, *step.shape), bool)
    steps, (correct, wrong) = np.zeros(len(step), np.int32), np.zeros((2, len(step)), bool)
    for lane, (record, verdict, _) in enumerate(solutions):
        slots = {name: slot for slot, name in slot_names(record["layers"]).items()}
        for number, name in reversed(list(enumerate(verdict.steps))):
            step[lane, slots[name]] = number
        steps[lane], correct[lane] = len(verdict.steps), verdict.correct
        wrong[lane] = not verdict.correct and bool(record["output"])
        unnecessary[lane, [slots[name] for name in verdict.unnecessary]] = verdict.correct
        if verdict.parameter in slots and verdict.mistake not in _NOT_A_CHOICE:
            first_wrong[lane, slots[verdict.parameter]] = True
    return Trail(facts._replace(step=step), steps, correct, wrong, unnecessary, first_wrong)  # type: ignore[arg-type]


def pools(trail: Trail, name: str) -> dict[str, Pool]:
    """The parameters that Result 6 is about, and all of the same problems to compare with."""
    exists, start = np.asarray(trail.facts.exists), np.zeros_like(trail.steps)
    if name == "nece":
        kinds = {
            "unnecessary": (trail.unnecessary, start, start),
            "all": (exists & trail.correct[:, None], start, start),
        }
    else:
        kinds = {
            "first wrong": (trail.first_wrong, trail.steps, trail.steps),
            "all": (exists & trail.wrong[:, None], start, trail.steps),
        }
    return {kind: Pool(*fields) for kind, fields in kinds.items()}  # type: ignore[arg-type]


def with_outputs(chunk: Chunk, solutions: Sequence[Solution], context: int) -> Chunk:
    tokens = np.zeros((len(solutions), context), np.int32)
    for row, solution in zip(tokens, solutions, strict=True):
        row[: len(solution.tokens) - 1] = solution.tokens[1:]
    return chunk._replace(tokens=tokens)


def _measure(subject: Subject, panels: Sequence[Panel], problems: ProblemSet) -> list[Line]:
    config = subject.config
    solving = subject.solver(Decoder())
    scores: dict[tuple[str, str], Scores] = {}
    for chunk, solutions in solving.solve_chunks(draw(config, problems, config.eval.problems)):
        trail = follow(streams.chunk_facts(config, chunk), solutions)
        chunk = with_outputs(chunk, solutions, config.eval.context)
        for panel in panels:
            (probe,) = panel.probes
            for kind, pool in pools(trail, probe.name).items():
                drawn = streams.label_chunk(config, [probe], chunk, trail.facts, pool)
                if kind == "first wrong":  # only where choosing it was the mistake
                    drawn = drawn._replace(valid=drawn.valid & (drawn.labels[..., 0] == 0))
                own = scores.setdefault((probe.name, kind), Scores(panel))
                own.add(streams.samples_of(config, probe, chunk, drawn))
    return [
        line
        for (name, kind), own in scores.items()
        for line in own.lines(parameters=kind, solutions="correct" if name == "nece" else "wrong")
    ]


def along_mistakes(subject: Subject) -> list[Line]:
    config, lines = subject.config, []
    known = paper_probes(config.data.modulus)
    panels = last_layer_panels(subject, [known[name] for name in ("nece", "can_next", "nece_next")])
    settings = {panel.name: panel.settings for panel in panels}
    settings |= {"count": config.eval.problems, "context": config.eval.context}
    for problems in mistake_sets(config):
        measure = functools.partial(_measure, subject, panels, problems)
        lines += subject.cell("mistakes", problems, "greedy", settings, measure)
    return lines

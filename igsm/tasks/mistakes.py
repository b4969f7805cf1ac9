"""Result 6: the probes along the model's own solutions, where those go astray."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from igsm.checking import Mistake
from igsm.data import ProblemSet
from igsm.data.graphs.labels import Facts
from igsm.data.integers.bitsets import NONE
from igsm.data.records import Chunk, slot_names
from igsm.evaluation.evaluated import EvaluatedModel, draw
from igsm.evaluation.searches import Decoder
from igsm.evaluation.sets import exact_sets
from igsm.evaluation.solving import Solution
from igsm.probing import streams
from igsm.probing.definitions import Probe
from igsm.probing.probe_group import (
    ProbeGroup,
    Scores,
    check_probe_keys,
    last_layer_groups,
    probes_of,
)
from igsm.probing.queries import Pool
from igsm.runs.config.settings import depth_of
from igsm.runs.results import Line
from igsm.tasks.probing import probe_sets, table_of_v_probes
from igsm.tasks.task import Measurement, Task, Workload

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
    context = max(context, *(len(each.tokens) for each in solutions))
    tokens = np.zeros((len(solutions), context), np.int32)
    for row, solution in zip(tokens, solutions, strict=True):
        row[: len(solution.tokens) - 1] = solution.tokens[1:]
    return chunk._replace(tokens=tokens)


def _measure(
    evaluated: EvaluatedModel, groups: Sequence[ProbeGroup], problems: ProblemSet
) -> list[Line]:
    config = evaluated.config
    solving = evaluated.solver()
    scores: dict[tuple[str, str], Scores] = {}
    for chunk, solutions in solving.solve_chunks(draw(config, problems, config.eval.problems)):
        trail = follow(streams.chunk_facts(config, chunk), solutions)
        chunk = with_outputs(chunk, solutions, config.eval.context)
        for group in groups:
            (probe,) = group.probes
            for kind, pool in pools(trail, probe.name).items():
                drawn = streams.label_chunk(config, [probe], chunk, trail.facts, pool)
                if kind == "first wrong":  # only where choosing it was the mistake
                    drawn = drawn._replace(valid=drawn.valid & (drawn.labels[..., 0] == 0))
                scores.setdefault((probe.name, kind), Scores(group)).add(chunk, drawn)
    return [
        line
        for (name, kind), tallies in scores.items()
        for line in tallies.lines(
            parameters=kind, solutions="correct" if name == "nece" else "wrong"
        )
    ]


def _sets(config: ConfigDict) -> list[ProblemSet]:
    reasked = exact_sets(config, config.eval.reask_ops, config.probe.splits, reask=True)
    return [problems for problems in probe_sets(config) if problems.exact_op] + reasked


def _probes(config: ConfigDict) -> list[Probe]:
    return [probes_of(config)[name] for name in ("nece", "can_next", "nece_next")]


def _measurements(evaluated: EvaluatedModel) -> Iterator[Measurement]:
    config = evaluated.config
    groups = last_layer_groups(evaluated, _probes(config))
    settings = {group.name: group.settings for group in groups}
    settings |= {"count": config.eval.problems, "context": config.eval.context}
    for problems in _sets(config):
        measure = functools.partial(_measure, evaluated, groups, problems)
        yield Measurement("greedy", problems, settings, measure)


def _workload(config: ConfigDict) -> Workload:
    return Workload(
        solved=[(problems, Decoder()) for problems in _sets(config)],
        v_probes=[(probe, depth_of(config)) for probe in _probes(config)],
        reads_whole_problems=True,
    )


TASK = Task(
    "mistakes", _measurements, _sets, check_probe_keys, table_of_v_probes, workload=_workload
)

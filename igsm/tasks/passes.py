"""pass@k: how often one of k sampled solutions is right."""

import dataclasses
import statistics
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from igsm.checking.summary import ks_up_to, pass_at_k
from igsm.data import ProblemSet
from igsm.evaluation.evaluated import EvaluatedModel, draw
from igsm.evaluation.intervals import majority, share_line
from igsm.evaluation.positions import UNTRAINED, untrained_share
from igsm.evaluation.searches import Decoder
from igsm.evaluation.sets import usual_sets
from igsm.figures.tables import Columns, Table, grouped, percent
from igsm.runs.results import Line
from igsm.tasks.task import Task, Workload

METRICS = ("pass@k", "answer pass@k")
_KEYS = ("problems", "context", "temperature", "samples")


def _decoder(config: ConfigDict) -> Decoder:
    return Decoder("sample", config.eval.temperature)


def _measure(evaluated: EvaluatedModel, problems: ProblemSet) -> list[Line]:
    settings, solver = evaluated.config.eval, evaluated.solver(_decoder(evaluated.config))
    chunks = list(draw(evaluated.config, problems, settings.problems))
    right = np.zeros((settings.problems, len(METRICS)), int)
    cut_off = 0
    for number in range(settings.samples):
        solved = dataclasses.replace(solver, draw=number).solve_chunks(chunks)
        solutions = [each for _, of_chunk in solved for each in of_chunk]
        right += [(x.verdict.correct, x.verdict.answer_correct) for x in solutions]
        cut_off += sum(x.record["cut_off"] for x in solutions)
    shared = {"cut_off": cut_off / (settings.problems * settings.samples)}
    shared |= untrained_share(evaluated.config, problems)
    lines, has_answers = [], problems.world.kind.has_numbers
    for metric, counts in zip(METRICS[: 1 + has_answers], right.T.tolist(), strict=False):
        for k in ks_up_to(settings.samples):
            mean = statistics.fmean(pass_at_k(settings.samples, count, k) for count in counts)
            lines.append(share_line(metric, mean, len(counts)) | {"k": k} | shared)
            if metric == "answer pass@k":
                lines[-1]["majority"] = majority((x.record for x in solutions), k)
    return lines


def _table(lines: Sequence[Line]) -> Table:
    keys, ks = ("metric", "set", "split"), sorted({line["k"] for line in lines})
    rows, beside = [], Columns.of(lines, "cut_off", UNTRAINED)
    for names, group in grouped(lines, *keys).items():
        values = {line["k"]: line["value"] for line in group}
        shares = (percent(values.get(k)) for k in ks)
        rows.append([*names, group[0]["n"], *shares, *beside.entries(group[0])])
        if guessed := {line["k"]: line["majority"] for line in group if "majority" in line}:
            shares = (percent(guessed.get(k)) for k in ks)
            rows.append(["majority", *names[1:], group[0]["n"], *shares, *beside.entries({})])
    header = [*keys, "n", *(f"k={k}" for k in ks), *beside.header]
    return Table("One of k samples is right, %", header, rows, 3)


def _workload(config: ConfigDict) -> Workload:
    return Workload([(each, _decoder(config)) for each in usual_sets(config)] * config.eval.samples)


TASK = Task.per_set(
    "pass@k",
    _measure,
    settings=lambda config: {key: config.eval[key] for key in _KEYS},
    table=_table,
    workload=_workload,
)

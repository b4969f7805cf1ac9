"""Results 2 and 3: how often the model's own solutions are right, and how short they are."""

import collections
import functools
from collections.abc import Callable

from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.checking import Mistake
from igsm.data import ProblemSet
from igsm.evaluation.decoding import Decoder
from igsm.evaluation.intervals import share_line
from igsm.evaluation.memory import rows_to_decode
from igsm.evaluation.settings import accuracy_sets, decoders, plain_set
from igsm.evaluation.solving import Solver
from igsm.evaluation.subject import Subject, draw, solver
from igsm.figures import save_figure
from igsm.figures.accuracy import accuracy_by_op
from igsm.runs.hardware import Hardware
from igsm.runs.results import Line, write_lines
from igsm.runs.runtime import on_main
from models import Transformer


def outputs_name(problems: ProblemSet, decoder: str) -> str:
    plain = problems.name.replace("<=", "-le-").replace("=", "-").replace(" ", "-")
    return f"outputs/{plain}.{problems.split}.{decoder}.jsonl"


def _lines(totals: collections.Counter, count: int) -> list[Line]:
    def share(metric: str, total: int) -> Line:
        return share_line(metric, total / count, count)

    right = totals["accuracy"]
    lines = [
        share(metric, totals[metric]) for metric in ("accuracy", "accuracy by paper", "cut off")
    ]
    lines += [
        {"metric": metric, "value": totals[metric] / right if right else None, "n": right}
        for metric in ("unnecessary parameters", "unnecessary operations")
    ]
    return lines + [
        share("mistake", totals["mistake", kind])
        | {"kind": str(kind), "count": totals["mistake", kind]}
        for kind in Mistake
    ]


def _measure(subject: Subject, solving: Solver, problems: ProblemSet) -> list[Line]:
    count, decoder = subject.config.eval.problems, solving.decoder.name
    outputs = outputs_name(problems, decoder)
    totals: collections.Counter = collections.Counter()
    records = []
    for _, solutions in solving.solve_chunks(draw(subject.config, problems, count)):
        for record, verdict, _ in solutions:
            records.append(record)
            totals["accuracy"] += verdict.correct
            totals["accuracy by paper"] += verdict.correct_by_paper
            totals["cut off"] += record["cut_off"]
            totals["unnecessary parameters"] += verdict.unnecessary_parameters or 0
            totals["unnecessary operations"] += verdict.unnecessary_operations or 0
            totals["mistake", verdict.mistake] += 1
    on_main(lambda: write_lines(subject.folder / outputs, records))
    shared: Line = {"decoder": decoder, "outputs": outputs}
    if problems.exact_op and not problems.reask:
        shared["op"] = problems.max_op
    return [line | shared for line in _lines(totals, count)]


def accuracy(subject: Subject) -> list[Line]:
    config, lines = subject.config, []
    for decoder in decoders(config):
        solving = subject.solver(decoder)
        settings = {"count": config.eval.problems, "context": config.eval.context}
        for problems in accuracy_sets(config):
            measure = functools.partial(_measure, subject, solving, problems)
            lines += subject.cell(
                "accuracy", problems, decoder.name, settings | decoder.settings(), measure
            )
    save_figure(accuracy_by_op(lines, config.data.max_op), subject.folder / "accuracy.png")
    return lines


def monitor_rows(config: ConfigDict, hardware: Hardware, held: float) -> int:
    """For `monitor`, while the trainer keeps `held` bytes on each device."""
    return rows_to_decode(config, hardware, Decoder(), config.eval.monitor_problems, held)


def monitor(config: ConfigDict, mesh: Mesh, rows: int) -> Callable[[Transformer], dict[str, float]]:
    """For the trainer: greedy accuracy on a few fresh problems of the training distribution."""
    count = config.eval.monitor_problems

    def measure(model: Transformer) -> dict[str, float]:
        drawn = draw(config, plain_set(config), count, stream="monitor")
        solved = solver(config, model, mesh, Decoder(), rows).solve_chunks(drawn)
        right = sum(each.verdict.correct for _, solutions in solved for each in solutions)
        return {"accuracy": right / count}

    return measure

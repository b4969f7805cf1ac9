"""Copies the result lines of finished runs into a folder, beside those it has.

python scripts/gather_results.py runs/planning docs/results/planning
"""

import argparse
import statistics
from collections.abc import Iterator

import numpy as np
from etils import epath

from igsm.figures.tables import grouped
from igsm.report.models import Model, read_model
from igsm.runs.cells import State, status
from igsm.runs.results import Line, read_lines, write_lines
from igsm.tasks.heights import TALL, WHEN_TALL

_LAST_STEPS = 200
_VERDICT_OF = {"accuracy": "correct", "accuracy by paper": "correct_by_paper", WHEN_TALL: "correct"}
_LEFT_OUT = ("made_with", "outputs", "cell")
_RUN = ("shape", "seed", "rate", "step")


def _training(model: Model) -> Line:
    """The mean loss of the last steps, and what the run cost."""
    config, metrics = model.run.config, model.run.metrics()
    losses = [x["loss"] for x in metrics if x["step"] > config.train.steps - _LAST_STEPS]
    tokens = config.train.log_every * config.train.batch_size * config.data.context
    line = {"task": "training", "metric": "loss", "step": config.train.steps}
    line |= {"value": statistics.fmean(losses), "n": len(losses)}
    line |= {"flops": model.flops(config.train.steps)}
    return line | {"seconds": round(sum(tokens / x["tokens_per_second"] for x in metrics))}


def _each_problem(model: Model, line: Line) -> Line:
    """A bit for each verdict, as hex, so that runs can be paired without their outputs."""
    records = list(model.outputs(line))
    records = [x for x in records if x["height"] >= TALL or line["metric"] != WHEN_TALL]
    bits = np.packbits([x[_VERDICT_OF[line["metric"]]] for x in records])
    return {"verdicts": bits.tobytes().hex()}


def _lines(model: Model) -> Iterator[Line]:
    config = model.run.config
    which = (
        model.name.partition("_")[0],
        config.seed,
        config.train.learning_rate,
        config.train.steps,
    )
    for line in (_training(model), *model.lines):
        if line["metric"] in _VERDICT_OF:
            line = line | _each_problem(model, line)
        if line.get("count") != 0:  # a kind of mistake that was never made
            yield dict(zip(_RUN, which, strict=True)) | {
                key: value for key, value in line.items() if key not in _LEFT_OUT
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=epath.Path)
    parser.add_argument("out", type=epath.Path)
    flags = parser.parse_args()
    finished = [cell.path for cell in status(flags.runs) if cell.state == State.FINISHED]
    lines = [line for path in finished for line in _lines(read_model(path, {}))]
    for (task,), own in grouped(lines, "task").items():
        path = flags.out / f"{task}.jsonl"
        runs = grouped(read_lines(path), *_RUN) | grouped(own, *_RUN)
        write_lines(path, [line for _, run in sorted(runs.items()) for line in run])
    print(f"{len(finished)} finished run(s) are in {flags.out}")


if __name__ == "__main__":
    main()

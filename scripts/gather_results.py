"""Gathers the result lines of `depth_width:cpu`, and prints the tables of docs/results.md.

python scripts/gather_results.py runs/cpu_rates runs/cpu docs/results
"""

import argparse
import statistics
from collections.abc import Callable, Iterator, Sequence

from etils import epath
from scipy import stats

from igsm.figures.tables import grouped
from igsm.report.models import read_model
from igsm.runs.cells import State, status
from igsm.runs.results import Line, where, write_lines
from igsm.runs.run import Run

_JUDGED_AFTER = 500


def _finished(sweep: epath.Path) -> list[epath.Path]:
    return [cell.path for cell in status(sweep) if cell.state == State.FINISHED]


def rate_lines(sweep: epath.Path) -> Iterator[Line]:
    for path in _finished(sweep):
        run = Run.open(path)
        losses = [line["loss"] for line in run.metrics() if line["step"] > _JUDGED_AFTER]
        line = {"shape": path.name.partition("_")[0], "rate": run.config.train.learning_rate}
        yield line | {"metric": "loss", "value": statistics.fmean(losses), "n": len(losses)}


def result_lines(sweep: epath.Path) -> Iterator[Line]:
    for path in _finished(sweep):
        model = read_model(path, {})
        which = {"shape": path.name.partition("_")[0], "seed": model.run.config.seed}
        for line in model.lines:
            if line.get("count") != 0:  # a kind of mistake that was never made
                yield which | {key: value for key, value in line.items() if key != "made_with"}


def over_seeds(values: Sequence[float]) -> str:
    """The mean in percent, and the half-width of its 95% t-interval."""
    mean = f"{100 * statistics.fmean(values):.1f}"
    if len(values) < 2:
        return mean
    return f"{mean} ± {100 * stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def print_table(
    title: str, lines: list[Line], across: str, show: Callable[[list[float]], str] = over_seeds
) -> None:
    columns = [column for (column,) in grouped(lines, across)]
    rows = [[title, *map(str, columns)], ["---"] * (1 + len(columns))]
    for (shape,), own in grouped(lines, "shape").items():
        cells = ([line["value"] for line in where(own, **{across: x})] for x in columns)
        rows.append([shape, *(show(values) if values else "-" for values in cells)])
    print(*(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("rates", "sweep", "out"):
        parser.add_argument(name, type=epath.Path)
    flags = parser.parse_args()
    rates = list(rate_lines(flags.rates))
    write_lines(flags.out / "rates.jsonl", rates)
    print_table("Loss, by rate", rates, "rate", lambda values: f"{values[0]:.4f}")
    lines = list(result_lines(flags.sweep))
    for (task,), own in grouped(lines, "task").items():
        write_lines(flags.out / f"{task}.jsonl", own)
    for split in ("test", "train"):
        print_table(f"Accuracy, {split}", where(lines, metric="accuracy", split=split), "set")
        for name in ("op=6", "op=8"):
            planning = where(lines, metric="planning", split=split, set=name)
            print_table(f"Planning, {name}, {split}", planning, "distance")


if __name__ == "__main__":
    main()

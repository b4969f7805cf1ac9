"""Prints tables in Markdown."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from igsm.checking.verdict import PLAN_ONLY, Mistake
from igsm.evaluation.intervals import mean_share
from igsm.figures.tables import grouped, percent
from igsm.report.paired import Comparison, difference_of
from igsm.runs.results import Line, where
from igsm.tasks.layers import FIRST_LAYERS
from igsm.tasks.rewiring import SHARE, first_with_half

_SORTS = {
    "Not ready": {Mistake.NOT_READY},
    "Other planning": {
        *(Mistake.UNKNOWN_PARAMETER, Mistake.STOPS_EARLY, Mistake.RUNS_ON),
        *PLAN_ONLY,
    },
    "Copying": {Mistake.WRONG_INPUTS, Mistake.WRONG_FORMULA, Mistake.MISQUOTED_VALUE},
    "Arithmetic": {Mistake.ARITHMETIC},
}
_SORTS["Other"] = set(Mistake).difference(*_SORTS.values())


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    table = [header, ["---"] * len(header), *rows]
    print(*(f"| {' | '.join(map(str, row))} |" for row in table), "", sep="\n")


def print_across(
    title: str,
    lines: list[Line],
    down: Sequence[str],
    across: str,
    show: Callable[[list[Line]], str],
) -> None:
    columns = list(grouped(lines, across))
    rows = (
        [" ".join(map(str, names)), *(show(cells[x]) if x in cells else "-" for x in columns)]
        for names, own in grouped(lines, *down).items()
        for cells in [grouped(own, across)]
    )
    print_table([title, *(name for (name,) in columns)], rows)


def mean_with_interval(seeds: list[Line]) -> str:
    shares = [line["value"] for line in seeds]
    ends = mean_share(shares, seeds[0]["n"])
    interval = " ({:.0f} to {:.0f})".format(*np.multiply(100, ends)) if ends else ""
    return percent(statistics.fmean(shares)) + interval


def print_leads(
    title: str,
    pairs: Mapping[str, Sequence[np.ndarray]],
    names: Sequence[str] = ("Deeper (each seed)", "Shallower"),
) -> None:
    """A row for each pair of verdicts, [seeds, problems]. With one seed, over problems alone."""

    def seeds(side: np.ndarray) -> str:
        return f"{percent(side.mean())} ({', '.join(map(percent, side.mean(1)))})"

    def lead(sides: Sequence[np.ndarray]) -> str:
        found = difference_of(Comparison("", None, None), "", *sides)
        ends = found.over_seeds or found.over_problems
        return "{:+.1f} ({:+.1f} to {:+.1f})".format(*np.multiply(100, (found.value, *ends)))

    rows = ([name, x[0].shape[1], *map(seeds, x), lead(x)] for name, x in pairs.items())
    print_table([title, "Problems", *names, "Lead"], rows)


def print_mistakes(lines: list[Line], *down: str) -> None:
    """Each sort's share of the first mistakes on the test split, over all seeds."""
    rows = []
    for names, own in grouped(where(lines, metric="mistake", split="test"), *down).items():
        total = sum(x["count"] for x in own)
        counts = (sum(x["count"] for x in own if x["kind"] in kinds) for kinds in _SORTS.values())
        rows.append([" ".join(map(str, names)), total, *(percent(x / total) for x in counts)])
    print_table(["First mistakes", "Count", *_SORTS], rows)


def print_first_layers(lines: list[Line]) -> None:
    def first_layer(own: list[Line]) -> str:
        best = f" ({percent(own[0]['best'])})" if "best" in own[0] else ""
        return f"{own[0]['value'] or 'none'}{best}"

    for metric in FIRST_LAYERS:
        down = ("method", "set", "shape", "seed")
        print_across(metric, where(lines, metric=metric), down, "distance", first_layer)


def print_rewiring(lines: list[Line]) -> None:
    title = "First layer with half of the effect"
    shares = where(lines, metric=SHARE)
    print_across(title, shares, ("shape", "seed"), "distance", lambda x: str(first_with_half(x)))

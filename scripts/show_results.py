"""Prints the tables of docs/results.md and draws its figures, from the result lines.

python scripts/show_results.py docs
"""

import argparse
import statistics
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from etils import epath
from matplotlib import colormaps
from matplotlib.figure import Figure

from igsm.checking import parse_problem
from igsm.data import generate
from igsm.evaluation.intervals import mean_share
from igsm.evaluation.sets import plain_set
from igsm.figures import save_figure
from igsm.figures.axes import as_accuracy, grid_of_plots
from igsm.figures.tables import grouped, percent
from igsm.report.by_distance import along, layers_of_one_model, legend_beside, rewired
from igsm.report.drawing import means_and_seeds, shared_legend
from igsm.report.paired import Comparison, difference_of
from igsm.runs.config import load_config
from igsm.runs.results import Line, read_lines, where
from igsm.tasks.heights import BY_HEIGHT, FEWEST_PROBLEMS, WHEN_TALL, as_heights
from igsm.tasks.layers import FIRST_LAYERS, balanced
from igsm.tasks.rewiring import SHARE, first_shares, first_with_half

DEEP, SHALLOW = "8-layers", "2-layers-double"
# Each shape's depth, label and dashes.
SHAPES = {
    DEEP: (8, "8 layers", "-"),
    "4-layers": (4, "4 layers", "-"),
    "2-layers": (2, "2 layers", "-"),
    SHALLOW: (2, "2 layers, twice the size", "--"),
}
PAIRS = ((DEEP, SHALLOW), (DEEP, "4-layers"), ("4-layers", "2-layers"), (SHALLOW, "2-layers"))
SETS = {"op<=12": "Graphs of the training size", "op=20": "Larger graphs (op=20)"}
PROBED = {"set": "op<=12", "method": "needed-set"}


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


def unpacked(line: Line) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex(line["verdicts"]), np.uint8)
    return np.unpackbits(packed, count=line["n"]).astype(float)


def among_distractors(split: str) -> np.ndarray:
    """Which problems of the preset `whole` count towards its main figure."""
    config = load_config("whole")
    records = generate(plain_set(config, split), config.eval.problems, seed=config.eval.seed)
    return np.array([x["op"] >= 3 and parse_problem(x).distractors >= 6 for x in records])


def print_rates(lines: list[Line]) -> None:
    def entry(run: list[Line]) -> str:
        (loss,), (line,) = where(run, metric="loss"), where(run, metric="accuracy", set="op<=8")
        return f"{loss['value']:.3f}, {percent(unpacked(line)[counted].mean())}"

    counted = among_distractors("train")
    print_across(f"Loss, and right of {counted.sum()}", lines, ("shape",), "rate", entry)


def print_differences(lines: list[Line]) -> None:
    def verdicts(shape: str, name: str) -> np.ndarray:
        return np.array(list(map(unpacked, where(lines, metric=WHEN_TALL, shape=shape, set=name))))

    def points(ends: tuple[float, float] | None) -> str:
        return "{:+.1f} to {:+.1f}".format(*np.multiply(100, ends)) if ends else "-"

    rows = []
    for name in SETS:
        for pair in PAIRS:
            sides = [verdicts(shape, name) for shape in pair]
            if all(map(len, sides)):
                found = difference_of(Comparison("", *pair), name, *sides)
                intervals = map(points, (found.over_problems, found.over_seeds))
                rows.append([" against ".join(pair), name, f"{100 * found.value:+.1f}", *intervals])
    print_table(["Height 4 and up", "Set", "Points", "Over problems", "Over seeds too"], rows)


def print_probes(lines: list[Line]) -> None:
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


def heights_figure(lines: list[Line]) -> Figure:
    figure, plots = grid_of_plots(len(SETS), inches=(3.8, 3.2), margin=(0.6, 0.7), sharey=True)
    for axes, (name, title) in zip(plots, SETS.items(), strict=True):
        own = [x for x in where(lines, metric=BY_HEIGHT, set=name) if x["n"] >= FEWEST_PROBLEMS]
        for shape, (depth, label, dashes) in SHAPES.items():
            colour = colormaps["viridis"](0.85 * (3 - np.log2(depth)) / 2)
            marker = "x" if shape == SHALLOW else "o"
            style = {"color": colour, "marker": marker, "linestyle": dashes, "label": label}
            means_and_seeds(axes, along("height", where(own, shape=shape)), **style)
        axes.set_title(title)
        as_heights(axes)
    as_accuracy(plots, "right plans (greedy)")
    shared_legend(figure)
    return figure


def with_rule(lines: list[Line], shipped: list[Line]) -> list[Line]:
    """The rule depends on the samples alone, which are the same for every model."""
    keys = ("metric", "set", "parameters", "distance")
    rules = {which: own[0].get("rule") for which, own in grouped(shipped, *keys).items()}
    return [
        x | {"rule": rules.get(which)} for which, own in grouped(lines, *keys).items() for x in own
    ]


def layers_figure(lines: list[Line]) -> Figure:
    """A plot for each model."""
    models = grouped(where(lines, **PROBED), "shape", "seed")
    figure, plots = grid_of_plots(len(models), 3, (3.1, 3.0), (1.8, 0.2), sharey=True)
    for axes, ((shape, seed), own) in zip(plots, models.items(), strict=True):
        depth, label, _ = SHAPES[shape]
        axes.set_title(f"{label}, seed {seed}", size=10)
        layers_of_one_model(axes, shown := balanced(own), depth)
    legend_beside(plots[:3][-1])
    as_accuracy(plots, f"needed against {shown[0]['negatives']},\nbalanced accuracy")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=epath.Path)
    docs = parser.parse_args().docs

    def read(sweep: str) -> list[Line]:
        paths = sorted(docs.glob(f"results/{sweep}/*.jsonl"))
        return [line for path in paths for line in read_lines(path)]

    planning, beyond = read("planning"), read("beyond")
    print_rates(read("whole-rates"))
    tall = where(planning + beyond, metric=WHEN_TALL)
    print_across("Height 4 and up", tall, ("shape", "seed"), "set", mean_with_interval)
    for metric in (WHEN_TALL, "accuracy"):
        print_across(metric, where(planning, metric=metric), ("shape",), "set", mean_with_interval)
    print_differences(planning)
    print_probes(planning + beyond + read("v-probe"))
    print_rewiring(planning + beyond)
    whole = where(read("cpu"), metric="accuracy", split="test")
    print_across("Whole solutions", whole, ("shape",), "set", mean_with_interval)
    save_figure(heights_figure(planning), docs / "figures/results-heights.png")
    patched = grouped(where(planning, shape=DEEP), "seed").items()
    shares = {
        f"8 layers, seed {seed}": first_shares(where(x, task="rewiring")) for (seed,), x in patched
    }
    save_figure(rewired(shares), docs / "figures/results-rewiring.png")
    print_probes(shipped := read("shipped"))
    save_figure(layers_figure(shipped), docs / "figures/results-hard-negatives.png")
    for (shape,), own in grouped(with_rule(planning, shipped), "shape").items():
        save_figure(layers_figure(own), docs / f"figures/results-{shape}.png")


if __name__ == "__main__":
    main()

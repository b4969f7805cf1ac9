"""Breaks accuracy down by a property of the problems, or by the kind of mistake."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from igsm.errors import UserError
from igsm.figures.axes import as_accuracy, grid_of_plots
from igsm.figures.tables import Table
from igsm.report.drawing import accuracy_label, means_and_seeds, shared_legend
from igsm.report.elements import Element, Gallery, Section
from igsm.report.figures import mean_and_spread
from igsm.report.groups import Score
from igsm.report.models import Outcomes
from igsm.report.paired import Comparison, Difference, Pairing, difference_of
from igsm.report.sections import differences_table
from igsm.report.tidy import Row, difference_values
from igsm.runs.results import SIZES
from igsm.tasks.accuracy import ANSWERS
from igsm.tasks.heights import FEWEST_PROBLEMS

KEYS = (*SIZES, "mistake")
_MOST_BINS = 8
CAPTION = (
    f"Each point has {FEWEST_PROBLEMS} problems or more. With several seeds it is their mean, and "
    "a bar runs from the worst to the best."
)
_AXIS_LABELS = {"distractors": "distractors: stated parameters that are not needed"}


class Sides(NamedTuple):
    """What is compared, on one split: shapes, or the variants of `--by`. Each has a `name`."""

    styles: Mapping[Any, dict[str, Any]]  # of each one's curves
    pairs: Sequence[Comparison]
    scores: Callable[[Any, str, str], list[Score]]  # of a side, a set and a metric; one a seed
    sets: Sequence[str]
    split: str
    decoder: str


def check_key(key: str) -> None:
    if key not in KEYS:
        raise UserError(f"accuracy cannot be broken down by {key!r}; choose from {', '.join(KEYS)}")


def bins(values: np.ndarray) -> dict[str, np.ndarray]:
    """A few ranges of equal width, each with its problems. No verdict has a say in them."""
    width = math.ceil((values.max() - values.min() + 1) / _MOST_BINS)
    found = {}
    for low in range(values.min(), values.max() + 1, width):
        high = min(low + width - 1, values.max())
        if (inside := (low <= values) & (values <= high)).any():
            found[f"{low}" + f" to {high}" * int(high > low)] = inside
    return found


def _parts(key: str, sides: Mapping[Any, list[Outcomes]]) -> dict[str, dict[Any, np.ndarray]]:
    """For each bin and side, [seeds, problems]: right or not, or else that mistake or not."""
    if key == "mistake":
        made = {side: np.array([x[key] for x in seeds]) for side, seeds in sides.items()}
        kinds = sorted({kind for each in made.values() for kind in each.flat if kind})
        return {kind: {side: each == kind for side, each in made.items()} for kind in kinds}
    right = {side: np.array([x["correct"] for x in seeds]) for side, seeds in sides.items()}
    return {
        label: {side: each[:, inside] for side, each in right.items()}
        for label, inside in bins(next(iter(sides.values()))[0][key]).items()
    }


def _by_set(key: str, sides: Sides, pairing: Pairing) -> dict[str, dict[str, dict]]:
    by_set = {}
    for name in sides.sets:
        scores = {side: sides.scores(side, name, "accuracy") for side in sides.styles}
        if outcomes := pairing.outcomes(name, scores):
            by_set[name] = _parts(key, outcomes)
    return by_set


def first_figure(key: str, sides: Sides, pairing: Pairing) -> Figure | None:
    """On the first set alone. Mistakes have no figure, so distractors stand in for them."""
    key, sides = key if key in SIZES else "distractors", sides._replace(sets=sides.sets[:1])
    return _figure(key, _by_set(key, sides, pairing), sides)


def section(
    key: str, sides: Sides, pairing: Pairing, gallery: Gallery, stem: str, rows: list[Row]
) -> Section | None:
    """It adds its figures to `rows`."""
    by_set = _by_set(key, sides, pairing)
    if not any(by_set.values()):
        return None
    what = "problems with that first mistake" if key == "mistake" else "strictly correct"
    shared = {"task": "comparison", "split": sides.split, "decoder": sides.decoder}
    means, found = [], list[Difference]()
    for name, label, part in _each_part(by_set):
        about, count = shared | {"set": name, "bin": label}, _count(part)
        shares = {side: mean_and_spread(each.mean(1).tolist()) for side, each in part.items()}
        means.append([name, label, count, *(shares.get(side, "-") for side in sides.styles)])
        for side, each in part.items():
            metric = "mean share of mistake" if key == "mistake" else f"mean accuracy by {key}"
            figures = {"shape": side.name, "value": float(each.mean()), "n": count}
            rows.append(about | {"metric": metric} | figures)
        for pair in sides.pairs:
            if pair.shape in part and pair.against in part:
                both = part[pair.shape], part[pair.against]
                found.append(difference_of(pair, f"{name}, {key} {label}", *both))
                metric = f"paired difference by {key}"
                rows.append(difference_values(found[-1]) | about | {"metric": metric})
    header = ["set", key, "n", *(side.name for side in sides.styles)]
    title = f"{what.capitalize()}, %: mean ± standard deviation over seeds ({sides.decoder})"
    elements: list[Element | None] = [Table(title, header, means, labels=2)]
    if key != "mistake":
        elements.insert(0, gallery.add(_figure(key, by_set, sides), f"{stem} {key}", CAPTION))
    if found:
        table = differences_table(
            "Paired differences", found, sides.decoder, "model", key == "mistake"
        )
        elements.append(Section(f"Paired differences by {key}", [table], folded=True))
    return Section(f"By {key}", elements)


def _each_part(
    by_set: Mapping[str, Mapping[str, dict[Any, np.ndarray]]],
) -> Iterator[tuple[str, str, dict[Any, np.ndarray]]]:
    for name, parts in by_set.items():
        yield from ((name, label, part) for label, part in parts.items())


def _figure(
    key: str, by_set: Mapping[str, Mapping[str, dict[Any, np.ndarray]]], sides: Sides
) -> Figure | None:
    large = {
        name: {x: part for x, part in parts.items() if _count(part) >= FEWEST_PROBLEMS}
        for name, parts in by_set.items()
    }
    if not (large := {name: parts for name, parts in large.items() if len(parts) > 1}):
        return None
    figure, plots = grid_of_plots(len(large), margin=(2 + (len(large) == 1), 0.7), sharey=True)
    for axes, (name, parts) in zip(plots, large.items(), strict=True):
        for side, style in sides.styles.items():
            each = [part[side].mean(1).tolist() for part in parts.values() if side in part]
            means_and_seeds(axes, list(enumerate(each)), **style)
        axes.set_xticks(range(len(parts)), [label.replace(" to ", "-") for label in parts], size=8)
        axes.set(title=name, xlabel=_AXIS_LABELS.get(key, key) if len(plots) == 1 else key)
    as_accuracy(plots, accuracy_label(sides.decoder, sides.split))
    shared_legend(figure)
    return figure


def _count(part: Mapping[Any, np.ndarray]) -> int:
    return next(iter(part.values())).shape[1]


def answers_table(sides: Sides) -> Table | None:
    """A valid solution ends in the right answer, but a right answer can follow any text."""
    rows = []
    for side in sides.styles:
        for name in sides.sets:
            valid, right = (dict(sides.scores(side, name, x)) for x in ("accuracy", ANSWERS))
            if seeds := [(valid[x]["value"], right[x]["value"]) for x in valid if x in right]:
                columns = (*zip(*seeds, strict=True), [b - a for a, b in seeds])
                guess = [line["majority"] for line in right.values() if "majority" in line][:1]
                rows.append([side.name, name, *map(mean_and_spread, (*columns, guess))])
    header = ["model", "set", "valid solution", "right answer", "right answer alone", "one answer"]
    note = (
        '"Right answer alone" is a right answer after a solution that is not valid. "One answer" '
        "is what giving the commonest answer every time would score."
    )
    title = f"Right answers against valid solutions, % ({sides.decoder})"
    return Table(title, header, rows, labels=2, note=note) if rows else None

"""Builds `results.csv`, which has one row for each number in a report."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from igsm.report import paper
from igsm.report.groups import Group, SplitScores
from igsm.report.models import Model, Shape
from igsm.report.paired import Difference
from igsm.report.samples import Sample
from igsm.runs.results import Line

Row = dict[str, Any]

# Every report's CSV starts with these, even where they are empty.
COLUMNS = (
    *("setting", "run", "shape", "layers", "width", "size", "seed", "step", "flops"),
    *("task", "metric", "set", "split", "op", "decoder", "kind", "method", "layer"),
    *("parameters", "distance", "solutions", "positions", "head", "against", "index"),
    *("value", "n", "low", "high", "seeds_low", "seeds_high"),
    *("untrained", "majority", "chance", "computable", "positive", "negative", "paper"),
    *("settings", "compared", "text", "depth", "height", "gain", "k", "code"),
    *("cut_off", "untrained_positions"),
)
_BOOKKEEPING = ("cell", "checkpoint", "made_with")


def beside(about: Row, line: Line) -> Row:
    """A line's key that is also one of the run's, such as `size`, becomes `line.size`."""
    return about | {f"line.{key}" if key in about else key: value for key, value in line.items()}


def shown(line: Line) -> Line:
    return {key: value for key, value in line.items() if key not in _BOOKKEEPING}


def with_ends(row: Row) -> Row:
    """An `interval` becomes `low` and `high`."""
    ends = dict(zip(("low", "high"), row.get("interval") or (), strict=False))
    return {key: value for key, value in row.items() if key != "interval"} | ends


def model_rows(group: Group, model: Model, samples: Iterable[Sample]) -> Iterator[Row]:
    which = _identity(group, model.shape) | {"run": model.name, "seed": model.run.config.seed}
    compared = {id(line) for _, line in group.scores}

    def row(line: Line) -> Row:
        cost = {"flops": model.flops(line["step"]), "tokens": model.run.tokens(line["step"])}
        return beside(which | {key: x or None for key, x in cost.items()}, shown(line))

    for line in (*model.lines, *(x for x in model.other_accuracies if id(x) in compared)):
        yield row(line) | {"compared": int(id(line) in compared)}
    for metric, curve in model.curves.items():
        for step, value in curve.items():
            yield row({"task": "training", "metric": metric, "step": step, "value": value})
    for each in samples:
        about = {key: each.line[key] for key in ("step", "set", "split", "decoder", "settings")}
        about |= {"task": "sample", "metric": "correct", "value": int(not each.mistake)}
        yield row(about | {"index": each.index, "kind": each.mistake, "text": each.output})


def comparison_rows(on_split: SplitScores, differences: Iterable[Difference]) -> Iterator[Row]:
    shared = {"task": "comparison", "step": on_split.group.step, "split": on_split.split}
    for shape in on_split.group.shapes:
        for name in on_split.sets:
            if scores := on_split.best(shape, name):
                best = {"metric": "best accuracy by paper", "set": name, "n": len(scores)}
                best |= {"value": scores[0].line["value"], "paper": paper.figure_9(scores)}
                yield _identity(on_split.group, shape) | shared | best
    yield from (difference_row(on_split, each.pair.shape, each) for each in differences)


def difference_values(difference: Difference) -> Row:
    """Its `shape` is the name of the side that is compared, which may be a variant."""
    pair = difference.pair
    ends = (*difference.over_problems, *(difference.over_seeds or (None, None)))
    row = {"kind": pair.question, "shape": pair.shape.name, "against": pair.against.name}
    row |= dict(zip(("low", "high", "seeds_low", "seeds_high"), ends, strict=True))
    return row | {"set": difference.set, "value": difference.value, "n": difference.problems}


def difference_row(on_split: SplitScores, shape: Shape, difference: Difference) -> Row:
    row = {"task": "comparison", "step": on_split.group.step, "split": on_split.split}
    row |= {"metric": "paired difference", "decoder": on_split.decoder}
    return _identity(on_split.group, shape) | row | difference_values(difference)


def as_csv(rows: Iterable[Row], first_columns: Sequence[str] = ()) -> str:
    """Every other key of a row gets a column after those."""
    rows = list(map(with_ends, rows))
    columns = list(dict.fromkeys([*first_columns, *(key for row in rows for key in row)]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _identity(group: Group, shape: Shape) -> Row:
    sizes = {
        "layers": shape.layers,
        "depth": shape.depth,
        "width": shape.width,
        "size": shape.parameters,
    }
    return {"setting": group.number, "shape": shape.name, **sizes, **group.distinguishing}


def _escape_formula(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula. Numbers stay numbers."""
    if isinstance(value, str) and (value[:1].isspace() or value.startswith(("=", "+", "-", "@"))):
        return f"'{value}"
    return value

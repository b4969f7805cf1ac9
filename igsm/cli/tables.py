"""Result lines as plain-text tables."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from igsm.checking import check
from igsm.runs.results import Line


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def _interval(line: Line) -> str:
    return "-".join(map(_percent, line.get("interval", [None])))


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]], labels: int) -> str:
    """The first `labels` columns are set left, the others right."""
    cells = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(
            text.ljust(width) if column < labels else text.rjust(width)
            for column, (text, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return "\n".join([title, *lines])


def _grouped(lines: Sequence[Line], *keys: str) -> dict[tuple, list[Line]]:
    groups: dict[tuple, list[Line]] = {}
    for line in lines:
        groups.setdefault(tuple(line.get(key, "") for key in keys), []).append(line)
    return groups


def _accuracy(lines: Sequence[Line]) -> str:
    rows = []
    for names, group in _grouped(lines, "set", "split", "decoder").items():
        by_metric = {line["metric"]: line for line in group}
        strict = by_metric["accuracy"]
        extra = [by_metric[f"unnecessary {kind}"]["value"] for kind in ("parameters", "operations")]
        commonest = max(group, key=lambda line: line.get("count", -1))
        rows.append(
            [
                *(*names, strict["n"], _percent(strict["value"]), _interval(strict)),
                *(_percent(by_metric[name]["value"]) for name in ("accuracy by paper", "cut off")),
                "/".join("-" if mean is None else f"{mean:.2f}" for mean in extra),
                commonest["kind"] if commonest["count"] else "-",
            ]
        )
    header = ["set", "split", "decoder", "n", "correct", "95%", "by paper", "cut off"]
    header += ["extra params/ops", "commonest mistake"]
    return _table("Accuracy by generation, %", header, rows, labels=3)


def _by_layer(title: str, lines: Sequence[Line], *keys: str) -> str:
    rows = []
    for names, group in _grouped(lines, *keys).items():
        control = max(line["untrained"] for line in group)
        shares = (*(line["value"] for line in group), control, group[0]["majority"])
        rows.append([*names, group[0]["n"], *map(_percent, shares)])
    layers = [f"layer {layer}" for layer in dict.fromkeys(line["layer"] for line in lines)]
    return _table(title, [*keys, "n", *layers, "best untrained", "majority"], rows, len(keys))


def _linear(lines: Sequence[Line]) -> str:
    return _by_layer("Linear probes, %", lines, "metric", "set", "split")


def _layers(lines: Sequence[Line]) -> str:
    probed = [line for line in lines if line["metric"] == "nece"]
    title = f"nece by layer and distance ({lines[0]['method']}), %"
    table = _by_layer(title, probed, "set", "split", "parameters", "distance")
    read_outs = [line for line in lines if line["metric"] == "read-out layer"]
    for (name, split), group in _grouped(read_outs, "set", "split").items():
        found = ", ".join(f"{line['distance']}: {line['value'] or 'none'}" for line in group)
        table += f"\nRead-out layer by distance ({name}, {split}): {found}"
    return table


def _probes(lines: Sequence[Line]) -> str:
    keys = ["metric", "set", "split", "parameters"] + ["solutions"] * ("solutions" in lines[0])
    others = ("untrained", "majority", "positive", "negative")
    rows = [
        [line[key] for key in keys]
        + [line["n"], _percent(line["value"]), _interval(line)]
        + [_percent(line.get(key)) for key in others]
        for line in lines
    ]
    return _table("V-probes, %", [*keys, "n", "accuracy", "95%", *others], rows, len(keys))


TABLES: dict[str, Callable[[Sequence[Line]], str]] = {
    "accuracy": _accuracy,
    "linear": _linear,
    "layers": _layers,
    "probes": _probes,
    "mistakes": _probes,
}


def worked_problem(record: dict[str, Any]) -> str:
    """A problem with a model's `output`, and the verdict on it."""
    verdict = check(record, record["output"])
    judged = f"correct, with {verdict.unnecessary_parameters} unnecessary parameter(s)"
    if not verdict.correct:
        judged = f"wrong: {verdict.mistake} at sentence {verdict.sentence}"
        judged += f" ({verdict.parameter})" if verdict.parameter else ""
    parts = {
        "Problem": f"{record['problem']} {record['question']}",
        "Model": record["output"],
        "Verdict": f"{judged}; arithmetic is mod {record['modulus']}",
    }
    indent = " " * 9
    return "\n".join(
        textwrap.fill(f"{name + ':':<9}{text}", 100, subsequent_indent=indent)
        for name, text in parts.items()
    )

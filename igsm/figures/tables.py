"""Formats result lines as tables, for the terminal and for the report."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from igsm.runs.results import Line

STAMPS = ("step", "cell", "checkpoint", "settings", "code", "task", "made_with")


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    labels: int  # so many columns are set left, and the others right
    note: str = ""
    then: "Table | None" = None  # a second one, of the same lines

    def text(self) -> str:
        texts = [list(map(str, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
        lines = (
            "  ".join(
                text.ljust(width) if column < self.labels else text.rjust(width)
                for column, (text, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in texts
        )
        text = "\n".join(filter(None, [self.title, *lines, self.note]))
        return f"{text}\n\n{self.then.text()}" if self.then else text


class Columns(NamedTuple):
    """For the shares that stand beside a line's value."""

    keys: list[str]

    @staticmethod
    def of(lines: Sequence[Line], *keys: str) -> "Columns":
        """For those of the keys that any line has."""
        return Columns([key for key in keys if any(key in line for line in lines)])

    @property
    def header(self) -> list[str]:
        return [key.replace("_", " ") for key in self.keys]

    def entries(self, line: Line) -> list[str]:
        return [percent(line.get(key)) for key in self.keys]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def grouped(lines: Iterable[Line], *keys: str) -> dict[tuple, list[Line]]:
    groups: dict[tuple, list[Line]] = {}
    for line in lines:
        groups.setdefault(tuple(line.get(key, "") for key in keys), []).append(line)
    return groups


def interval_text(line: Line) -> str:
    return "-".join(map(percent, line.get("interval", [None])))


def plain_table(lines: Sequence[Line]) -> Table:
    """Of lines whose meaning is not known: a column for each of their keys."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return " to ".join(map(text, value)) if len(value) == 2 else ", ".join(map(text, value))
        return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    keys = list(dict.fromkeys(key for line in lines for key in line if key not in STAMPS))
    rows = [[text(line.get(key)) for key in keys] for line in lines]
    return Table(lines[0]["cell"].partition(",")[0], keys, rows, labels=3)

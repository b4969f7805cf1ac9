"""A task's `TASK.jsonl`, which has each measurement's latest lines, and what they displaced.

    TASK.jsonl, outputs/                  the latest, and the files that their `outputs` keys name
    earlier/TASK.jsonl, earlier/outputs/  those of other settings or weights, oldest first
    settings/TASK.counts.json             how many lines each measurement has

Whenever a writer is killed, each line names the outputs that it was counted from.
"""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from etils import epath

from igsm.errors import UserError
from igsm.runs.files import in_bucket, read_whole, write_atomically
from igsm.runs.hashes import fingerprint
from igsm.runs.locks import locked
from igsm.runs.results import Line, write_lines

logger = logging.getLogger(__name__)

Attachments = Mapping[str, bytes]  # by their paths, from the folder of the result file
Measured = dict[str, list[Line]]  # by `stamp_of`, oldest first

_EARLIER = "earlier"
_OUTPUTS = re.compile(r"(?:earlier/)?outputs/(?:[0-9a-f]{16}\.)?(\w[\w.-]*)")


def stamp_of(line: Line) -> str:
    """The same for all lines of one measurement, with one checkpoint and the same settings."""
    return fingerprint({key: line.get(key) for key in ("cell", "checkpoint", "settings")})


def settings_path(folder: epath.Path, hashed: str) -> epath.Path:
    """The file that spells out a line's `settings` hash."""
    return folder / "settings" / f"{hashed}.json"


class _Read(NamedTuple):
    measured: Measured
    damaged: bytes  # the whole file, if part of it was passed over


class ResultFile:
    def __init__(self, path: epath.Path) -> None:
        self._path, self._folder = path, path.parent
        self._earlier = path.parent / _EARLIER / path.name
        self._counts = path.parent / "settings" / f"{path.stem}.counts.json"

    def latest(self) -> Measured:
        return self._read(self._path).measured

    def every(self) -> Measured:
        latest, earlier = self.latest(), self._read(self._earlier).measured
        return {stamp: earlier[stamp] for stamp in earlier if stamp not in latest} | latest

    def store(self, lines: Sequence[Line], attachments: Attachments) -> None:
        """One measurement. It replaces only itself."""
        with locked(self._folder):
            self._store(lines, attachments)

    def bring_back(self, stamp: str) -> list[Line]:
        """Makes a measurement the latest of its name again, and returns its lines."""
        with locked(self._folder):
            stored = self.every()[stamp]
            lines = [_renamed(line, "outputs/") for line in stored]
            pairs = zip(_outputs(stored), _outputs(lines), strict=True)
            found = ((self._folder / old, new) for old, new in pairs)
            self._store(lines, {new: old.read_bytes() for old, new in found if old.exists()})
        return lines

    def _store(self, lines: Sequence[Line], attachments: Attachments) -> None:
        stamp, (latest, damaged) = stamp_of(lines[0]), self._read(self._path)
        earlier, also_damaged = self._read(self._earlier)
        for content in filter(None, (damaged, also_damaged)):
            copy = f"{self._path.name}.{fingerprint({'content': content.hex()})}.damaged"
            write_atomically(self._earlier.parent / copy, content)
        displaced = {
            old: own
            for old, own in latest.items()
            if own[0].get("cell") == lines[0]["cell"]
            or own[0]["checkpoint"] != lines[0]["checkpoint"]
        }
        staying = {old: own for old, own in latest.items() if old not in displaced}
        if displaced:
            earlier = {old: own for old, own in earlier.items() if old not in displaced}
            earlier |= {old: self._set_aside(old, own) for old, own in displaced.items()}
            _write(self._earlier, earlier)
            _write(self._path, staying)
        for own in (*displaced.values(), lines):
            self._remove_outputs(own)
        for name, content in attachments.items():
            write_atomically(self._folder / name, content)
        _write(self._path, staying | {stamp: list(lines)})
        write_atomically(self._counts, json.dumps(self._read_counts() | {stamp: len(lines)}))
        if replaced := earlier.pop(stamp, None):
            _write(self._earlier, earlier)
            self._remove_outputs(replaced)

    def _set_aside(self, stamp: str, lines: list[Line]) -> list[Line]:
        moved = [_renamed(line, f"{_EARLIER}/outputs/{stamp}.") for line in lines]
        for old, new in zip(_outputs(lines), _outputs(moved), strict=True):
            if (self._folder / old).exists():
                write_atomically(self._folder / new, (self._folder / old).read_bytes())
        return moved

    def _remove_outputs(self, lines: Sequence[Line]) -> None:
        for name in _outputs(lines):
            (self._folder / name).unlink(missing_ok=True)

    def _read_counts(self) -> dict[str, int]:
        try:
            return dict(read_whole(self._counts, json.loads))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def _read(self, path: epath.Path) -> _Read:
        """Only whole measurements. The others are as if they had not been made."""
        if not path.exists():
            return _Read({}, b"")
        content = path.read_bytes()
        if in_bucket(path) and not content.endswith(b"\n"):
            content = path.read_bytes()  # see `read_whole`
        measured, is_torn = _parse(content, path)
        counts, last = self._read_counts(), next(reversed(measured), None)
        whole = {
            stamp: lines
            for stamp, lines in measured.items()
            if len(lines) >= counts.get(stamp, len(lines) + (is_torn and stamp == last))
        }
        if is_torn or len(whole) < len(measured):
            logger.warning("%s is cut short; a measurement that lacks lines is passed over", path)
            return _Read(whole, content)
        return _Read(whole, b"")


def _parse(content: bytes, path: epath.Path) -> tuple[Measured, bool]:
    """And whether the last line is torn."""
    measured, texts = Measured(), content.rstrip().splitlines()
    for number, text in enumerate(texts, 1):
        if not text.strip():
            continue
        try:
            line = json.loads(text)
        except ValueError:
            line = None
        if isinstance(line, dict) and {"checkpoint", "settings"} <= line.keys():
            measured.setdefault(stamp_of(line), []).append(line)
        elif number == len(texts):
            return measured, True
        else:
            raise UserError(f"line {number} of {path} is no result line; remove it, or the file")
    return measured, False


def _write(path: epath.Path, measured: Measured) -> None:
    write_lines(path, [line for lines in measured.values() for line in lines])


def _outputs(lines: Sequence[Line]) -> list[str]:
    names = dict.fromkeys(str(line.get("outputs")) for line in lines)
    return [name for name in names if _OUTPUTS.fullmatch(name)]


def _renamed(line: Line, prefix: str) -> Line:
    found = _OUTPUTS.fullmatch(str(line.get("outputs")))
    return line | {"outputs": prefix + found[1]} if found else line

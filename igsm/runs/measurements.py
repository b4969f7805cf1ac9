"""Stores results. Each measurement is one file, which is never changed.

    measurements/TASK/NUMBER.json   its result lines, numbered in the order of their making
    measurements/TASK/NUMBER/       its other files, such as `outputs/`
    settings/HASH.json              what a line's `settings` hash stands for
    TASK.jsonl, outputs/            copies of the newest, for people; igsm does not read them

A measurement's file is written after its other files, so a kill never leaves half of one.
"""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from igsm.errors import UserError
from igsm.runs import upgrade
from igsm.runs.config import fingerprint
from igsm.runs.files import is_refusal, write_atomically
from igsm.runs.lease import locked
from igsm.runs.mesh.processes import is_main_process, on_main
from igsm.runs.results import Line, encode_lines

logger = logging.getLogger(__name__)

Attachments = Mapping[str, bytes]  # a measurement's other files, by their relative paths
FOLDER = "measurements"


class Stored(NamedTuple):
    lines: list[Line]  # each with the same `cell`, `checkpoint`, `settings` and `code`
    folder: str  # of its other files, from the folder of results
    attachments: Sequence[str] = ()
    recomputed: bool = False  # on the user's word that those before it are stale

    @property
    def name(self) -> str:
        return self.lines[0]["cell"]

    @property
    def code(self) -> str:
        return self.lines[0]["code"]

    @property
    def checkpoint(self) -> str:
        return self.lines[0]["checkpoint"]


class Found(NamedTuple):
    lines: list[Line]
    reused: bool


class Measurements:
    """One task's, in the folder of a checkpoint's results or of a study."""

    def __init__(self, folder: epath.Path, task: str) -> None:
        self._folder, self._task, self._subfolder = folder, task, f"{FOLDER}/{task}"
        self._read: dict[int, list[Stored]] = {}

    def every(self) -> list[Stored]:
        """Oldest first."""
        for number in set(numbers := self._numbers()) - self._read.keys():
            self._read[number] = _read(self._folder / self._subfolder / f"{number:04}.json")
        released = [Stored(*each) for each in upgrade.unstamped_results(self._folder, self._task)]
        return released + [stored for number in numbers for stored in self._read[number]]

    def get(
        self,
        name: str,
        checkpoint: str,
        settings: Mapping[str, Any],
        code: str,
        compute: Callable[[], tuple[list[Line], Attachments]],
        recompute: bool = False,
    ) -> Found:
        """A measurement's lines, computed unless they are stored. All processes must call it.

        The `settings` hash leaves the checkpoint and the code out, so equal hashes in two runs
        mean that the same was asked of both.
        """
        hashed = fingerprint(settings)
        stamps = {"cell": name, "checkpoint": checkpoint, "settings": hashed, "code": code}
        if not recompute and (lines := on_main(lambda: self._reuse(stamps))):
            return Found(lines, reused=True)
        # Before the work, which a folder that cannot be written would waste.
        on_main(lambda: self._store_settings(name, settings))
        measured, attachments = compute()
        lines = [line | stamps for line in measured]
        return Found(on_main(lambda: self._add(lines, attachments, recompute)), reused=False)

    def _reuse(self, stamps: Line) -> list[Line]:
        every = self.every()
        for stored in reversed(not_recomputed_since(every)):
            if stamps.items() <= stored.lines[0].items():
                try:
                    self._make_newest(stored, every)
                except OSError as error:
                    if not is_refusal(error):
                        raise
                return stored.lines
        return []

    def _make_newest(self, stored: Stored, every: list[Stored]) -> None:
        """What was last asked for is what the copies and the report show."""
        view = self._folder / f"{self._task}.jsonl"
        if stored not in newest(every):
            with locked(self._folder):
                self._write(self._next_number(), stored._replace(recomputed=False))
        elif not view.exists() or view.read_bytes() != _as_view(every):
            with locked(self._folder):
                self._copy_for_people(stored)

    def _store_settings(self, name: str, settings: Mapping[str, Any]) -> None:
        try:
            path = settings_path(self._folder, fingerprint(settings))
            write_atomically(path, json.dumps(settings))
        except OSError as error:
            if not is_refusal(error):
                raise
            raise UserError(
                f"{self._folder} is read-only, and has no {self._task} ({name}) of this code and "
                "these settings; evaluate a copy of the run"
            ) from error

    def _add(self, lines: list[Line], attachments: Attachments, recomputed: bool) -> list[Line]:
        if not lines:
            return lines
        with locked(self._folder):
            upgrade.keep_unstamped_results(self._folder)
            number = self._next_number()
            its_files = f"{self._subfolder}/{number:04}"
            for name, content in attachments.items():
                write_atomically(self._folder / its_files / name, content)
            paths = {name: {"outputs": f"{its_files}/{name}"} for name in attachments}
            lines = [line | paths.get(str(line.get("outputs")), {}) for line in lines]
            self._write(number, Stored(lines, its_files, list(attachments), recomputed))
        return lines

    def _write(self, number: int, stored: Stored) -> None:
        path = self._folder / self._subfolder / f"{number:04}.json"
        write_atomically(path, json.dumps(stored._asdict()) + "\n")
        self._copy_for_people(stored)

    def _copy_for_people(self, stored: Stored) -> None:
        for name in stored.attachments:
            if (original := self._folder / stored.folder / name).exists():
                write_atomically(self._folder / name, original.read_bytes())
        write_atomically(self._folder / f"{self._task}.jsonl", _as_view(self.every()))

    def _numbers(self) -> list[int]:
        files = (self._folder / self._subfolder).glob("*.json")
        return sorted(int(file.stem) for file in files if file.stem.isdecimal())

    def _next_number(self) -> int:
        return max(self._numbers(), default=0) + 1


def tasks_in(folder: epath.Path) -> list[str]:
    """Those that may have measurements there."""
    stored = (file.parent.name for file in folder.glob(f"{FOLDER}/*/*.json"))
    return sorted({*stored, *(file.stem for file in folder.glob("*.jsonl"))})


def settings_path(folder: epath.Path, hashed: str) -> epath.Path:
    return folder / "settings" / f"{hashed}.json"


def newest(every: Sequence[Stored]) -> list[Stored]:
    """The last measurement of each name, among those of the very last one's weights and code."""
    alike = (x for x in every if (x.checkpoint, x.code) == (every[-1].checkpoint, every[-1].code))
    return list({stored.name: stored for stored in alike}.values())


def not_recomputed_since(every: Sequence[Stored]) -> list[Stored]:
    last = {(x.name, x.checkpoint): at for at, x in enumerate(every) if x.recomputed}
    return [x for at, x in enumerate(every) if at >= last.get((x.name, x.checkpoint), 0)]


def say_what_was_reused(work: str, found: Sequence[Found]) -> None:
    """As a warning, so that a script which has set up no logging shows it too."""
    if (count := sum(each.reused for each in found)) and is_main_process():
        logger.warning(
            "%s: reused %d stored result(s) of %d, of the same code and settings",
            *(work, count, len(found)),
        )


def _as_view(every: Sequence[Stored]) -> bytes:
    return encode_lines(line for stored in newest(every) for line in stored.lines)


def _read(path: epath.Path) -> list[Stored]:
    try:
        return [Stored(**json.loads(path.read_bytes()))]
    except (ValueError, TypeError):
        logger.warning("%s is damaged, so that measurement is passed over", path)
        return []

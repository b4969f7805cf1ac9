"""Result lines in `eval/STEP/TASK.jsonl`: computed a measurement at a time, and then reused."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from igsm.errors import UserError
from igsm.runs.files import read_whole, write_atomically
from igsm.runs.hashes import fingerprint
from igsm.runs.runtime import is_main_process, on_main

logger = logging.getLogger(__name__)

Line = dict[str, Any]


def settings_path(folder: epath.Path, hashed: str) -> epath.Path:
    """The file that spells out a line's `settings` hash."""
    return folder / "settings" / f"{hashed}.json"


def read_lines(path: epath.Path) -> list[Line]:
    """The file's JSON lines, or none if it does not exist."""
    return read_whole(path, lambda content: parse_lines(content, path)) if path.exists() else []


def parse_lines(content: bytes, path: epath.Path) -> list[Line]:
    try:
        return [json.loads(line) for line in content.splitlines() if line.strip()]
    except ValueError as error:
        raise UserError(f"{path} has a line that is not JSON; remove that line") from error


def where(lines: Iterable[Line], **wanted: object) -> list[Line]:
    return [line for line in lines if wanted.items() <= line.items()]


def write_lines(path: epath.Path, lines: list[Line]) -> None:
    write_atomically(path, "".join(json.dumps(line) + "\n" for line in lines))


class Cached(NamedTuple):
    lines: list[Line]
    reused: bool


def cached(
    path: epath.Path,
    name: str,
    checkpoint: str,
    settings: Mapping[str, Any],
    compute: Callable[[], list[Line]],
    recompute: bool = False,
) -> Cached:
    """One measurement's lines, computed unless the file has them. All processes must call it.

    A line's `cell` key has the measurement's name. New lines replace those of the same name, and
    any from another checkpoint. The `settings` hash leaves the checkpoint out, so equal hashes in
    two runs mean comparable figures.
    """
    stamp = {"cell": name, "checkpoint": checkpoint, "settings": fingerprint(settings)}
    if not recompute and (found := on_main(lambda: where(read_lines(path), **stamp))):
        return Cached(found, reused=True)
    lines = [line | stamp for line in compute()]

    def store() -> None:
        write_atomically(settings_path(path.parent, stamp["settings"]), json.dumps(settings))
        same_model = (old for old in read_lines(path) if old.get("checkpoint") == checkpoint)
        write_lines(path, [old for old in same_model if old.get("cell") != name] + lines)

    on_main(store)
    return Cached(lines, reused=False)


def say_what_was_reused(work: str, measurements: Sequence[Cached]) -> None:
    """As a warning, so that a script which has set up no logging shows it too."""
    if (count := sum(each.reused for each in measurements)) and is_main_process():
        logger.warning(
            "%s: reused %d stored result(s) of %d; after a change of the code, pass --recompute",
            *(work, count, len(measurements)),
        )

"""Computes a measurement once for each checkpoint and settings, and from then on reads it."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from igsm.errors import UserError
from igsm.runs.files import is_refusal, write_atomically
from igsm.runs.hashes import fingerprint
from igsm.runs.result_file import Attachments, ResultFile, settings_path, stamp_of
from igsm.runs.results import Line
from igsm.runs.runtime import is_main_process, on_main

logger = logging.getLogger(__name__)


class Cached(NamedTuple):
    lines: list[Line]
    reused: bool


def cached(
    path: epath.Path,
    name: str,
    checkpoint: str,
    settings: Mapping[str, Any],
    compute: Callable[[], tuple[list[Line], Attachments]],
    recompute: bool = False,
) -> Cached:
    """One measurement's lines, computed unless they are stored. All processes must call it.

    A line's `cell` key has the measurement's name. The `settings` hash leaves the checkpoint out,
    so equal hashes in two runs mean comparable figures.
    """
    file = ResultFile(path)
    stamps = {"cell": name, "checkpoint": checkpoint, "settings": fingerprint(settings)}
    if not recompute and (found := on_main(lambda: _stored(file, stamp_of(stamps)))):
        return Cached(found, reused=True)

    def store_settings() -> None:
        """Before the work, which a folder that cannot be written would waste."""
        try:
            write_atomically(settings_path(path.parent, stamps["settings"]), json.dumps(settings))
        except OSError as error:
            if not is_refusal(error):
                raise
            raise UserError(
                f"{path.parent} is read-only, so {path.stem} ({name}) cannot be measured there; "
                "evaluate a copy of the run"
            ) from error

    on_main(store_settings)
    measured, attachments = compute()
    if lines := [line | stamps for line in measured]:
        on_main(lambda: file.store(lines, attachments))
    return Cached(lines, reused=False)


def _stored(file: ResultFile, stamp: str) -> list[Line]:
    if lines := file.latest().get(stamp, []):
        return lines
    if lines := file.every().get(stamp, []):
        try:
            return file.bring_back(stamp)
        except OSError as error:
            if not is_refusal(error):
                raise
    return lines


def say_what_was_reused(work: str, measurements: Sequence[Cached]) -> None:
    """As a warning, so that a script which has set up no logging shows it too."""
    if (count := sum(each.reused for each in measurements)) and is_main_process():
        logger.warning(
            "%s: reused %d stored result(s) of %d; after a change of the code, pass --recompute",
            *(work, count, len(measurements)),
        )

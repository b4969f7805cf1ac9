"""A study's directory: its config, its result lines, and the arrays behind its figures."""

import dataclasses
import functools
import json
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.code_stamp import code_stamp
from igsm.runs.config import call_config_file, describe, fingerprint, flatten, with_overrides
from igsm.runs.lease import Lease
from igsm.runs.measurements import (
    Attachments,
    Found,
    Measurements,
    Stored,
    newest,
    say_what_was_reused,
)
from igsm.runs.results import Line
from igsm.runs.snapshots import Snapshot, encode_arrays, read_arrays

logger = logging.getLogger(__name__)

STUDIES = ("reversal", "symbolic")
MANIFEST = "study.json"
_FORMAT, _RESULTS = 1, "results"
_OTHERS_FILES = ("config.json", "sweep.json", f"{_RESULTS}.jsonl", "report")
# They choose what runs, and how, but change no result.
_HARMLESS_GROUPS = ("experiments", "machine", "mesh")

Arrays = dict[str, np.ndarray]
Outcome = tuple[list[Line], Arrays]


def _result_settings(config: ConfigDict) -> dict[str, Any]:
    flat = flatten(config)
    return {key: flat[key] for key in flat if key.partition(".")[0] not in _HARMLESS_GROUPS}


@dataclasses.dataclass(frozen=True)
class Study:
    name: str
    config: ConfigDict
    path: epath.Path
    recompute: bool = False  # stored results are not reused

    @classmethod
    def open(cls, workdir: epath.PathLike) -> "Study":
        path = files.resolve(workdir)
        try:
            stored = files.read_whole(path / MANIFEST, json.loads)
            name, version, values = stored["study"], stored["format"], flatten(stored["config"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path / MANIFEST} is damaged, or is not of an igsm study") from error
        if name not in STUDIES or version != _FORMAT:
            raise UserError(f"{path} was written by another release of igsm; install that one")
        return cls(name, with_overrides(call_config_file(name), values), path)

    def run(self, measurements: Mapping[str, Callable[[], Outcome]]) -> None:
        """Computes, in order, each measurement that the directory does not hold yet."""
        self.check_directory()
        lease = Lease(self.path / "lease.json")
        try:
            self.check_directory()  # again, now that nobody else can be writing
            manifest = {"study": self.name, "format": _FORMAT, "config": self.config.to_dict()}
            files.write_atomically(self.path / MANIFEST, json.dumps(manifest, indent=2))
            size = "reduced: not" if self.departures() else "in"
            logger.info("The %s study, %s the paper's setting", self.name, size)
            start, found = time.monotonic(), []
            for number, (name, compute) in enumerate(measurements.items(), 1):
                minutes, seconds = divmod(int(time.monotonic() - start), 60)
                logger.info(
                    "%3d:%02d  [%d/%d] %s", minutes, seconds, number, len(measurements), name
                )
                lease.check()
                found.append(self._store(name, compute))
            say_what_was_reused(self.name, found)
        finally:
            lease.release()

    def departures(self) -> dict[str, tuple[Any, Any]]:
        """Each size that is not the `paper` preset's, as (this study's, the preset's)."""
        changes = self._differences(call_config_file(f"{self.name}:paper"))
        return {key: both for key, both in changes.items() if key not in ("seed", "model")}

    def settings(self) -> dict[str, Any]:
        """What its result lines' `settings` hash covers."""
        return _result_settings(self.config)

    def lines(self) -> list[Line]:
        """Those of the code that measured last."""
        return [line for stored in self._newest().values() for line in stored.lines]

    def stale(self) -> list[str]:
        """The measurements that only other code than that of `lines` has made."""
        names = dict.fromkeys(stored.name for stored in self._measurements.every())
        return sorted(names.keys() - self._newest().keys())

    def arrays(self, measurement: str) -> Arrays:
        return read_arrays(self._arrays_path(self._newest()[measurement]))

    @functools.cached_property
    def _measurements(self) -> Measurements:
        return Measurements(self.path, _RESULTS)

    @functools.cached_property
    def _code(self) -> str:
        package = f"igsm.studies.{self.name}"
        return code_stamp(package, without=[f"{package}.sections", "igsm.checking*"])

    def _newest(self) -> dict[str, Stored]:
        return {stored.name: stored for stored in newest(self._measurements.every())}

    def _arrays_path(self, stored: Stored) -> epath.Path:
        return self.path / stored.folder / "arrays" / self._file("arrays", stored.name).name

    def _store(self, name: str, compute: Callable[[], Outcome]) -> Found:
        def measure() -> tuple[list[Line], Attachments]:
            lines, kept = compute()
            return lines, {f"arrays/{self._file('arrays', name).name}": encode_arrays(kept)}

        if self.recompute:
            self._remove_snapshots(name)
        stored = self._newest().get(name)
        anew = self.recompute or bool(stored and not self._arrays_path(stored).exists())
        found = self._measurements.get(name, self.name, self.settings(), self._code, measure, anew)
        self._remove_snapshots(name)
        return found

    def _remove_snapshots(self, measurement: str) -> None:
        stem = self._file("unfinished", measurement).stem
        for snapshot in list(self.path.glob(f"unfinished/{stem}-*")):
            snapshot.unlink()

    def snapshot(self, measurement: str, part: str) -> Snapshot:
        """For work within a measurement. It is removed when the measurement is finished."""
        return Snapshot(self._file("unfinished", measurement, f"-{part}-{self._code}"))

    def _file(self, folder: str, measurement: str, suffix: str = "") -> epath.Path:
        return self.path / folder / f"{fingerprint({'cell': measurement})}{suffix}.npz"

    def _differences(self, other: ConfigDict) -> dict[str, tuple[Any, Any]]:
        here, there = self.settings(), _result_settings(other)
        return {key: (here[key], there[key]) for key in here if here[key] != there[key]}

    def check_directory(self) -> None:
        """All of a directory's results are of one config, so another is refused."""
        if not (self.path / MANIFEST).exists():
            if any((self.path / name).exists() for name in _OTHERS_FILES):
                raise UserError(f"{self.path} holds other work; give the study its own --workdir")
            return
        stored = Study.open(self.path)
        if stored.name != self.name:
            raise UserError(f"{self.path} holds the study {stored.name}; use another --workdir")
        if changes := stored._differences(self.config):
            raise UserError(
                f"{self.path} has another config: its {describe(changes)}; use another --workdir"
            )


def line(metric: str, name: str, value: Any, n: int, **more: Any) -> Line:
    """A result line. A value that is not a finite number is stored as null."""
    number = None if value is None or not np.isfinite(value) else np.asarray(value).item()
    return {"metric": metric, "set": name, "value": number, "n": int(n), **more}

"""Keeps a directory to one process at a time.

A trainer holds a `Lease`, a file that it keeps rewriting. Short writes take turns with `locked`.
"""

import contextlib
import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import filelock
import psutil
from etils import epath

from igsm.errors import UserError
from igsm.runs import files

logger = logging.getLogger(__name__)

LOCK = ".lock"
PERIOD = 30.0  # seconds without a renewal, after which the lease is free
_RENEWALS_PER_PERIOD = 6


def is_held(path: epath.Path) -> bool:
    """Whether a trainer seems to be live. It does not wait, so it trusts other hosts' clocks."""
    holder = _read(path)
    if holder is None:
        return False
    alive = _alive(holder)
    return time.time() - holder["renewed"] < PERIOD if alive is None else alive


class Lease:
    """Taken when made, unless a live trainer has it, and renewed until `release`."""

    def __init__(self, path: epath.Path, period: float = PERIOD) -> None:
        self._path, self._period = path, period
        self._token = uuid.uuid4().hex
        self._lost = False
        self._wait_until_free()
        self._write()
        # Of two trainers that found it free at the same moment, the later to write keeps it.
        time.sleep(period / (15 if files.in_bucket(path) else 300))
        self.confirm()
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="lease", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """As `confirm`, but it reads the file only if there is cause for doubt."""
        if self._lost or time.monotonic() - self._written > self._period / 2:
            self.confirm()

    def confirm(self) -> None:
        """Raises UserError if another trainer has taken the lease."""
        try:
            self._lost |= files.read_whole(self._path, json.loads)["token"] != self._token
        except FileNotFoundError:
            self._lost = True  # another may have come and gone while this process was frozen
        except ValueError:
            logger.warning("Could not read %s; its next renewal replaces it", self._path)
        if self._lost:
            raise UserError(f"{self._path} was removed or taken over by another trainer; stopping")

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        with contextlib.suppress(UserError, OSError):
            self.confirm()
            self._path.unlink(missing_ok=True)

    def _wait_until_free(self) -> None:
        holder = _read(self._path)
        if holder is None:
            return
        alive = _alive(holder)
        if alive is None:
            logger.info("Waiting up to %g s for a trainer on %s", self._period, holder["host"])
            deadline, latest = time.monotonic() + self._period, _read(self._path)
            while latest == holder and time.monotonic() < deadline:
                time.sleep(self._period / 30)
                latest = _read(self._path)
            alive = latest not in (holder, None)
            holder = latest or holder
        if alive:
            raise UserError(
                f"{self._path.parent} is in use by a live trainer (process {holder['pid']} on "
                f"{holder['host']}); stop it, or choose another --workdir"
            )

    def _write(self) -> None:
        holder = {
            "token": self._token,
            "host": socket.gethostname(),
            "process_table": _process_table(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "renewed": time.time(),
        }
        files.write_atomically(self._path, json.dumps(holder))
        self._written = time.monotonic()

    def _renew(self) -> None:
        while not self._released.wait(self._period / _RENEWALS_PER_PERIOD):
            try:
                self.confirm()
                self._write()
            except UserError:
                return
            except Exception as error:  # a bucket's client has errors of its own
                logger.warning("Could not renew %s: %s", self._path, error)


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """Waits until no other process or thread has it. A kill leaves no lock behind."""
    with contextlib.ExitStack() as stack:
        if files.in_bucket(folder):
            stack.callback(_lease_in_turn(folder / LOCK).release)
        else:
            with files.naming(folder):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(os.fspath(folder / LOCK)))
        yield


def _lease_in_turn(path: epath.Path) -> Lease:
    while True:
        try:
            return Lease(path)
        except UserError:
            time.sleep(1 + random.random())


def require_empty(folder: epath.Path) -> None:
    """A lock does not count."""
    if folder.exists() and (not folder.is_dir() or any(x.name != LOCK for x in folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder; choose another, or empty it")


def _read(path: epath.Path) -> dict[str, Any] | None:
    try:
        return files.read_whole(path, json.loads)
    except (FileNotFoundError, ValueError):
        return None


def _process_table() -> str:
    """Tells hosts, boots and containers apart, even where they share a host name."""
    try:
        boot = epath.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _alive(holder: dict[str, Any]) -> bool | None:
    """Whether the holder's process lives, or None if that cannot be seen from here."""
    if (holder["host"], holder["process_table"]) != (socket.gethostname(), _process_table()):
        return None
    try:
        process = psutil.Process(holder["pid"])
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        # Another start time means that the number was used again, or that the clock was set.
        return True if abs(process.create_time() - holder["started"]) < 1 else None
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None

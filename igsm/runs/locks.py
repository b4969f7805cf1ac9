"""Lets writers take turns on a folder. A lock goes with its process, so a kill leaves none."""

import contextlib
import os
import random
import time
from collections.abc import Iterator

import filelock
from etils import epath

from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.lease import Lease

LOCK = ".lock"


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """Waits until no other process or thread has it."""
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

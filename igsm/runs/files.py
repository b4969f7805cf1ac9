"""Paths and writes that behave alike on a disk and in a bucket."""

import functools
import os
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

import fsspec
from etils import epath
from etils.epath.backend import fsspec_backend

from igsm.errors import UserError

# A bucket allows about one write a second to one object, and each sends the whole file.
_UPLOAD_SECONDS = 30.0
_READS, _SECONDS_BETWEEN_READS = 4, 0.05

T = TypeVar("T")


def resolve(path: epath.PathLike) -> epath.Path:
    """An absolute path, as Orbax requires, or one in a bucket."""
    text = os.fspath(path)
    if not text or ("://" in text and not text.startswith("gs://")):
        raise UserError(f"a run directory is a local path or gs://BUCKET/PATH, not {text!r}")
    if "://" not in text:
        return epath.Path(os.path.abspath(os.path.expanduser(text)))
    _stop_caching_listings()
    return epath.Path(text)


@functools.cache
def _stop_caching_listings() -> None:
    """Else gcsfs keeps each folder's listing for good, and misses what other processes write."""
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    fsspec_backend._get_filesystem.cache_clear()  # epath may hold a client from before


def in_bucket(path: epath.Path) -> bool:
    return os.fspath(path).startswith("gs://")


def read_whole(path: epath.Path, parse: Callable[[bytes], T]) -> T:
    """`parse` of a file that another process may be replacing. A ValueError means a damaged one.

    A bucket's client asks for the size first, so a longer replacement arrives cut short.
    """
    for _ in range(_READS - 1):
        try:
            return parse(path.read_bytes())
        except ValueError:
            time.sleep(_SECONDS_BETWEEN_READS)
    return parse(path.read_bytes())


def write_atomically(path: epath.Path, content: str | bytes) -> None:
    """Writes a file, and its folders. A reader sees the old content or the new, never a part."""
    data = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    if in_bucket(path):
        path.write_bytes(data)  # an object appears only once it is whole
        return
    draft = path.parent / f".{path.name}.{uuid.uuid4().hex}.tmp"
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


class GrowingFile:
    """A file that is only added to. A bucket cannot append, so there it is rewritten whole."""

    def __init__(self, path: epath.Path, content: bytes) -> None:
        write_atomically(path, content)
        self._path = path
        self._content = bytearray(content)  # kept up to date for a bucket only
        self._stored = len(content)
        self._stored_at = time.monotonic()

    def add(self, data: bytes) -> None:
        if not in_bucket(self._path):
            with open(self._path, "ab") as file:
                file.write(data)
            return
        self._content += data
        if time.monotonic() - self._stored_at > _UPLOAD_SECONDS:
            self.sync()

    def sync(self) -> None:
        """Returns once all that was added is stored for good."""
        if not in_bucket(self._path):
            with open(self._path, "ab") as file:
                os.fsync(file.fileno())
        elif self._stored < len(self._content):
            write_atomically(self._path, bytes(self._content))
            self._stored, self._stored_at = len(self._content), time.monotonic()

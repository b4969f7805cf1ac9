"""Paths and writes that behave alike on a disk and in a bucket."""

import contextlib
import errno
import functools
import glob
import os
import pathlib
import time
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO, Self, TypeVar

import fsspec
from etils import epath
from etils.epath.backend import fsspec_backend

from igsm.errors import UserError

# A bucket allows about one write a second to one object, and each sends the whole file.
_UPLOAD_SECONDS = 30.0
_READS, _SECONDS_BETWEEN_READS = 4, 0.05

T = TypeVar("T")


class _LiteralPath(epath.gpath.PosixGPath):
    """Orbax finds its files by `glob`, and epath's takes the folder's own name for a pattern."""

    def glob(self, pattern: str) -> Iterator[Self]:
        return map(self._new, glob.iglob(os.path.join(glob.escape(os.fspath(self)), pattern)))


class _BucketPath(epath.gpath.PosixGPath):
    """A bucket needs no folders, and to make one, gcsfs asks about the bucket or tries to create
    it. An account that may only use objects is refused. Orbax derives its paths from ours."""

    def mkdir(self, mode: int | None = None, parents: bool = False, exist_ok: bool = False) -> None:
        pass


def resolve(path: epath.PathLike) -> epath.Path:
    """An absolute path, as Orbax requires, or one in a bucket."""
    text = os.fspath(path)
    if not text or ("://" in text and not text.startswith("gs://")):
        raise UserError(f"a run directory is a local path or gs://BUCKET/PATH, not {text!r}")
    if "://" not in text:
        return _LiteralPath(os.path.abspath(os.path.expanduser(text)))
    if glob.has_magic(text):
        raise UserError(f"a bucket's client takes [, * and ? for a pattern; rename {text}")
    _stop_caching_listings()
    return _BucketPath(text)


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


@contextlib.contextmanager
def naming(path: os.PathLike) -> Iterator[None]:
    """A failed write has no file name of its own, or only a draft's."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, BrokenPipeError):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def is_refusal(error: OSError) -> bool:
    """Whether writing is not allowed there, as against having gone wrong."""
    return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)


@contextlib.contextmanager
def _replacing(path: os.PathLike) -> Iterator[BinaryIO]:
    """Each writer has a draft of its own, which takes the name once it is whole."""
    draft = pathlib.Path(path).with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        if draft.exists():
            draft.unlink()


def write_atomically(path: epath.Path, content: str | bytes) -> None:
    """Writes a file, and its folders. A reader sees the old content or the new, never a part."""
    data = content.encode() if isinstance(content, str) else content
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if in_bucket(path):
            path.write_bytes(data)  # an object appears only once it is whole
            return
        with _replacing(path) as file:
            file.write(data)


@contextlib.contextmanager
def output(path: os.PathLike) -> Iterator[BinaryIO]:
    """The local file that `--out` names. A link, a pipe or a device stays what it is."""
    target = pathlib.Path(os.path.realpath(path))
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    is_stream = is_descriptor or (target.exists() and not target.is_file())
    with naming(path), open(path, "ab") if is_stream else _replacing(target) as file:
        yield file


def write_output(path: epath.Path, content: bytes) -> None:
    """As `output`, with its folders, or in a bucket."""
    if in_bucket(path):
        write_atomically(path, content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with output(path) as file:
        file.write(content)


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
            with naming(self._path), open(self._path, "ab") as file:
                file.write(data)
            return
        self._content += data
        if time.monotonic() - self._stored_at > _UPLOAD_SECONDS:
            self.sync()

    def sync(self) -> None:
        """Returns once all that was added is stored for good."""
        if not in_bucket(self._path):
            with naming(self._path), open(self._path, "ab") as file:
                os.fsync(file.fileno())
        elif self._stored < len(self._content):
            write_atomically(self._path, bytes(self._content))
            self._stored, self._stored_at = len(self._content), time.monotonic()

"""Paths and writes that behave alike on a disk and in a bucket."""

import os
import time
import uuid

from etils import epath

from igsm.errors import UserError

# A bucket allows about one write a second to one object, and each sends the whole file.
_UPLOAD_SECONDS = 30.0


def resolve(path: epath.PathLike) -> epath.Path:
    """An absolute path, as Orbax requires, or one in a bucket."""
    text = os.fspath(path)
    if not text or ("://" in text and not text.startswith("gs://")):
        raise UserError(f"a run directory is a local path or gs://BUCKET/PATH, not {text!r}")
    return epath.Path(text if "://" in text else os.path.abspath(os.path.expanduser(text)))


def in_bucket(path: epath.Path) -> bool:
    return os.fspath(path).startswith("gs://")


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

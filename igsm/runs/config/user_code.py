"""Loads a user's block, function or task from `FILE.py:Name`."""

import functools
import hashlib
import importlib.util
import linecache
import pathlib
import sys
import traceback
import types
from typing import Any, NamedTuple

from igsm.errors import UserError


class UserCode(NamedTuple):
    file: str
    name: str
    source: str

    @staticmethod
    def read(reference: str, what: str) -> "UserCode":
        file, _, name = reference.rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise UserError(f"{what} must have the form FILE.py:Name, not {reference!r}")
        try:
            path = pathlib.Path(file).expanduser()
            return UserCode(path.name, name, importlib.util.decode_source(path.read_bytes()))
        except (OSError, ValueError, SyntaxError) as error:
            raise UserError(f"{what}: cannot read {file}: {error}") from None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()

    @property
    def identity(self) -> str:
        """It stays the same when the file moves to another folder, and changes with any edit."""
        return f"{self.file}:{self.name}@{self.sha256[:16]}"

    def run(self) -> Any:
        """Executes the source, once in this process, and returns what it calls `name`."""
        try:
            module = _module(self.file, self.source)
        except Exception as error:
            raise self.failure(error) from error
        if not hasattr(module, self.name):
            raise UserError(f"{self.file} defines no {self.name}")
        return getattr(module, self.name)

    def failure(self, error: Exception) -> UserError:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self.file]
        where, cause = f" at line {lines[-1]}" if lines else "", " ".join(str(error).split())
        return UserError(
            f"{self.file}:{self.name} failed{where} with {type(error).__name__}: {cause}"
        )


@functools.cache
def _module(file: str, source: str) -> types.ModuleType:
    module = types.ModuleType(f"igsm_user_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    sys.modules[module.__name__] = module  # dataclasses look their module up
    # Tracebacks then show this very text, wherever the file is now.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), vars(module))
    return module

"""Hashes the code behind a result: a module, and all that it imports.

A stamp is `IGSM` or `IGSM+USER`: a hash of igsm's modules, and one of any other code. Comments,
docstrings and layout do not count. A part that cannot be known is random, and so never matches.
"""

import ast
import fnmatch
import functools
import hashlib
import importlib.machinery
import importlib.util
import logging
import pathlib
import sys
import sysconfig
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import igsm
from igsm.runs.config import fingerprint

logger = logging.getLogger(__name__)

UNKNOWN = "unknown"
_OURS = ("igsm", "models")
# These check, store and pass on values, and decide none.
PLUMBING = (
    *("igsm.compilation", "igsm.errors", "igsm.jax_internals", "igsm.requirements"),
    *(f"igsm.runs.{name}" for name in ("code_stamp", "files", "lease")),
    *(f"igsm.runs.{name}" for name in ("measurements", "metrics", "upgrade")),
    *("igsm.runs.config", "igsm.runs.config.allowed", "igsm.runs.config.keys"),
    *("igsm.runs.mesh.devices", "igsm.runs.mesh.processes"),
)
_LOADERS = {"import_module", "__import__", "run_path", "run_module", "spec_from_file_location"}


class _Unknown(Exception):
    """Why it cannot be told what code is running."""


class _Parsed(NamedTuple):
    digest: str
    imports: list[str]  # dotted names: of modules, or of something in one
    optional: set[str]  # those under a `try` or an `if`, which need not exist
    loads_by_name: bool  # so it may run code that no import statement shows


def code_stamp(module: str, without: Sequence[str] = (), **sources: str | None) -> str:
    """Of igsm's `module`, and of the `sources` of a user's own, with their imports.

    `without` are modules that cannot bear on the result, and are not followed; `*` is any text. A
    source is None for an object from Python, whose workings no file need show.
    """
    digests = _Digests([*PLUMBING, *without])

    def part(add: Callable[[], None]) -> str:
        before = set(digests.found)
        try:
            add()
        except _Unknown as why:
            logger.warning("%s, so igsm cannot tell what code runs, and reuses nothing", why)
            return _unknown()
        added = {name: digest for name, digest in digests.found.items() if name not in before}
        return fingerprint(added) if added else ""

    def add_users() -> None:
        for kind, source in sources.items():
            if source:
                digests.add_source(f"Your {kind}", source, "")

    of_igsm = part(lambda: digests.add(module, by_user=False))
    of_user = _unknown() if None in sources.values() else part(add_users)
    return f"{of_igsm}+{of_user}" if of_user else of_igsm


def igsm_part(stamp: str) -> str:
    return stamp.partition("+")[0]


def _unknown() -> str:
    return f"{UNKNOWN}-{uuid.uuid4().hex[:8]}"


class _Digests:
    def __init__(self, without: Sequence[str]) -> None:
        self.found: dict[str, str] = {}
        self._without = without
        self._our_libraries: set[str] = set()

    def add_source(self, name: str, source: str, package: str) -> None:
        parsed, by_user = _parse(source, package), name.partition(".")[0] not in _OURS
        self.found[name] = parsed.digest
        if by_user and parsed.loads_by_name:
            raise _Unknown(f"{name} loads code by its name")
        for dotted in parsed.imports:
            self.add(dotted, by_user, dotted in parsed.optional)

    def add(self, dotted: str, by_user: bool, is_optional: bool = False) -> None:
        top, *parts = dotted.split(".")
        if top not in _OURS and not by_user:
            self._our_libraries.add(top)
        if top in self._our_libraries:
            return
        if (files := _files(top, parts)) is None:
            if not is_optional:
                raise _Unknown(f"Your code imports {top}, which is not on the path")
        elif top in _OURS:
            # Our `__init__` files only gather names, and `igsm.tasks` would gather every task.
            name, file = files.popitem()
            if not any(fnmatch.fnmatch(name, each) for each in self._without):
                self._add_file(name, file)
        elif any({"site-packages", "dist-packages"} & set(x.parts) for x in files.values()):
            self.found[top] = self.found.get(top) or _installed_digest(top)
        else:
            for name, file in files.items():
                if not file.is_relative_to(sysconfig.get_path("stdlib")):
                    self._add_file(name, file)

    def _add_file(self, name: str, file: pathlib.Path) -> None:
        if name in self.found:
            return
        # A copy can keep the older time of its original, but not its own time of change.
        status = file.stat()
        if any(igsm.IMPORTED_AT < at <= time.time() for at in (status.st_mtime, status.st_ctime)):
            raise _Unknown(f"{file} has changed since this process started")
        if file.suffix != ".py":
            self.found[name] = _digest([file])
            return
        if name.partition(".")[0] in _OURS:  # the names and tokens
            self.found |= {each.name: _digest([each]) for each in file.parent.glob("*.json")}
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        self.add_source(name, importlib.util.decode_source(file.read_bytes()), package)


def _files(top: str, parts: Sequence[str]) -> dict[str, pathlib.Path] | None:
    """Of the modules that importing a dotted name runs, outermost first. It runs none of them."""
    module = sys.modules.get(top)
    if (spec := module.__spec__ if module else importlib.util.find_spec(top)) is None:
        return None
    specs, rest = {top: spec}, list(parts)
    while rest and (folders := spec.submodule_search_locations):
        if (spec := importlib.machinery.PathFinder.find_spec(rest[0], list(folders))) is None:
            break
        specs[f"{next(reversed(specs))}.{rest.pop(0)}"] = spec
    return {name: pathlib.Path(str(x.origin)) for name, x in specs.items() if x.has_location}


def _installed_digest(top: str) -> str:
    """A library's files are hashed and not followed, which would take minutes."""
    spec = importlib.util.find_spec(top)
    assert spec
    folders = map(pathlib.Path, spec.submodule_search_locations or ())
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return _digest(files or [pathlib.Path(str(spec.origin))])


def _digest(files: Iterable[pathlib.Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _parse(source: str, package: str) -> _Parsed:
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise _Unknown(f"A module cannot be parsed ({error})") from error
    imports, optional, loads_by_name = list[str](), set[str](), False
    for node in ast.walk(tree):
        imports += _imported(node, package)
        if isinstance(node, ast.Try | ast.If):
            optional.update(name for inner in node.body for name in _imported(inner, package))
        elif isinstance(node, ast.Call):
            loads_by_name |= getattr(node.func, "attr", getattr(node.func, "id", "")) in _LOADERS
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    digest = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
    return _Parsed(digest, imports, optional, loads_by_name)


def _imported(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        outer = package.rsplit(".", node.level - 1)[0] if node.level else ""
        prefix = "".join(f"{part}." for part in (outer, node.module) if part)
        yield from (prefix + alias.name for alias in node.names)

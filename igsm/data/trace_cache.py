"""Caches the generator's traces and context checks on disk, beside JAX's compilation cache.

JAX looks a program up by its trace, so each start would trace the generator anew. These entries
are found by the package's source instead. They hold no code of a user's.
"""

import contextlib
import functools
import hashlib
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
from etils import epath

T = TypeVar("T")
_SOURCE = re.compile(r"(\w+/)*\w+\.(py|json)")


@functools.cache
def _package_digest() -> bytes:
    """Of the code and its tables. Editors leave other files and folders beside them."""
    package = Path(__file__).parents[1]
    named = (each.relative_to(package) for each in package.rglob("*"))
    files = sorted(each for each in named if _SOURCE.fullmatch(each.as_posix()))
    return hashlib.sha256(b"".join((package / each).read_bytes() for each in files)).digest()


def cached_on_disk(make: Callable[[], T], *depends_on: Any) -> T:
    """What `make` gave for the same source and `depends_on`, if the compilation cache is on."""
    settings = jax.config.values
    if not (settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]):
        return make()
    libraries = (jax.__version__, jax.default_backend(), settings["jax_enable_x64"])
    key = hashlib.sha256(pickle.dumps((_package_digest(), libraries, depends_on))).hexdigest()
    path = epath.Path(settings["jax_compilation_cache_dir"]) / f"igsm-{key}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():  # else a kill has torn it
            return pickle.loads(stored[32:])
    content = pickle.dumps(made := make())
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(content).digest() + content)
    return made


def traced_once(function: Callable[..., T], arguments: tuple, *depends_on: Any) -> Any:
    """`function`, jitted, for arguments like these on one device."""
    leaves, structure = jax.tree.flatten(arguments)
    shapes = [(each.shape, str(each.dtype)) for each in leaves]

    def export() -> tuple[bytearray, Any]:
        whole = jax.jit(lambda *flat: function(*jax.tree.unflatten(structure, flat)))
        flat = jax.jit(lambda *flat: jax.tree.leaves(whole(*flat)))
        exported = jax.export.export(flat)(*(jax.ShapeDtypeStruct(*each) for each in shapes))
        return exported.serialize(), jax.tree.structure(whole.eval_shape(*leaves))

    program, results = cached_on_disk(export, structure, shapes, depends_on)
    call = jax.export.deserialize(program).call
    return jax.jit(lambda *given: jax.tree.unflatten(results, call(*jax.tree.leaves(given))))

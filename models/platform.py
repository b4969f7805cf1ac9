"""The platform that a program is being traced for. Each has its own fastest form of some parts."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

_other: contextvars.ContextVar[str | None] = contextvars.ContextVar("platform", default=None)


def platform() -> str:
    """One of cpu, gpu and tpu. Every form gives the same result on each, apart from rounding."""
    return _other.get() or jax.default_backend()


@contextlib.contextmanager
def tracing_for(name: str) -> Iterator[None]:
    """To plan or compile for devices that are not here."""
    token = _other.set(name)
    try:
        yield
    finally:
        _other.reset(token)

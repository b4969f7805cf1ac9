"""A process that was forked from one that has used JAX would wait for ever on JAX's threads."""

import os

from jax._src import xla_bridge  # JAX has no public way to ask without starting them

from igsm.errors import UserError

_inherited = False


def require_own_jax() -> None:
    if _inherited:
        raise UserError(
            "this process was forked from one that has used JAX, so the generator would hang; use "
            "igsm.data.training_rows, or start workers with multiprocessing_context='spawn'"
        )


def _note_fork() -> None:
    global _inherited
    _inherited = bool(xla_bridge._backends)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

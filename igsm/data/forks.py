"""Refuses to generate in a process forked from one that has used JAX, where it would hang."""

import os

from igsm.errors import UserError
from igsm.jax_internals import has_started

_inherited = False


def require_not_forked() -> None:
    if _inherited:
        raise UserError(
            "this process was forked from one that has used JAX, so the generator would hang; use "
            "igsm.data.training_rows, or start workers with multiprocessing_context='spawn'"
        )


def _note_fork() -> None:
    global _inherited
    _inherited = has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

"""Trained and half-trained probes, in `eval/STEP/probes/`."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from igsm.errors import UserError
from igsm.evaluation.subject import Subject
from igsm.runs.files import write_atomically
from igsm.runs.mesh import leaf_name
from igsm.runs.results import fingerprint
from igsm.runs.runtime import on_main

Tree = TypeVar("Tree")


class Store:
    """One probe's file. Its name hashes the checkpoint's id, so no other model can find it."""

    def __init__(self, subject: Subject, settings: Mapping[str, Any]) -> None:
        name = fingerprint({**settings, "checkpoint": subject.checkpoint.id})
        self._path = subject.folder / "probes" / f"{name}.npz"

    def load(self, fresh: Tree) -> tuple[int, Tree]:
        """How far its training has come, and its state: `fresh`, if it has not begun."""
        if not on_main(self._path.exists):
            return 0, fresh
        try:
            stored = np.load(io.BytesIO(self._path.read_bytes()))
            return int(stored["done"]), jax.tree.map_with_path(
                lambda at, _: stored[leaf_name(at)], fresh
            )
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{self._path} is damaged; remove it to train that probe anew"
            ) from error

    def save(self, done: int, state: Any) -> None:
        arrays = {
            leaf_name(at): leaf for at, leaf in jax.tree.leaves_with_path(jax.device_get(state))
        }
        content = io.BytesIO()
        np.savez(content, done=done, **arrays)
        on_main(lambda: write_atomically(self._path, content.getvalue()))

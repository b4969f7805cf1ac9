"""Trained and half-trained probes, in `eval/STEP/probes/`."""

from collections.abc import Mapping
from typing import Any

from igsm.evaluation.evaluated import EvaluatedModel
from igsm.runs.hashes import fingerprint
from igsm.runs.runtime import on_main
from igsm.runs.snapshots import Snapshot


class Store(Snapshot):
    """One probe's file. Its name hashes the checkpoint's id, so no other model can find it."""

    def __init__(self, evaluated: EvaluatedModel, settings: Mapping[str, Any]) -> None:
        name = fingerprint({**settings, "checkpoint": evaluated.checkpoint.id})
        super().__init__(evaluated.folder / "probes" / f"{name}.npz")
        if evaluated.recompute and name not in evaluated.refitted:  # tasks share their probes
            evaluated.refitted.add(name)
            on_main(lambda: self._path.unlink(missing_ok=True))

"""Trained and half-trained probes, in `eval/STEP/probes/`."""

from collections.abc import Mapping
from typing import Any

from igsm.evaluation.subject import Subject
from igsm.runs.hashes import fingerprint
from igsm.runs.snapshots import Snapshot


class Store(Snapshot):
    """One probe's file. Its name hashes the checkpoint's id, so no other model can find it."""

    def __init__(self, subject: Subject, settings: Mapping[str, Any]) -> None:
        name = fingerprint({**settings, "checkpoint": subject.checkpoint.id})
        super().__init__(subject.folder / "probes" / f"{name}.npz")

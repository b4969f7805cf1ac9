"""Trained and half-trained probes, in `eval/STEP/probes/`."""

import logging
from collections.abc import Mapping
from typing import Any

from igsm.evaluation.evaluated import EvaluatedModel
from igsm.runs.hashes import fingerprint
from igsm.runs.runtime import is_main_process, on_main
from igsm.runs.snapshots import Snapshot

logger = logging.getLogger(__name__)


class Store(Snapshot):
    """One probe's file. Its name hashes the checkpoint's id, so no other model can find it."""

    def __init__(self, evaluated: EvaluatedModel, settings: Mapping[str, Any]) -> None:
        name = fingerprint({**settings, "checkpoint": evaluated.checkpoint.id})
        super().__init__(evaluated.folder / "probes" / f"{name}.npz")
        if name in evaluated.probes_met:  # tasks share their probes
            return
        if evaluated.recompute:
            self.remove()
        was_stored = on_main(self._path.exists)
        if was_stored and not any(evaluated.probes_met.values()) and is_main_process():
            logger.warning("Reusing stored probes; after a change of the code, pass --recompute")
        evaluated.probes_met[name] = was_stored

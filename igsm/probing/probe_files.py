"""Names the files of fitted and half-fitted probes, in `eval/STEP/probes/`."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from igsm.runs.code_stamp import code_stamp
from igsm.runs.config import fingerprint
from igsm.runs.mesh.processes import is_main_process, on_main
from igsm.runs.snapshots import Snapshot

logger = logging.getLogger(__name__)

# Fitting imports these, but they cannot change a probe's weights.
_APART_FROM_FITTING = (
    *("igsm.checking*", "igsm.runs.checkpoints", "igsm.runs.mesh.memory"),
    "igsm.runs.mesh.memory.decoding",
    *(f"igsm.data.{name}" for name in ("feed", "forks", "trace_cache")),
    *(f"igsm.evaluation.{name}" for name in ("decoding", "intervals", "queues")),
    *(f"igsm.evaluation.{name}" for name in ("searches", "solving")),
    # A probe's settings hash its labels, so an edit of one definition spares the other probes.
    *(f"igsm.probing.{name}" for name in ("definitions", "scoring")),
)


def fitting_code(method: str, block: str = "") -> str:
    """The stamp of the code that can change the weights of that method's probes."""
    module = "needed_set" if method == "needed-set" else "probe_group"
    without = [*_APART_FROM_FITTING, *["igsm.probing.linear"] * (method == "v-probe")]
    return code_stamp(f"igsm.probing.{module}", without, block=block)


class ProbeFiles:
    """A file's name hashes the checkpoint's id and the fitting's code, so that no other model and
    no other code can find it. With `recompute`, what earlier evaluations fitted is removed."""

    def __init__(
        self, folder: epath.Path, checkpoint: str, block: str = "", recompute: bool = False
    ) -> None:
        self._folder, self._checkpoint, self._recompute = folder / "probes", checkpoint, recompute
        self._code = functools.cache(lambda method: on_main(lambda: fitting_code(method, block)))
        self._was_stored: dict[str, bool] = {}

    def __call__(self, settings: Mapping[str, Any]) -> Snapshot:
        stamps = {"checkpoint": self._checkpoint, "code": self._code(settings["method"])}
        name = fingerprint({**settings, **stamps})
        file = Snapshot(self._folder / f"{name}.npz")
        if name not in self._was_stored:  # tasks share their probes
            if self._recompute:
                file.remove()
            was_stored = file.exists()
            if was_stored and not any(self._was_stored.values()) and is_main_process():
                logger.warning("Reusing stored probes, of the same code and settings")
            self._was_stored[name] = was_stored
        return file

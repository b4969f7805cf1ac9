"""`metrics.jsonl`, one line per logged step, and the same scalars for TensorBoard."""

import math
import struct
import time
from collections.abc import Mapping
from typing import Any

from etils import epath

from igsm.runs.files import GrowingFile
from igsm.runs.results import encode_lines, parse_lines


def read_metrics(run_path: epath.Path) -> list[dict[str, Any]]:
    path = run_path / "metrics.jsonl"
    if not path.exists():
        return []
    # What follows the last newline is still being written, or was cut short by a kill.
    return parse_lines(path.read_bytes().rpartition(b"\n")[0], path)


class MetricsLog:
    """Continues a run's logs after `step`. Later lines go, since those steps are done again."""

    def __init__(self, run_path: epath.Path, step: int) -> None:
        kept = [line for line in read_metrics(run_path) if line["step"] <= step]
        self._lines = GrowingFile(run_path / "metrics.jsonl", encode_lines(kept))
        # TensorBoard forgets what earlier files hold from the step of a START event on.
        start = _event(file_version="brain.Event:2")
        start += _event(step=step + 1, session_log={"status": "START"})
        name = f"events.out.tfevents.{time.time():.6f}.igsm"
        self._events = GrowingFile(run_path / "tensorboard" / name, start)

    def add(self, step: int, values: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        self._lines.add(encode_lines([{"step": step, **finite}]))
        scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._events.add(_event(step=step, summary={"value": scalars}))

    def sync(self) -> None:
        """Call it before a save, so that no checkpoint is ahead of the log."""
        self._lines.sync()
        self._events.sync()


def _event(**fields: Any) -> bytes:
    """One TFRecord. tensorboardX's own writer has a thread that hides failed writes."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), **fields).SerializeToString()
    length = struct.pack("<Q", len(event))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, event))

import json
import struct

import google_crc32c
import pytest
from etils import epath
from tensorboardX.proto.event_pb2 import Event, SessionLog

from igsm.runs import files
from igsm.runs.metrics import MetricsLog, read_metrics


@pytest.mark.parametrize("bucket", [False, True])
def test_resumed_log_has_each_step_once(tmp_path, monkeypatch, bucket):
    monkeypatch.setattr(files, "in_bucket", lambda path: bucket)
    if bucket:
        monkeypatch.setattr(files, "open", None, raising=False)  # so nothing can append
    run = epath.Path(tmp_path)
    log = MetricsLog(run, 0)
    for step in (1, 2, 3):
        log.add(step, {"loss": 1.0})
    log.sync()
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "lo')
    assert [line["step"] for line in read_metrics(run)] == [1, 2, 3]

    log = MetricsLog(run, 2)
    log.add(3, {"loss": float("nan")})
    log.sync()

    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [(line["step"], line["loss"]) for line in lines] == [(1, 1.0), (2, 1.0), (3, None)]


def checked(data, size):
    """The first `size` bytes of a TFRecord file and the rest, with the checksum between checked."""
    crc = google_crc32c.value(data[:size])
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    assert struct.unpack_from("<I", data, size) == (masked,)
    return data[:size], data[size + 4 :]


def test_tensorboard_gets_the_scalars_and_the_restart(tmp_path):
    MetricsLog(epath.Path(tmp_path), 10).add(11, {"loss": 0.5, "mfu": 0.25})
    (file,) = tmp_path.glob("tensorboard/events.out.tfevents.*")
    data, events = file.read_bytes(), []
    while data:
        length, data = checked(data, 8)
        record, data = checked(data, int.from_bytes(length, "little"))
        events.append(Event.FromString(record))
    version, start, scalars = events
    assert version.file_version == "brain.Event:2"
    assert (start.step, start.session_log.status, scalars.step) == (11, SessionLog.START, 11)
    assert {v.tag: v.simple_value for v in scalars.summary.value} == {"loss": 0.5, "mfu": 0.25}

"""Two processes on loopback, of which one comes later than a first collective would wait."""

import contextlib
import socket
import subprocess
import sys

import pytest

LATE = """
import sys, time
import numpy as np
from igsm.runs import checkpoints
from igsm.runs import files
from igsm.runs import mesh
from igsm.runs.mesh import processes
from igsm.runs.config import load_config

work, port, index, folder = sys.argv[1:]
with processes.started(processes.Cluster(False, f"127.0.0.1:{port}", 2, int(index), 60, 1)):
    array = mesh.place(np.arange(2, dtype=np.float32), mesh.batch_sharding(mesh.make_mesh()))
    saver = checkpoints.Saver(files.resolve(folder) / "checkpoints", load_config("smoke"))
    processes.exchange(None)
    time.sleep(35 * int(index))
    if work == "save":
        saver.save(1, weights={"array": array})
    saver.close()
    assert mesh.to_host(array).tolist() == [0, 1]
"""


@pytest.mark.slow
def test_the_early_process_waits_to_gather_and_to_save(tmp_path):
    with socket.socket() as first, socket.socket() as second:
        ports = {"gather": first, "save": second}
        for probe in ports.values():
            probe.bind(("127.0.0.1", 0))
        pairs = [[work, str(probe.getsockname()[1])] for work, probe in ports.items()]
    with contextlib.ExitStack() as stack:
        processes = [
            subprocess.Popen([sys.executable, "-c", LATE, work, port, index, tmp_path / work])
            for work, port in pairs
            for index in "01"
        ]
        for process in processes:
            stack.callback(process.kill)
        assert [process.wait(timeout=300) for process in processes] == [0] * 4

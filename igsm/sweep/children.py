"""Runs one stage as a child process on every host. Its memory and devices end with it."""

import contextlib
import itertools
import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from typing import IO, NamedTuple

from etils import epath

from igsm.runs.files import GrowingFile
from igsm.runs.hardware import SHARE_VARIABLE
from igsm.runs.runtime import Cluster, exchange
from igsm.sweep import peers
from igsm.sweep.stages import Stage

logger = logging.getLogger(__name__)

PROGRAM = (sys.executable, "-m", "igsm")
_POLL_SECONDS = 0.2
# Once a child has ended badly, its peers would wait minutes for it. They get this long.
_GRACE_SECONDS = 10.0
# The trainer's exit statuses after a signal, and those of a stage that it simply ended.
_STOPPED = {75: signal.SIGTERM, 130: signal.SIGINT}
_STOPPED |= {-number: number for number in _STOPPED.values()}
_MESSAGE = "igsm: "


class Slot(NamedTuple):
    """A share of one host, for one cell at a time. By default it is everything."""

    gpus: tuple[str, ...] = ()  # as in CUDA_VISIBLE_DEVICES
    cores: tuple[int, ...] = ()  # with no `gpus`, the cell runs on the CPU


class Ending(NamedTuple):
    stopped: bool = False
    failure: str = ""
    mistake: bool = False  # the failure is a UserError


class Launcher:
    """Every host makes the same calls, and gets the same endings."""

    def __init__(self, cluster: Cluster, side_by_side: int = 1) -> None:
        self.stop = 0  # the signal that ends the sweep, once there is one
        self._cluster, self._numbers = cluster, itertools.count()
        self._host_share = 1 / side_by_side

    def request_stop(self, number: int) -> None:
        self.stop = max(self.stop, int(number))

    def is_stopping(self) -> bool:
        """Whether any host has had a signal. All must call it."""
        number = max(exchange(self.stop))
        self.request_stop(number)
        return bool(number)

    def run(self, stage: Stage, slot: Slot, label: str, logs: epath.Path | None) -> Ending:
        if self.is_stopping():
            return Ending(stopped=True)
        cluster, board = peers.next_cluster(self._cluster), peers.Noticeboard(next(self._numbers))
        command = [*PROGRAM, *stage.arguments, *peers.cluster_flags(cluster)]
        # A file, where a pipe would break if this process were killed.
        with tempfile.TemporaryFile() as output:
            log = _Log(output, label, logs and logs / f"{cluster.process_id or 0}.log", command)
            status = self._watch(_start(command, slot, self._host_share, output), board, log)
            log.close()
        if status:
            board.post("ended")
        endings = exchange((status, log.cause))
        if stops := [_STOPPED[status] for status, _ in endings if status in _STOPPED]:
            self.request_stop(max(stops))
        failures = [(status, cause) for status, cause in endings if status]
        if not failures:
            return Ending()
        # A stage that breaks while the sweep is being stopped has most likely lost a peer.
        if self.is_stopping():
            return Ending(stopped=True)
        # An explanation of igsm's own comes first, and a child that was killed last.
        status, cause = min(failures, key=lambda f: (not f[1].startswith(_MESSAGE), f[0] < 0))
        if cause.startswith(_MESSAGE):
            return Ending(failure=cause.removeprefix(_MESSAGE), mistake=status == 2)
        how = f"ended by signal {-status}" if status < 0 else f"exit status {status}"
        return Ending(failure=f"{how}; its last line was: {cause}" if cause else how)

    def _watch(self, child: subprocess.Popen, board: peers.Noticeboard, log: "_Log") -> int:
        told, alone_since = False, None
        try:
            while child.poll() is None:
                time.sleep(_POLL_SECONDS)
                log.follow()
                notices = board.notices()
                if not told and (self.stop or "stop" in notices):
                    board.post("stop")
                    child.send_signal(self.stop or signal.SIGTERM)
                    told = True
                if "ended" in notices:
                    alone_since = alone_since or time.monotonic()
                    if time.monotonic() - alone_since > _GRACE_SECONDS:
                        child.kill()
        finally:
            child.terminate()  # only if an error here has left it running
        return child.returncode


def _start(
    command: list[str], slot: Slot, host_share: float, output: IO[bytes]
) -> subprocess.Popen:
    environment = dict(os.environ)
    environment[SHARE_VARIABLE] = str(host_share * float(environment.get(SHARE_VARIABLE, 1)))
    if slot.gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(slot.gpus)
    elif slot.cores:
        environment["JAX_PLATFORMS"] = "cpu"
    # The tables on stdout are left to the report.
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=output, env=environment
    )
    if slot.cores:
        # It is still starting Python, so its threads will inherit this.
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(child.pid, slot.cores)
    return child


class _Log:
    """Copies a child's messages to its cell's log, and shows them under the cell's name."""

    def __init__(
        self, source: IO[bytes], label: str, path: epath.Path | None, command: list[str]
    ) -> None:
        self.cause = ""  # igsm's own error message, or else the last line
        self._source, self._label, self._read = source.fileno(), label, 0
        self._file = None
        if path is not None:
            earlier = path.read_bytes() if path.exists() else b""
            self._file = GrowingFile(path, earlier + os.fsencode(f"$ {shlex.join(command)}\n"))

    def follow(self, ended: bool = False) -> None:
        new = os.pread(self._source, os.fstat(self._source).st_size - self._read, self._read)
        new = new if ended else new[: new.rfind(b"\n") + 1]
        self._read += len(new)
        if self._file and new:
            self._file.add(new)
        for line in filter(str.strip, new.decode(errors="replace").splitlines()):
            if not line.startswith(_MESSAGE):  # the runner reports that one
                logger.info("[%s] %s", self._label, line)
            if line.startswith(_MESSAGE) or not self.cause.startswith(_MESSAGE):
                self.cause = line.strip()[:1000]

    def close(self) -> None:
        self.follow(ended=True)
        if self._file:
            self._file.sync()

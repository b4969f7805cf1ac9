"""The smoke sweep for real, on two processes of two simulated devices each, on loopback."""

import contextlib
import csv
import shutil
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from igsm.evaluator import evaluate
from igsm.report.page import write_report
from igsm.runs.files import resolve
from igsm.runs.lease import Lease
from igsm.runs.results import read_lines
from igsm.sweep import status

CELLS = ["2-layers_seed=0", "2-layers_seed=1", "1-layers_seed=0", "1-layers_seed=1"]


def end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in (*psutil.Process(process.pid).children(), process):
            each.kill()


def launch(workdir, stop_when=None):
    """Both processes' exit statuses and messages. Process 1 gets SIGTERM once `stop_when()`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "igsm", "sweep", "--config=depth_width:smoke"]
    command += [f"--workdir={workdir}", "--config.mesh.fsdp=2", "--simulate-devices=2"]
    command += [f"--coordinator=127.0.0.1:{port}", "--num-processes=2"]
    logs = [workdir.parent / f"{index}.log" for index in range(2)]
    with contextlib.ExitStack() as stack:
        processes = []
        for index, log in enumerate(logs):
            errors = stack.enter_context(log.open("w"))
            processes.append(subprocess.Popen([*command, f"--process-id={index}"], stderr=errors))
            stack.callback(lambda own=processes[-1]: own.poll() is None and end(own))
        if stop_when:
            while not stop_when() and processes[1].poll() is None:
                time.sleep(0.05)
            processes[1].send_signal(signal.SIGTERM)
        statuses = [process.wait(timeout=3600) for process in processes]
    return statuses, [log.read_text() for log in logs]


@contextlib.contextmanager
def held_by_another_sweep(workdir, cells):
    """The pod is left only the cells that it must run."""
    with contextlib.ExitStack() as stack:
        for name in cells:
            stack.callback(Lease(resolve(workdir / name / "sweep-lease.json")).release)
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("every_process_caches")
def test_a_pod_survives_a_preemption_and_a_failing_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling is most of the test
    workdir = tmp_path / "sweep"
    failing, run = workdir / CELLS[0], workdir / CELLS[1]

    def is_evaluating():
        return (run / "logs/1.log").exists() and "Stage: eval" in (run / "logs/1.log").read_text()

    with held_by_another_sweep(workdir, CELLS[:1]):
        statuses, logs = launch(workdir, stop_when=is_evaluating)
    assert statuses == [75, 75], logs
    assert [cell.state for cell in status(workdir)] == ["waiting", "unfinished", *["waiting"] * 2]

    (failing / "metrics.jsonl").touch()  # a stranger's run, which the trainer refuses
    with held_by_another_sweep(workdir, CELLS[2:]):
        statuses, logs = launch(workdir)
    assert statuses == [1, 1], logs
    assert [f"cell {CELLS[0]} failed: train: " in log for log in logs] == [True, False]
    assert [cell.state for cell in status(workdir)] == ["failed", "finished", *["waiting"] * 2]
    assert len(read_lines(run / "starts.jsonl")) == 1

    # One process must find what the two found.
    shutil.copytree(run, tmp_path / "alone", ignore=shutil.ignore_patterns("eval"))
    alone = evaluate(tmp_path / "alone", ["accuracy", "layers"])
    name = "eval/20/outputs/op-4.test.greedy.jsonl"
    assert read_lines(run / name) == read_lines(tmp_path / "alone" / name)
    with open(write_report(workdir).parent / "results.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for task, metric in (("accuracy", "cut off"), ("layers", "nece")):
        theirs = [line for line in alone[task] if line["metric"] == metric]
        ours = [row for row in rows if row["metric"] == metric]
        assert [int(row["n"]) for row in ours] == [line["n"] for line in theirs] != []
        # Rounding may flip a probe's guess.
        expected = [pytest.approx(line["value"], abs=1.5 / line["n"]) for line in theirs]
        assert [float(row["value"]) for row in ours] == expected

"""Scheduling, failure and resuming, with a stand-in for each stage."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from igsm.cli.main import main
from igsm.errors import UserError
from igsm.runs.config import load_config
from igsm.runs.files import resolve
from igsm.runs.lease import Lease
from igsm.runs.run import VERSIONS
from igsm.sweep import Slot, Sweep, axis, children, grid, run_sweep, status

CELLS = ["2-layers_seed=0", "2-layers_seed=1", "1-layers_seed=0", "1-layers_seed=1"]


class Bench:
    def __init__(self, folder):
        self.control, self.workdir = folder, folder / "a sweep; $(of) 'cells'"

    def command(self, *flags):
        return main(["sweep", "--config=depth_width:smoke", f"--workdir={self.workdir}", *flags])

    def run(self, seeds=(0,), overrides=None, **options):
        cells = grid({"": load_config("smoke", overrides)}, axis("seed", seeds))
        return run_sweep(Sweep(cells), self.workdir, **options)

    def order(self, stage, action):
        (self.control / stage).write_text(action)

    def calls(self):
        """Those since it was last asked."""
        file = self.control / "calls"
        calls = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
        file.unlink(missing_ok=True)
        return calls

    def stages(self):
        return [f"{call['cell']}.{call['command']}" for call in self.calls()]

    def states(self):
        return [cell.state for cell in status(self.workdir)]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    script = Path(__file__).with_name("stand_in.py")
    program = (sys.executable, "-S", str(script), str(tmp_path), json.dumps(VERSIONS))
    monkeypatch.setattr(children, "PROGRAM", program)
    monkeypatch.setattr(children, "_POLL_SECONDS", 0.01)
    return Bench(tmp_path)


def test_each_stage_is_a_new_process_and_only_new_cells_run_again(bench):
    bench.run(seeds=(1,))
    calls = bench.calls()
    assert [call["command"] for call in calls] == ["sweep", "train", "eval"]
    assert len({call["pid"] for call in calls} - {os.getpid()}) == 3

    assert bench.run(seeds=(0, 1)).states == {"seed=0": "finished", "seed=1": "finished"}
    assert bench.stages() == ["all.sweep", "seed=0.train", "seed=0.eval"]
    shutil.rmtree(bench.workdir / "seed=0" / "checkpoints")  # to save space
    bench.run(seeds=(0, 1), overrides={"train.log_every": 7})
    assert bench.stages() == []


def test_other_or_lost_results_are_evaluated_again_without_training(bench):
    bench.run()
    bench.calls()
    bench.run(overrides={"eval.problems": 32})
    check, evaluation = bench.calls()
    assert (check["command"], evaluation["flags"]["config.eval.problems"]) == ("sweep", "32")

    (bench.workdir / "seed=0/eval/20/layers.jsonl").unlink()
    assert bench.states() == ["unfinished"]
    bench.run(overrides={"eval.problems": 32})
    assert (bench.stages(), bench.states()) == (["seed=0.eval"], ["finished"])


def test_a_cell_with_no_weights_is_never_trained_again(bench):
    bench.run()
    shutil.rmtree(bench.workdir / "seed=0/checkpoints")
    summary = bench.run(overrides={"eval.problems": 32})
    assert "to start over" in summary.failures["seed=0"]
    assert bench.stages().count("seed=0.train") == 1
    assert bench.run().states == {"seed=0": "finished"}


def test_a_cell_goes_on_keeping_what_it_kept_unless_asked(bench):
    def flags(*given):
        bench.command("--index=0", "--config.train.steps=30", *given)
        (bench.workdir / CELLS[0] / "ending.json").unlink()
        (own,) = (call["flags"] for call in bench.calls() if call["command"] == "train")
        return own["config.train.keep_last"], own["config.train.keep_every"]

    assert flags("--config.train.keep_last=5", "--config.train.keep_every=4") == ("5", "4")
    assert flags() == ("5", "4")
    assert flags("--config.train.keep_last=2") == ("2", "4")


def test_kept_checkpoints_are_graded_with_one_decoder(bench):
    bench.run(overrides={"train.keep_every": 5, "eval.decoders": "greedy,beam"})
    history, final = (call["flags"] for call in bench.calls()[2:])
    assert (history["step"], history["tasks"]) == ("all", "accuracy")
    assert [each["config.eval.decoders"] for each in (history, final)] == ["greedy", "greedy,beam"]


def test_failed_cells_are_reported_while_the_others_go_on(bench, capsys):
    bench.order(f"{CELLS[0]}.train", "mistake")
    bench.order(f"{CELLS[2]}.eval", "killed")
    assert bench.command() == 1
    assert f"cell {CELLS[0]} failed: train: a mistake\n" in capsys.readouterr().err
    assert bench.states() == ["failed", "finished", "failed", "finished"]
    assert "some progress" in (bench.workdir / CELLS[0] / "logs/0.log").read_text()
    assert main(["status", str(bench.workdir)]) == 0
    shown = capsys.readouterr().out
    assert "2 failed, 2 finished" in shown and f"{CELLS[2]}: eval: ended by signal 9" in shown

    bench.calls()
    assert bench.command() == 0
    assert bench.stages() == [f"{CELLS[0]}.train", f"{CELLS[0]}.eval", f"{CELLS[2]}.eval"]


@pytest.mark.parametrize(
    ("stage", "action", "exit_status"),
    [("train", "SIGTERM", 75), ("train", "SIGINT", 130), ("eval", "terminated", 75)],
)
def test_a_signal_stops_the_sweep_and_leaves_its_cell_unfinished(bench, stage, action, exit_status):
    bench.order(f"{CELLS[1]}.{stage}", action)
    assert bench.command() == exit_status
    assert bench.stages()[-1] == f"{CELLS[1]}.{stage}"
    assert bench.states() == ["finished", "unfinished", "waiting", "waiting"]
    assert bench.command() == 0
    assert bench.stages()[0] == f"{CELLS[1]}.{stage}"


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ("--index=2", [2]),
        ("--index=3,0-1,1", [0, 1, 3]),
        ("--only=*seed=1", [1, 3]),
        ("--only=1-layers* --index=0-2", [2]),
    ],
)
def test_an_index_or_a_glob_selects_cells(bench, flags, chosen):
    assert bench.command(*flags.split()) == 0
    assert bench.states() == ["finished" if n in chosen else "waiting" for n in range(4)]


def test_the_memory_keys_reach_every_stage(bench):
    bench.run(overrides={"mesh.memory_gib": 3})
    assert [call["flags"]["config.mesh.memory_gib"] for call in bench.calls()[1:]] == ["3.0"] * 2


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_cells_run_side_by_side_on_their_own_devices_and_cores(bench):
    cores = sorted(os.sched_getaffinity(0))
    for seed in (0, 1):
        bench.order(f"seed={seed}.train", "meet")  # each fails unless the other runs too
    slots = {"0,1": Slot(("0", "1"), (cores[0],)), "2,3": Slot(("2", "3"), (cores[-1],))}
    summary = bench.run(seeds=(0, 1, 2), slots=list(slots.values()))
    assert list(summary.states.values()) == ["finished"] * 3
    calls = bench.calls()
    assert {call["share"] for call in calls} == {0.5}
    gpus = {call["cell"]: call["gpus"] for call in calls}
    assert {gpus["seed=0"], gpus["seed=1"]} == set(slots)
    for cell in ("seed=0", "seed=1"):
        used = json.loads((bench.workdir / cell / "cores.json").read_text())
        assert tuple(used) == slots[gpus[cell]].cores


@pytest.mark.parametrize("file", ["sweep-lease.json", "lease.json"])
def test_a_cell_that_another_process_holds_is_left_to_it(bench, file):
    lease = Lease(resolve(bench.workdir / CELLS[0] / file))
    try:
        assert bench.command() == 3
        assert bench.states() == ["running", "finished", "finished", "finished"]
    finally:
        lease.release()
    assert not any(stage.startswith(CELLS[0]) for stage in bench.stages())


def test_nothing_trains_if_the_check_on_the_devices_fails(bench):
    bench.order("all.sweep", "mistake")
    with pytest.raises(UserError, match=r"^a mistake$"):
        bench.run()
    assert bench.stages() == ["all.sweep"] and not bench.workdir.exists()


def test_a_changed_cell_is_refused_before_any_starts(bench):
    bench.run(seeds=(1,))
    bench.calls()
    with pytest.raises(UserError, match=r"seed=1 holds a run whose train.steps is 20, not 30"):
        bench.run(seeds=(0, 1), overrides={"train.steps": 30})
    assert bench.calls() == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--index=4", "from 0 to 3"),
        ("--index=0-9", "from 0 to 3, not 9"),
        ("--index=2-1", "--index"),
        ("--only=3-layers*", "select no cell; the names are like 2-layers_seed=0"),
        ("--device=h100", "--device is for --dry-run"),
        ("--dry-run --devices=8", "needs --device"),
        ("--dry-run --device=v5e --devices=3", "does not divide among 3 devices"),
        ("--dry-run --device=v5e --config.mesh.memory_gib=0.001", "does not fit in memory"),
        ("--config.seed=5", "would train the same model"),
        ("--config.probe.layers=2", "cell 1-layers_seed=0: no layer 2"),
        ("--config.train.step=2", "did you mean 'train.steps'"),
        ("--tasks=acuracy", "no task 'acuracy'"),
        ("--config=smoke", "must return a Sweep"),
        ("--config=depth_width", "depth_width:paper"),
        ("--gpus 0 0,1", "named twice"),
        ("--cores 3-1", "--cores"),
        ("--cores 60000", "--cores|no core 60000"),
        ("--dry-run --rate=0", "--rate"),
    ],
)
def test_a_mistake_gets_one_line_and_starts_nothing(bench, capsys, flags, message):
    assert bench.command(*flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert any(part in line for part in message.split("|"))
    assert bench.calls() == [] and not bench.workdir.exists()


def test_recompute_evaluates_again_and_never_trains_again(bench):
    bench.run(seeds=(0, 1))
    bench.calls()
    shutil.rmtree(bench.workdir / "seed=0/checkpoints")
    assert set(bench.run(seeds=(0, 1), recompute=True).states.values()) == {"finished"}
    (call,) = bench.calls()
    assert (call["cell"], call["command"], "recompute" in call["flags"]) == ("seed=1", "eval", True)

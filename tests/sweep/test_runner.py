"""Scheduling, failure and resuming, with a stand-in for the worker."""

import json
import os
import shutil
import sys
import threading
from pathlib import Path

import psutil
import pytest

from igsm.cli.main import main
from igsm.data.text.vocabulary import lexicon_of
from igsm.errors import UserError
from igsm.runs.config import load_config, with_overrides
from igsm.runs.config.keys import default_config
from igsm.runs.config.settings import problem_set
from igsm.runs.config.user_names import with_lexicon
from igsm.runs.files import resolve
from igsm.runs.lease import Lease
from igsm.runs.run import VERSIONS, Run
from igsm.sweep import Cell, Slot, Sweep, axis, follow_up, grid, ladder, run_sweep, status, workers
from igsm.sweep.dry_run import Assumptions, dry_run
from igsm.training.resuming import with_stored_settings
from tests.support import ROOT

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
        return [f"{call['cell']}.{call['stage']}" for call in self.calls()]

    def workers(self):
        """The stages since it was last asked, by the process that took them."""
        taken = {}
        for call in self.calls():
            taken.setdefault(call["pid"], []).append(f"{call['cell']}.{call['stage']}")
        assert not any(map(psutil.pid_exists, taken))
        return [" ".join(stages).replace("seed=", "") for stages in taken.values()]

    def states(self):
        return [cell.state for cell in status(self.workdir)]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    script = Path(__file__).with_name("stand_in.py")
    program = (sys.executable, "-S", str(script), str(tmp_path), json.dumps(VERSIONS))
    monkeypatch.setattr(workers, "PROGRAM", program)
    return Bench(tmp_path)


def test_one_worker_takes_every_stage_and_logs_each_in_its_cell(bench):
    bench.run(seeds=(0, 1))
    assert bench.workers() == ["all.check 0.train 0.eval 1.train 1.eval"]
    log = (bench.workdir / "seed=1/logs/0.log").read_text().splitlines()
    assert [line.partition(",")[0] for line in log] == [
        "Stage: train",
        "working on train of seed=1",
        "Stage: eval",
        "working on eval of seed=1",
    ]


@pytest.mark.parametrize(
    ("action", "first", "second", "state"),
    [
        ("leak", "", "0.eval 1.train 1.eval", "finished"),
        ("die-idle", "", "0.eval 1.train 1.eval", "finished"),
        ("mistake", "", "1.train 1.eval", "failed"),
        ("killed", "", "0.train 0.eval 1.train 1.eval", "finished"),
        ("killed killed", "0.train", "1.train 1.eval", "failed"),
        ("exit exit", "0.train", "1.train 1.eval", "failed"),
    ],
)
def test_a_worker_is_replaced_and_only_a_new_ones_crash_counts(bench, action, first, second, state):
    bench.order("seed=0.train", action)
    assert bench.run(seeds=(0, 1)).states == {"seed=0": state, "seed=1": "finished"}
    assert bench.workers() == ["all.check 0.train", *filter(None, (first, second))]


def test_a_users_task_shares_its_process_with_nothing_after_it(bench):
    file = bench.control / "mine.py"
    file.write_text("from igsm.tasks import Task\nTASK = Task.per_set('mine', print)")
    cells = grid({"": load_config("smoke")}, axis("seed", (0, 1)))
    run_sweep(Sweep(cells, [f"{file}:TASK"]), bench.workdir)
    assert bench.workers() == ["all.check", "0.train 0.eval", "1.train 1.eval"]
    run_sweep(Sweep(cells, [f"{file}:TASK"]), bench.workdir, recompute=True)
    assert bench.workers() == ["0.eval", "1.eval"]


def test_a_users_block_shares_its_process_only_with_cells_that_have_it(bench, monkeypatch):
    monkeypatch.setattr("igsm.runs.config.user_block.restored", lambda config, *_: config)
    block = {"model.block": f"{ROOT}/examples/gated_block.py:GatedBlock"}
    cells = grid({"": load_config("smoke")}, {"a": {}, "b": block}, axis("seed", (0, 1)))
    run_sweep(Sweep([cells[n] for n in (0, 2, 3, 1)]), bench.workdir)
    assert bench.workers() == [
        "all.check",
        "a_0.train a_0.eval b_0.train b_0.eval b_1.train b_1.eval",
        "a_1.train a_1.eval",
    ]


def test_a_pinned_file_of_any_size_reaches_the_worker(bench):
    text = json.dumps(lexicon_of(problem_set(load_config("smoke")).world)) + " " * 3_000_000
    config = with_lexicon(load_config("smoke"), text)
    run_sweep(Sweep(grid({"a": config})), bench.workdir)
    assert [list(call["files"].values()) for call in bench.calls()[:2]] == [[text]] * 2


def test_a_cell_that_pauses_is_left_unfinished_while_the_others_go_on(bench):
    bench.order(f"{CELLS[0]}.train", "pause")
    assert bench.command() == 75
    assert bench.states() == ["unfinished", *["finished"] * 3]
    assert f"{CELLS[0]}.eval" not in bench.stages()
    assert bench.command() == 0
    assert bench.stages() == [f"{CELLS[0]}.train", f"{CELLS[0]}.eval"]


def test_a_worker_that_refuses_the_host_ends_the_sweep_and_fails_no_cell(bench, capsys):
    bench.order(f"{CELLS[0]}.train", "terminated")
    assert bench.command() == 75  # the cells are checked now
    bench.order("start", "mistake")
    assert bench.command() == 2
    assert capsys.readouterr().err.endswith("igsm: a mistake\n")
    assert bench.states() == ["unfinished", *["waiting"] * 3]


def test_only_new_cells_run_again(bench):
    bench.run(seeds=(1,))
    bench.calls()
    assert bench.run(seeds=(0, 1)).states == {"seed=0": "finished", "seed=1": "finished"}
    assert bench.stages() == ["all.check", "seed=0.train", "seed=0.eval"]
    shutil.rmtree(bench.workdir / "seed=0" / "checkpoints")  # to save space
    bench.run(seeds=(0, 1), overrides={"train.log_every": 7})
    assert bench.stages() == []


def test_other_or_lost_results_are_evaluated_again_without_training(bench):
    bench.run()
    bench.calls()
    bench.run(overrides={"eval.problems": 32})
    check, evaluation = bench.calls()
    assert (check["stage"], evaluation["config"]["eval.problems"]) == ("check", 32)

    shutil.rmtree(bench.workdir / "seed=0/eval/20/measurements/layers")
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


def test_a_cell_goes_on_keeping_what_it_kept_unless_asked(bench, workdir):
    def kept(*given):
        """As the trainer settles the config that its worker receives."""
        bench.order(f"{CELLS[0]}.train", "pause")
        bench.command("--index=0", *given)
        received = with_overrides(default_config(), bench.calls()[-1]["config"])
        (run := with_stored_settings(Run(resolve(workdir), received))).store_config()
        return run.config.train.keep_last, run.config.train.keep_every

    assert kept("--config.train.keep_last=5", "--config.train.keep_every=4") == (5, 4)
    assert kept() == (5, 4)
    assert kept("--config.train.keep_last=2") == (2, 4)


def test_kept_checkpoints_are_graded_with_one_decoder(bench):
    bench.run(overrides={"train.keep_every": 5, "eval.decoders": "greedy,beam"})
    history, final = bench.calls()[2:]
    assert (history["stage"], history["tasks"]) == ("history", ["accuracy"])
    decoders = [each["config"]["eval.decoders"] for each in (history, final)]
    assert decoders == [["greedy"], ["greedy", "beam"]]


def test_failed_cells_are_reported_while_the_others_go_on(bench, capsys):
    bench.order(f"{CELLS[0]}.train", "mistake")
    bench.order(f"{CELLS[2]}.eval", "killed killed")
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
    assert [call["config"]["mesh.memory_gib"] for call in bench.calls()[1:]] == [3, 3]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_cells_run_side_by_side_on_their_own_devices_and_cores(bench):
    cores = sorted(os.sched_getaffinity(0))
    for seed in (0, 1):
        bench.order(f"seed={seed}.train", "meet")  # each fails unless the other runs too
    slots = {"0,1": Slot(("0", "1"), (cores[0],)), "2,3": Slot(("2", "3"), (cores[-1],))}
    summary = bench.run(seeds=(0, 1, 2), slots=list(slots.values()))
    assert list(summary.states.values()) == ["finished"] * 3
    calls = bench.calls()
    assert {call["environment"]["IGSM_HOST_SHARE"] for call in calls} == {"0.5"}
    used = {(x["pid"], x["environment"]["CUDA_VISIBLE_DEVICES"], *x["cores"]) for x in calls}
    assert sorted(each[1:] for each in used) == [("0,1", cores[0]), ("2,3", cores[-1])]


def test_cells_run_side_by_side_on_their_own_chips(bench):
    for name in CELLS[:2]:
        bench.order(f"{name}.train", "meet")
    assert bench.command("--chips", "0", "2-3") == 0
    names = ("VISIBLE_CHIPS", "CHIPS_PER_PROCESS_BOUNDS", "PROCESS_BOUNDS", "PROCESS_PORT")
    calls = bench.calls()
    used = {tuple(call["environment"][f"TPU_{name}"] for name in names) for call in calls}
    assert used == {("0", "1,1,1", "1,1,1", "8476"), ("2,3", "1,2,1", "1,1,1", "8478")}
    assert [call["stage"] for call in calls].count("check") == 2  # one for each size


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_cores_alone_ask_for_the_cpu(bench, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    core = min(os.sched_getaffinity(0))
    for seed, slot in enumerate((Slot(cores=(core,)), Slot(cores=(core,), chips=(0,)), Slot())):
        bench.run(seeds=(seed,), slots=[slot])
        assert bench.calls()[0]["environment"].get("JAX_PLATFORMS") == (None if seed else "cpu")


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
    bench.order("all.check", "mistake")
    with pytest.raises(UserError, match=r"^a mistake$"):
        bench.run()
    assert bench.stages() == ["all.check"] and not bench.workdir.exists()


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
        ("--chips 0-1 1", "named twice"),
        ("--chips 0-2", "1, 2, 4 or 8 chips"),
        ("--chips 0 --gpus 1", "not allowed with"),
        ("--chips 0 --coordinator=localhost:1 --num-processes=2 --process-id=0", "one host"),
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
    assert (call["cell"], call["stage"], call["recompute"]) == ("seed=1", "eval", True)


def test_a_second_sweep_in_a_directory_leaves_the_first_ones_cells_as_they_are(bench):
    bench.order("seed=0.eval", "mistake")
    bench.run(seeds=(0, 1))
    bench.run(seeds=(2,))
    assert bench.states() == ["finished", "failed", "finished"]
    assert [cell.state for cell in status(bench.workdir / "seed=0")] == ["failed"]
    shutil.rmtree(bench.workdir / "seed=0")
    bench.run(seeds=(2,))
    assert [cell.name for cell in status(bench.workdir)] == ["seed=2", "seed=1"]


def test_every_cell_is_given_the_same_copy_of_its_source(bench, workdir):
    options = {"overrides": {"train.init_from": str(workdir)}}
    bench.run(seeds=(0,), **options)
    shutil.rmtree(workdir / "checkpoints/20")
    bench.run(seeds=(0, 1), **options)
    first, second = (call["source_copy"] for call in bench.calls() if call["stage"] == "train")
    assert first == second and os.listdir(Path(first, "checkpoints")) == ["20"]


def chained():
    """A ladder of two lengths, and a cell that starts from the longer. The last comes first."""
    rungs = ladder([Cell("", load_config("smoke"))], (40, 20))
    return Sweep([*follow_up(rungs[1:], {"tuned": {"train.steps": 10}}), *reversed(rungs)])


def trained(bench):
    return [stage.removesuffix(".train") for stage in bench.stages() if stage.endswith(".train")]


@pytest.mark.parametrize("options", [{}, {"index": 0}, {"slots": [Slot(), Slot(), Slot()]}])
def test_cells_run_once_each_after_their_sources(bench, options):
    summary = run_sweep(chained(), bench.workdir, **options)
    assert trained(bench) == ["steps=20", "steps=40", "steps=40_tuned"]
    assert set(summary.states.values()) == {"finished"}


def test_a_cell_waits_for_the_job_that_holds_its_source(bench):
    lease, released = Lease(resolve(bench.workdir) / "steps=20" / "sweep-lease.json"), []
    threading.Timer(1.5, lambda: (released.append(trained(bench)), lease.release())).start()
    assert run_sweep(chained(), bench.workdir, index=1).states == {"steps=40": "finished"}
    assert released == [[]] and trained(bench) == ["steps=20", "steps=40"]


@pytest.mark.parametrize(("action", "state"), [("mistake", "failed"), ("pause", "unfinished")])
def test_a_source_that_stops_is_tried_once_and_holds_up_what_follows(bench, action, state):
    bench.order("steps=20.train", action)
    summary = run_sweep(chained(), bench.workdir)
    assert trained(bench) == ["steps=20"] and set(summary.states.values()) == {state}
    assert set(bench.states()) <= {state, "waiting" * (state != "failed")}
    assert state != "failed" or "steps=20, which failed" in summary.failures["steps=40"]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({}, {"train.init_from": "cell:c"}, "no cell of that name"),
        ({"train.init_from": "cell:b"}, {"train.init_from": "cell:a"}, "starts from itself"),
        ({}, {"train.init_from": "cell:a", "model.layers": 3}, "model.layers is 2, not 3"),
        ({"train.stop_at": 5}, {"train.init_from": "cell:a"}, "leaves unfinished"),
        ({}, {"train.continue_from": "cell:a", "train.steps": 40}, "names a cosine run"),
    ],
)
def test_a_source_that_cannot_serve_is_refused_before_any_work(bench, first, second, cause):
    with pytest.raises(UserError, match=cause):
        run_sweep(Sweep(grid({"": load_config("smoke")}, {"a": first, "b": second})), bench.workdir)
    assert not bench.workdir.exists()


def test_a_cell_whose_source_was_removed_is_refused(bench):
    run_sweep(chained(), bench.workdir)
    source, file = (
        Run.open(bench.workdir / "steps=40"),
        bench.workdir / "steps=40_tuned/config.json",
    )
    origin = {"step": 40, "checkpoint": source.checkpoint_id(40)}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"origin": origin}))
    assert not run_sweep(chained(), bench.workdir).failures
    source.path.rmtree()
    with pytest.raises(UserError, match="weights that the cell steps=40 no longer has"):
        run_sweep(chained(), bench.workdir)


def test_a_dry_run_counts_shared_steps_once():
    table = dry_run(chained(), range(3), Assumptions()).splitlines()
    tokens = [float(line.split()[3]) for line in table[2:5]]
    a_step = 8 * load_config("smoke").data.context
    assert tokens == pytest.approx([10 * a_step, (40 - 16) * a_step, 20 * a_step], rel=0.01)

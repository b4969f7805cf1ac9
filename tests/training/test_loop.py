import json
import math
import random
import resource
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from igsm.data.rows import Role
from igsm.errors import UserError
from igsm.runs.config import load_config
from igsm.runs.config.settings import model_config, training_flops
from igsm.runs.files import resolve
from igsm.runs.mesh import hardware, make_mesh
from igsm.runs.mesh.memory import training as training_memory
from igsm.runs.results import read_lines
from igsm.runs.run import Run
from igsm.training import loop, starting_point
from igsm.training.batches import Batches
from igsm.training.init_from import inherit, shared_copy
from igsm.training.loop import Outcome, TrainingError, train
from igsm.training.resuming import with_stored_settings
from scripts.kill_and_resume import kill_once, mismatches


@pytest.fixture
def smoke(one_device):
    def run(workdir, monitor=None, mesh=one_device, **settings):
        overrides = {f"train.{key}": value for key, value in settings.items()}
        return train(load_config("smoke", overrides), workdir, monitor, mesh)

    return run


@pytest.fixture
def halfway(unbroken, tmp_path):
    """A run whose newest checkpoint is of step 10, and whose log goes on to step 20."""
    workdir = shutil.copytree(unbroken.path, tmp_path / "halfway")
    shutil.rmtree(workdir / "checkpoints/20")
    return workdir


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def losses(run):
    return [line["loss"] for line in run.metrics()]


def test_run_learns_and_records_itself(unbroken):
    assert [line["step"] for line in unbroken.metrics()] == list(range(1, 21))
    uniform = math.log(model_config(unbroken.config).vocab_size)
    assert losses(unbroken)[0] == pytest.approx(uniform, abs=0.1)
    assert losses(unbroken)[-1] < uniform - 0.5
    assert unbroken.steps() == [10, 20]
    assert unbroken.is_finished() and not unbroken.has_live_trainer()
    start = json.loads((unbroken.path / "starts.jsonl").read_text())
    assert (start["versions"]["jax"], start["devices"]) == (jax.__version__, 1)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """As `unbroken`, on two groups of two devices."""
    workdir = tmp_path_factory.mktemp("sharded")
    train(load_config("smoke", {"mesh.fsdp": 2}), workdir)
    return Run.open(workdir)


def test_four_devices_agree_with_one(unbroken, sharded):
    np.testing.assert_allclose(losses(sharded), losses(unbroken), atol=1e-4, rtol=0)


def test_run_pauses_and_resumes_on_another_mesh(unbroken, smoke, halfway):
    assert smoke(halfway, mesh=make_mesh(2), stop_at=13) == Outcome.PAUSED
    assert Run.open(halfway).steps() == [10, 13]
    assert smoke(halfway) == Outcome.FINISHED
    np.testing.assert_allclose(losses(Run.open(halfway)), losses(unbroken), atol=1e-4, rtol=0)


def test_kill_in_a_save_loses_nothing(sharded, tmp_path):
    workdir = shutil.copytree(sharded.path, tmp_path / "killed")
    shutil.rmtree(workdir / "checkpoints/20")
    flags = ["--config=smoke", "--config.mesh.fsdp=2", "--simulate-devices=4"]
    kill_once(workdir, [*flags, "--config.train.checkpoint_every=2"], "saving", 1, random.Random(1))
    assert (workdir / "lease.json").exists()
    assert train(sharded.config, workdir) == Outcome.FINISHED
    assert mismatches(workdir, sharded.path) == []
    assert all(path.name.isdecimal() for path in workdir.glob("checkpoints/*"))


def test_signals_save_and_lose_nothing_and_end_the_script(unbroken, smoke, halfway):
    for number, raised, step in [
        (signal.SIGTERM, SystemExit(75), 14),
        (signal.SIGINT, KeyboardInterrupt(), 18),
        (signal.SIGINT, KeyboardInterrupt(), 20),  # during the last step
    ]:
        monitor = lambda _, number=number: signal.raise_signal(number) or {}  # noqa: E731
        with pytest.raises(type(raised)) as caught:
            smoke(halfway, monitor, eval_every=4)
        assert (caught.value.args, Run.open(halfway).steps()[-1]) == (raised.args, step)
    assert smoke(halfway) == Outcome.FINISHED
    assert mismatches(halfway, unbroken.path) == []


@pytest.fixture
def a_minute_a_step(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)

    def batch(self, done, real=Batches.__getitem__):
        clock.seconds += 60
        return real(self, done)

    monkeypatch.setattr(Batches, "__getitem__", batch)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.seconds))


@pytest.mark.usefixtures("a_minute_a_step")
def test_checkpoints_follow_the_clock_and_change_no_bit(unbroken, smoke, halfway):
    # A step that is already on its way is finished first.
    smoke(halfway, checkpoint_every=0, checkpoint_minutes=3, keep_last=9)
    assert Run.open(halfway).steps() == [10, 14, 18, 20]
    assert mismatches(halfway, unbroken.path) == []


@pytest.mark.usefixtures("a_minute_a_step")
def test_run_pauses_when_its_time_is_up_and_always_gets_further(unbroken, smoke, halfway):
    for minutes, step in [(3, 14), (1e-9, 16)]:
        assert smoke(halfway, max_minutes=minutes) == Outcome.PAUSED
        assert Run.open(halfway).steps()[-1] == step
    assert smoke(halfway, max_minutes=60) == Outcome.FINISHED
    assert mismatches(halfway, unbroken.path) == []


def test_run_resumes_with_the_split_that_it_began_with(one_device, tmp_path, monkeypatch):
    def unrolled(workdir, stop_at, **more):
        overrides = {key.replace("__", "."): value for key, value in more.items()}
        train(
            load_config("smoke", {"train.stop_at": stop_at, **overrides}), workdir, None, one_device
        )
        return read_lines(workdir / "starts.jsonl")[-1]["unroll"]

    with monkeypatch.context() as at_first:  # as if memory had been short
        at_first.setattr(
            training_memory, "device_bytes", lambda *case: math.inf if case[2].unroll else 0
        )
        assert not unrolled(tmp_path / "planned", 1)
    assert not unrolled(tmp_path / "planned", 2)
    with monkeypatch.context() as once, pytest.raises(ZeroDivisionError):
        once.setattr(loop, "compile_step", lambda *_: 1 / 0)  # a start that gets no further
        unrolled(tmp_path / "planned", 3, model__unroll=True)
    assert unrolled(tmp_path / "planned", 3, model__unroll=True)
    assert not unrolled(tmp_path / "forced", 1, model__unroll=False)
    assert not unrolled(tmp_path / "forced", 2, mesh__memory_gib=4)


def test_bfloat16_run_trains_and_loads_in_float32_where_there_is_none(
    unbroken, one_device, tmp_path, monkeypatch
):
    monkeypatch.setattr(hardware, "_CPU_INFO", tmp_path / "no features")
    train(load_config("smoke", {"model.dtype": "bfloat16"}), tmp_path, mesh=one_device)
    run = Run.open(tmp_path)
    assert losses(run) == losses(unbroken)
    assert read_lines(tmp_path / "starts.jsonl")[0]["dtype"] == "float32"
    assert (run.config.model.dtype, run.load(one_device).model.config.dtype) == (
        "bfloat16",
        "float32",
    )


def test_watching_a_run(smoke, halfway, one_device):
    def monitor(model):
        assert Run.open(halfway).has_live_trainer()
        with pytest.raises(UserError, match="in use by a live trainer"):
            smoke(halfway)
        return {"sum": np.asarray(model.embedding[...]).sum()}

    settings = {"eval_every": 4, "log_every": 5, "keep_every": 16, "keep_last": 1}
    smoke(halfway, monitor, **settings, peak_flops=1e12, profile_at=12)

    run = Run.open(halfway)
    lines = {line["step"]: line for line in run.metrics()[10:]}
    assert {step: "sum" in lines[step] for step in lines} == {12: 1, 15: 0, 16: 1, 20: 1}
    assert run.steps() == [16, 20]
    assert lines[16]["sum"] == np.asarray(run.load(one_device, 16).model.embedding[...]).sum()
    flops = 6 * 32 * (2 * 12 * 32 + model_config(run.config).vocab_size) + 12 * 2 * 32 * 128
    assert lines[20]["mfu"] == pytest.approx(lines[20]["tokens_per_second"] * flops / 1e12)
    assert len(list(halfway.glob("tensorboard/plugins/profile/*/*.xplane.pb"))) == 1


def test_finished_run_changes_nothing(unbroken, smoke):
    before = contents(unbroken.path)
    assert smoke(unbroken.path, log_every=7) == Outcome.FINISHED
    assert contents(unbroken.path) == before


def test_a_run_resumes_with_what_it_stored_for_every_key_that_is_not_set(smoke, tmp_path):
    smoke(tmp_path, steps=6, learning_rate=0.01, log_every=2, stop_at=2)
    for config in (load_config("smoke", {"train.steps": 20}), load_config("tiny")):
        with pytest.raises(UserError, match=r"train\.steps is 6, not"):
            train(config, tmp_path)
    (edited := load_config("smoke")).train.steps = 7
    with pytest.raises(UserError, match=r"train\.steps is 6, not 7"):
        train(edited, tmp_path)
    assert smoke(tmp_path, stop_at=4) == Outcome.PAUSED and smoke(tmp_path) == Outcome.FINISHED
    lines = Run.open(tmp_path).metrics()
    assert [line["step"] for line in lines] == [2, 4, 6]
    assert [line["learning_rate"] for line in lines] == pytest.approx([0.004, 0.008, 0.0001])


def test_a_resumed_config_is_checked_whole_and_an_edit_outlasts_an_override(smoke, tmp_path):
    smoke(tmp_path, batch_size=12, log_every=2, stop_at=1)
    with pytest.raises(UserError, match=r"must divide train\.batch_size=12"):
        smoke(tmp_path, microbatches=8)
    for log_every in (100, 1):  # the default, and then the preset's own
        (config := load_config("smoke")).train.log_every = log_every
        run = with_stored_settings(Run(resolve(tmp_path), config))
        assert (run.config.train.log_every, run.config.train.batch_size) == (log_every, 12)
        run.store_config()


def test_changed_config_is_refused_with_its_keys(smoke, halfway):
    before = contents(halfway)
    with pytest.raises(UserError, match=r"beta1 is 0.9, not 0.5; train.steps is 20, not 30; "):
        smoke(halfway, steps=30, beta1=0.5, log_every=7)
    assert contents(halfway) == before


def test_damaged_newest_checkpoint_is_named_and_kept(smoke, halfway):
    shutil.rmtree(halfway / "checkpoints/10/optimizer/ocdbt.process_0")
    (halfway / "checkpoints/10/commit_success.txt").unlink()
    before = contents(halfway)
    with pytest.raises(UserError, match="checkpoints/10 is damaged"):
        smoke(halfway)
    assert contents(halfway) == before


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax's own
def test_failed_save_ends_the_run_and_spares_earlier_checkpoints(smoke, halfway):
    before, limits = contents(halfway / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # longer files fail
        return {}

    try:
        with pytest.raises(OSError, match="could not save step 12"):
            smoke(halfway, fill_the_disk, eval_every=12, checkpoint_every=4, keep_last=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Run.open(halfway).steps() == [10]
    assert before.items() <= contents(halfway / "checkpoints").items()


def test_loss_that_is_not_finite_displaces_no_checkpoint(smoke, halfway, monkeypatch):
    def poisoned(*args, restore=starting_point.restore_state):
        state = restore(*args)
        return state._replace(
            optimizer=jax.tree.map(lambda x: -x if x.ndim else x, state.optimizer)
        )

    monkeypatch.setattr(
        starting_point, "restore_state", poisoned
    )  # the root of a negative second moment
    with pytest.raises(TrainingError, match=r"not finite at step 11 \(step 10 is saved\)"):
        smoke(halfway, checkpoint_every=1, keep_last=1, log_every=100)
    assert Run.open(halfway).steps() == [10]


def test_row_with_padding_ends_the_run(smoke, halfway, monkeypatch):
    def padded(self, done, real=Batches.__getitem__):
        rows = real(self, done)
        with jax.transfer_guard("allow"):
            return rows._replace(roles=rows.roles * 0 + int(Role.PADDING))

    monkeypatch.setattr(Batches, "__getitem__", padded)
    with pytest.raises(TrainingError, match="failed to fill a row of step 11"):
        smoke(halfway)


def test_new_run_starts_from_anothers_weights(unbroken, smoke, one_device, tmp_path):
    smoke(tmp_path, init_from=str(unbroken.checkpoints / "10"), stop_at=1)
    run = Run.open(tmp_path)
    ours, theirs = run.load(one_device, 0).model, unbroken.load(one_device, 10).model
    assert jax.tree.all(jax.tree.map(np.array_equal, ours, theirs))
    assert losses(run)[0] < losses(unbroken)[0] - 0.3
    # The same weights on the same rows: those of the source's next step, and not of its first.
    assert losses(run)[0] == pytest.approx(losses(unbroken)[10], abs=1e-5)
    assert run.origin[:2] == (10, unbroken.checkpoint_id(10))
    assert run.flops(1) == pytest.approx(training_flops(run.config) * 11 / 20)
    smoke(tmp_path, init_from=str(unbroken.checkpoints / "10"), stop_at=2)
    assert Run.open(tmp_path).origin == run.origin
    smoke(tmp_path / "third", init_from=str(tmp_path), stop_at=1)
    assert Run.open(tmp_path / "third").origin.first_row == 12 * run.config.train.batch_size


def test_a_sweeps_cells_share_a_source_that_goes_on_training(smoke, halfway, one_device, tmp_path):
    config = load_config("smoke", {"train.init_from": str(halfway)})
    folder, first = resolve(tmp_path / "copies"), Run.open(halfway).checkpoint_id(10)
    copy = shared_copy(config, folder)
    smoke(halfway, keep_last=1)
    assert Run.open(halfway).steps() == [20] and shared_copy(config, folder) == copy
    assert inherit(config, one_device, copy)[1][:2] == (10, first)
    shutil.rmtree(halfway)
    smoke(halfway, stop_at=10)
    with pytest.raises(UserError, match="has been trained anew"):
        shared_copy(config, folder)


def test_eval_every_needs_no_monitor(smoke, halfway):
    smoke(halfway, eval_every=6)
    assert [x["step"] for x in Run.open(halfway).metrics() if "accuracy" in x] == [12, 18]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.context": 32}, "would leave out"),
        ({"train.batch_size": 20, "train.microbatches": 2}, "multiple of 8, such as 16 or 24"),
        ({"model.attention": "cudnn"}, "use auto, which picks plain"),
        ({"train.init_from": "nowhere"}, "train.init_from: .* is not a run directory"),
        ({"train.init_from": None, "model.layers": 3}, "model.layers is 2, not 3"),
        ({"train.init_from": None, "model.loops": 2}, "model.loops is 1, not 2"),
        ({"train.init_from": None, "model.positions": "none"}, "model.positions is 'rotary'"),
        ({"model.positions": "learned", "model.max_positions": 9}, "needs 128 positions"),
    ],
)
def test_mistake_is_refused_before_anything_is_written(overrides, message, unbroken, tmp_path):
    overrides = {key: value or str(unbroken.path) for key, value in overrides.items()}
    with pytest.raises(UserError, match=message):
        train(load_config("smoke", overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()

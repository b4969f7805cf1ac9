import logging
import re
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

from igsm.cli.main import main
from igsm.errors import UserError
from igsm.evaluation.memory import rows_to_decode
from igsm.evaluation.searches import Decoder
from igsm.runs import hardware as hardware_module
from igsm.runs.config import load_config
from igsm.runs.hardware import ACCELERATORS, GIB, SHARE_VARIABLE, hardware_of, named_hardware
from igsm.runs.memory import compiled_bytes
from igsm.runs.mesh import make_mesh
from igsm.runs.run import Run
from igsm.training import compiling, memory
from igsm.training.loop import train
from igsm.training.memory import Split, device_bytes, splits_that_fit, step_bytes
from igsm.training.step import trace_step


def planned(device, devices=1, **overrides):
    config = load_config("med", {key.replace("__", "."): x for key, x in overrides.items()})
    return splits_that_fit(config, named_hardware(config, device, devices))[0]


# What the H100's compiler gave for the step of med, in GiB, as in `benchmarks.memory`.
@pytest.mark.parametrize(
    ("layers", "heads", "rows", "split", "compiled"),
    [
        (12, 12, 512, Split(1, False), 144.56),
        (12, 12, 32, Split(1, True), 3.00),
        (12, 12, 4, Split(4, False), 2.06),
        (4, 30, 64, Split(2, False), 12.80),
        (20, 13, 64, Split(2, False), 19.09),
    ],
)
def test_the_plan_is_a_little_over_the_h100s_compiler(layers, heads, rows, split, compiled):
    shape = {"model.layers": layers, "model.heads": heads, "train.batch_size": rows}
    config = load_config("med", shape)
    assert 1 <= step_bytes(config, named_hardware(config, "h100", 1), split) / GIB / compiled < 1.2


def test_the_plan_is_not_under_this_machines_compiler(one_device):
    config = load_config("smoke")
    compiled = compiled_bytes(trace_step(config, one_device).lower().compile())
    assert 1 <= step_bytes(config, hardware_of(config, one_device), Split(1, False)) / compiled < 2


def test_the_split_is_the_fastest_that_fits_and_never_below_the_configs():
    assert [planned("h100", n) for n in (1, 4, 8)] == [(4, False), (1, False), (1, False)]
    assert planned("h100", 8, train__microbatches=4, model__remat=True) == (4, True)
    assert planned("h100", train__batch_size=600, train__microbatches=3) == (4, False)
    assert planned("h100", mesh__memory_gib=2.3).remat
    assert planned("h100", mesh__fit_memory=False) == (1, False)


def test_decoding_counts_its_beams():
    config = load_config("med")
    greedy, beam = (
        rows_to_decode(config, named_hardware(config, "v5e", 1), Decoder(name), 4096)
        for name in ("greedy", "beam")
    )
    caches = beam * 4 * (2 * 12 * 768 * 2048 * 2)  # room for each beam
    assert greedy == 32 and 8 * GIB < caches < 10 * GIB


def test_a_cpu_plans_from_its_total_memory_shared_among_cells_and_devices(
    monkeypatch, one_device, tmp_path
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr(hardware_module, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware_module, "_CGROUPS", tmp_path)
    config = load_config("smoke")
    assert 44 * GIB < hardware_of(config, one_device).memory <= 48 * GIB
    assert 11 * GIB < hardware_of(config, make_mesh()).memory <= 12 * GIB
    monkeypatch.setenv(SHARE_VARIABLE, "0.5")
    assert 20 * GIB < hardware_of(config, one_device).memory <= 24 * GIB

    (tmp_path / "job/step").mkdir(parents=True)  # as Slurm confines a job
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text(f"{32 * GIB}\n")
    assert 8 * GIB < hardware_of(config, one_device).memory <= 12 * GIB


@pytest.mark.slow
def test_a_run_with_little_memory_says_how_it_splits_and_learns_the_same(
    unbroken, one_device, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("igsm"), "propagate", True)
    room = device_bytes(unbroken.config, hardware_of(unbroken.config, one_device), Split(8, True))
    config = load_config("smoke", {"mesh.memory_gib": 1.001 * room / GIB})
    with caplog.at_level(logging.INFO, "igsm"):
        train(config, tmp_path, mesh=one_device)
    assert "raised to train.microbatches=8, model.remat=true" in caplog.text
    run = Run.open(tmp_path)
    assert (run.config.train.microbatches, run.config.model.remat) == (1, False)
    ours, theirs = ([line["loss"] for line in each.metrics()] for each in (run, unbroken))
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


def test_a_compiler_that_disagrees_with_the_plan_has_the_last_word(monkeypatch, one_device):
    def traced(config, mesh):
        def compile_it():
            if config.train.microbatches == 1:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
            return 2 * GIB / config.train.microbatches

        return SimpleNamespace(lower=lambda: SimpleNamespace(compile=compile_it))

    monkeypatch.setattr(compiling, "trace_step", traced)
    monkeypatch.setattr(compiling, "compiled_bytes", lambda size: size)
    config = load_config("smoke")
    hardware = hardware_of(config, one_device)
    assert compiling.compile_step(config, one_device, hardware._replace(memory=GIB)).split == (
        4,
        False,
    )
    with pytest.raises(UserError, match=r"needs at least 0\.25 GiB"):
        compiling.compile_step(config, one_device, hardware._replace(memory=GIB / 5))


def test_what_cannot_fit_is_refused_before_anything_is_written(workdir, tmp_path, capsys):
    little = "--config.mesh.memory_gib=1e-4"
    assert main(["train", "--config=smoke", f"--workdir={tmp_path / 'new'}", little]) == 2
    for task in ("accuracy", "probes", "linear"):
        assert main(["eval", f"--workdir={workdir}", f"--tasks={task}", little]) == 2
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 4 and all("does not fit in memory" in line for line in lines)
    assert memory.REMEDY in lines[0] and "lower eval.context" in lines[1]
    assert not (tmp_path / "new").exists() and not (workdir / "eval").exists()


@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_dry_run_plans_for_devices_that_are_not_here(device, capsys):
    assert main(["train", "--config=med", "--dry-run", f"--device={device}", "--devices=4"]) == 0
    report = dict(re.split(r"\s{2,}", line) for line in capsys.readouterr().out.splitlines())
    used, usable = map(float, re.findall(r"([\d.]+) GiB", report["memory per device"]))
    # 128 rows a device, each of which keeps about 0.3 GiB.
    assert 0.28 * 128 / int(report["microbatches"]) < used <= usable
    hours = 2.38e19 / (0.3 * ACCELERATORS[device].peak_flops) / 3600
    assert float(report["device-hours"]) == pytest.approx(hours, rel=0.01)
    assert float(report["wall-clock time"].split()[0]) == pytest.approx(hours / 4, rel=0.01)
    assert ("unchecked" in report["memory formula"]) == (device != "h100")


def test_a_dry_run_exits_2_if_nothing_fits(capsys):
    flags = ["train", "--config=med", "--config.model.heads=64", "--dry-run", "--device=v5e"]
    assert main(flags) == 2 and "higher mesh.fsdp" in capsys.readouterr().err
    assert main([*flags, "--devices=16", "--config.mesh.fsdp=16"]) == 0

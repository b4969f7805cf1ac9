"""The examples of docs/extending.md work as they are printed."""

import csv
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import igsm
from igsm.checking import check
from igsm.cli.main import main
from igsm.errors import UserError
from igsm.runs.results import read_lines, where
from tests.support import ROOT, commands, example_files


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in example_files().items():
        Path(name).write_text(code)


def losses(folder):
    return [line["loss"] for line in igsm.Run.open(folder).metrics()]


def test_the_checker_needs_no_jax_though_igsm_has_every_name():
    script = "import sys, igsm, igsm.checking; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"False\n"
    assert [getattr(igsm, name).__name__ for name in dir(igsm)] == igsm.__all__


@pytest.mark.slow
def test_every_command_with_the_probe_and_the_task(examples, capsys):
    assert Path("gated_block.py").read_text() in (ROOT / "examples/gated_block.py").read_text()
    for command in commands(ROOT / "docs/extending.md"):
        assert main(command) == 0, capsys.readouterr().err
    probed = runpy.run_path("my_probe.py")["lines"]
    assert len(probed) == 4 and all(line["value"] >= line["majority"] - 0.2 for line in probed)

    gated = losses("runs/gated")
    assert losses("runs/blocks/gated_seed=0") == pytest.approx(gated, abs=1e-4)
    assert losses("runs/blocks/usual_seed=0") != pytest.approx(gated, abs=1e-3)
    assert gated[-1] < gated[0] - 0.5
    (line,) = where(read_lines(Path("runs/gated/eval/20/length.jsonl")), set="op=3")
    assert 1 <= line["needed"] <= 3 and line["n"] == 16
    with open("runs/blocks/report/results.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for metric in ("paired difference", "paired difference by distractors"):
        assert {row["against"] for row in where(rows, metric=metric)} == {"no model.block"}

    assert losses("runs/40")[:17] == losses("runs/20")[:17] and len(losses("runs/40")) == 40
    first = igsm.Run.open("runs/mine").metrics()[0]
    assert first["z"] == pytest.approx(first["solution_loss"], abs=0.2)  # both are log(vocabulary)


@pytest.mark.slow
def test_the_script_and_the_edited_model(examples):
    found = runpy.run_path("my_script.py")
    for line in where(found["lines"], metric="accuracy"):
        own = where(found["problems"], run=line["run"], set=line["set"], decoder=line["decoder"])
        assert len(own) == line["n"] and np.mean([x["correct"] for x in own]) == line["value"]
    for each in found["problems"]:
        assert each["mistake"] == check(each | {"modulus": 7}, each["output"]).mistake
        assert each["steps"] == each["solution"].count("Define")

    edited = runpy.run_path("ablate.py")
    saved, source = igsm.Run.open("runs/ablated").load().model, edited["run"].load().model
    kernels = [np.asarray(model.blocks.mlp_out.kernel[...]) for model in (saved, source)]
    assert not kernels[0][0].any() and kernels[1][0].any()
    np.testing.assert_array_equal(kernels[0][1], kernels[1][1])
    assert {(x["step"], x["flops"]) for x in igsm.results("runs/ablated")} == {(1, None)}
    with pytest.raises(UserError, match="layers is 2, not 1"):
        igsm.save_run(saved, igsm.Run.open("runs/depths/1").config, "runs/other")
    with pytest.raises(UserError, match="runs/depths/2"):
        igsm.save_run(saved, edited["run"].config, "runs/depths/2")


@pytest.mark.slow
def test_logging_to_weights_and_biases(examples, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    try:
        assert runpy.run_path("with_wandb.py")["last_loss"] == losses("runs/logged")[-1]
    finally:
        wandb.teardown()


@pytest.mark.slow
def test_the_study_at_its_smallest(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/study.py"))["main"](str(tmp_path), "smoke", "10")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    counts = [{row[0]: row[3] for row in rows if row[1] == layers} for layers in "24"]
    assert counts[0] == counts[1] and len(counts[0]) > 1
    flops = [float(row[2]) for row in rows]
    assert max(flops) / min(flops) < 1.03
    assert losses(tmp_path / "4-layers-longer")[:9] == losses(tmp_path / "4-layers")[:9]

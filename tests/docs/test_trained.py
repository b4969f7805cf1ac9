"""The shipped models are the runs whose results the manual gives."""

import shutil

import pytest

from igsm.evaluator import evaluate
from igsm.runs.config import differences
from igsm.runs.results import read_lines, where
from igsm.runs.run import Run
from igsm.sweep import load_sweep
from igsm.tasks.heights import WHEN_TALL
from tests.support import ROOT

TRAINED = ROOT / "trained"
SHAPES = {"deep": "8-layers", "shallow": "2-layers-double"}


def test_they_are_the_sweeps_first_seed_and_small():
    cells = dict(load_sweep("depth_width:planning").cells)
    for name, shape in SHAPES.items():
        run = Run.open(TRAINED / name)
        assert not differences(run.config, cells[f"{shape}_seed=0"])
        assert run.steps() == [run.config.train.steps]
    assert sum(path.stat().st_size for path in TRAINED.rglob("*") if path.is_file()) < 8e6


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_a_copy_scores_as_the_committed_lines_say(name, tmp_path):
    copy = shutil.copytree(TRAINED / name, tmp_path / name)
    lines = evaluate(copy, ["accuracy"], overrides={"eval.problems": 512, "eval.ops": ()})
    (fresh,) = where(lines["accuracy"], metric=WHEN_TALL, set="op<=12")
    committed = read_lines(ROOT / "docs/results/planning/accuracy.jsonl")
    (line,) = where(committed, metric=WHEN_TALL, set="op<=12", shape=SHAPES[name], seed=0)
    verdicts = "".join(f"{byte:08b}" for byte in bytes.fromhex(line["verdicts"]))[: fresh["n"]]
    assert fresh["value"] == pytest.approx(verdicts.count("1") / fresh["n"], abs=0.01)

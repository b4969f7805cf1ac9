"""The shipped models are the runs whose results the manual gives."""

import shutil

import numpy as np
import pytest

from igsm.checking import parse_problem
from igsm.data import generate
from igsm.evaluation.sets import plain_set
from igsm.evaluator import evaluate
from igsm.runs.config import differences
from igsm.runs.results import read_lines, where
from igsm.runs.run import Run
from igsm.sweep import load_sweep
from igsm.tasks.heights import WHEN_TALL
from tests.support import ROOT

TRAINED = ROOT / "trained"
# Each one's sweep and cell, and the folder of that sweep's result lines.
SHIPPED = {
    "deep": ("planning_ladder", "8-layers_seed=1_steps=8000", "ladder"),
    "shallow": ("planning_ladder", "2-layers-double_seed=1_steps=8000", "ladder"),
    "whole-deep": ("whole", "8-layers_seed=0", "whole"),
    "whole-shallow": ("whole", "2-layers-double_seed=0", "whole"),
}


def committed_verdicts(name, metric="accuracy"):
    """[seeds, problems], on the training distribution."""
    (_, cell, folder), config = SHIPPED[name], Run.open(TRAINED / name).config
    lines = read_lines(ROOT / f"docs/results/{folder}/accuracy.jsonl")
    lines = where(lines, metric=metric, set=plain_set(config).name, split="test")
    lines = where(lines, shape=cell.partition("_")[0], step=config.train.steps)
    assert [line["seed"] for line in lines] == [0, 1, 2]
    packed = [list(bytes.fromhex(line["verdicts"])) for line in lines]
    return np.unpackbits(np.uint8(packed), axis=1, count=lines[0]["n"]).astype(int)


@pytest.mark.parametrize("name", SHIPPED)
def test_each_is_a_finished_cell_of_its_sweep(name):
    (sweep, cell, _), run = SHIPPED[name], Run.open(TRAINED / name)
    cell = dict(load_sweep(f"depth_width:{sweep}").cells)[cell]
    assert not differences(run.config, cell)
    assert run.config.probe.steps == cell.probe.steps
    assert run.steps() == [run.config.train.steps]


@pytest.mark.parametrize("pair", [("deep", "shallow"), ("whole-deep", "whole-shallow")])
def test_a_pair_is_small(pair):
    files = (path for name in pair for path in (TRAINED / name).rglob("*") if path.is_file())
    assert sum(path.stat().st_size for path in files) < 8e6
    assert {path.name for path in TRAINED.iterdir()} == SHIPPED.keys()


def test_the_pair_that_plans_has_the_median_lead():
    deep, shallow = (Run.open(TRAINED / name).config for name in ("deep", "shallow"))
    leads = (committed_verdicts("deep") - committed_verdicts("shallow")).sum(1)
    assert deep.seed == shallow.seed
    assert leads[deep.seed] == np.median(leads)


@pytest.mark.slow
def test_the_pair_that_writes_whole_solutions_has_the_median_lead():
    deep, shallow = (Run.open(TRAINED / f"whole-{name}").config for name in ("deep", "shallow"))
    records = generate(plain_set(deep, "test"), deep.eval.problems, seed=deep.eval.seed)
    counted = [x["op"] >= 3 and parse_problem(x).distractors >= 6 for x in records]
    gains = committed_verdicts("whole-deep") - committed_verdicts("whole-shallow")
    leads = gains[:, counted].sum(1)
    assert deep.seed == shallow.seed
    assert leads[deep.seed] == np.median(leads)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_a_copy_scores_as_the_committed_lines_say(name, tmp_path):
    copy = shutil.copytree(TRAINED / name, tmp_path / name)
    config = Run.open(copy).config
    no_more_sets = {f"eval.{key}": () for key in ("ops", "long_prompt_ops", "reask_ops")}
    lines = evaluate(copy, ["accuracy"], overrides={"eval.problems": 512, **no_more_sets})
    for metric in ("accuracy", WHEN_TALL):
        (fresh,) = where(lines["accuracy"], metric=metric, set=plain_set(config).name)
        expected = committed_verdicts(name, metric)[config.seed, : fresh["n"]].mean()
        assert fresh["value"] == pytest.approx(expected, abs=0.01)

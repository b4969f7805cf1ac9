"""What the release of format 1 (commit 2868628) stored must still open, resume and be recognised.

The archive holds what these commands wrote at that commit, less logs, plots and three cells'
checkpoints. `finished-metrics.jsonl` is that release's own continuation of the run.

    igsm train --config=smoke --workdir=run --config.train.stop_at=10
    igsm eval --workdir=run --tasks=ALL SEVEN --config.probe.names=nece,can_next
    igsm sweep --config=depth_width:smoke --workdir=sweep --config.train.keep_last=1
    igsm study reversal --config=smoke --workdir=study
"""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from igsm.data import Vocabulary, World
from igsm.evaluator import evaluate
from igsm.report.models import read_model
from igsm.report.page import write_report
from igsm.runs import upgrade
from igsm.runs.cells import read_json, results_of_run
from igsm.runs.config import fingerprint, flatten, load_config, with_overrides
from igsm.runs.config.keys import default_config
from igsm.runs.files import resolve
from igsm.runs.measurements import Measurements
from igsm.runs.results import read_lines, where
from igsm.runs.run import Run
from igsm.studies import load_study, report_study, run_study
from igsm.studies.directory import Study
from igsm.sweep import load_sweep, run_sweep, status, workers
from igsm.sweep.stages import goal_hash
from igsm.training.loop import Outcome, train
from igsm.training.resuming import with_stored_settings

TASKS = ("accuracy", "planning", "linear", "probes", "layers", "mistakes", "patching")
PROBES = {"probe.names": "nece,can_next"}
LATER_METRICS = (
    "accuracy by height",
    "accuracy at height 4 and up",
    "settling layer",
    "answer accuracy",
)
TOKEN_HASHES = {
    "gpt2": "4a5f705e158c92a8",
    "word": "c67e06ba34fafd4c",
    "name": "fad37625771f506e",
    "parameter": "f8efd2489e809edd",
    "terse": "9395370c854cb950",
    "direct": "9395370c854cb950",
}


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.suffix != ".png"}


@pytest.mark.parametrize("scheme", TOKEN_HASHES)
def test_the_tokens_are_those_that_runs_without_a_vocabulary_file_have(scheme):
    size = 100 if scheme in ("gpt2", "word", "name") else 20
    tokens = Vocabulary(World(100, 4, size, ordered_letters=True, tokens=scheme)).tokens
    assert fingerprint({"tokens": tokens}) == TOKEN_HASHES[scheme]


def test_no_default_reaches_a_stored_run_or_its_hash(stored, monkeypatch):
    """This fails for a new key that `upgrade._BEFORE` lacks."""
    cell, plans = stored / "sweep/2-layers_seed=0", read_json(stored / "sweep/sweep.json")
    before = Run.open(cell).config

    def other(value):
        if isinstance(value, bool):
            return not value
        return value if value is None else value + type(value)("1")

    defaults = default_config()
    changed = with_overrides(defaults, {key: other(x) for key, x in flatten(defaults).items()})
    monkeypatch.setattr(upgrade, "default_config", lambda: changed)
    assert Run.open(cell).config.to_json() == before.to_json()
    assert goal_hash(Run.open(cell).config, ["accuracy", "layers"]) == plans[cell.name]


def test_a_run_resumes_with_the_losses_that_its_release_went_on_to(stored, one_device):
    assert train(load_config("smoke"), stored / "run", mesh=one_device) == Outcome.FINISHED
    theirs = [line["loss"] for line in read_lines(stored / "finished-metrics.jsonl")]
    ours = [line["loss"] for line in Run.open(stored / "run").metrics()]
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)
    assert read_lines(stored / "run/starts.jsonl")[-1]["unroll"] is False  # as it began


def test_a_default_that_has_changed_is_kept_by_the_runs_that_had_it(stored):
    """This fails for a changed default that `upgrade._OLD_DEFAULTS` lacks."""
    released = Run.open(stored / "run")
    for _ in range(2):  # the second time as today's code stores it
        resumed = with_stored_settings(Run(released.path, load_config("smoke")))
        assert resumed.config.probe.patience == resumed.config.train.eval_every == 0
        changed = {key for key, x in flatten(resumed.config).items() if x != released.config[key]}
        assert changed <= {"overridden", "train.stop_at", "probe.patch_pairs"}
        resumed.store_config()
    asked = load_config("smoke", {"probe.patience": 4_000})
    assert with_stored_settings(Run(released.path, asked)).config.probe.patience == 4_000


def test_a_new_run_has_the_losses_of_the_release(stored, unbroken):
    theirs = [line["loss"] for line in read_lines(stored / "finished-metrics.jsonl")]
    np.testing.assert_allclose([x["loss"] for x in unbroken.metrics()], theirs, atol=1e-4, rtol=0)


def results_of(workdir, task):
    return [line for each in results_of_run(Run.open(workdir), 10, task) for line in each.lines]


def test_a_runs_results_are_kept_whole_when_todays_code_measures_it(stored):
    folder = stored / "run/eval/10"
    theirs = {task: read_lines(folder / f"{task}.jsonl") for task in TASKS}
    outputs = [(folder / line["outputs"]).read_text() for line in theirs["accuracy"]]
    for measured_anew in (False, True):
        if measured_anew:
            new = evaluate(stored / "run", ["accuracy"], overrides={"eval.problems": 2})["accuracy"]
            assert where(read_model(resolve(stored / "run"), {}).lines, metric="accuracy", n=2)
            assert new == read_lines(folder / "accuracy.jsonl")
        kept = {task: where(results_of(stored / "run", task), code="") for task in TASKS}
        assert [(folder / line["outputs"]).read_text() for line in kept["accuracy"]] == outputs
        for task in TASKS:
            same = {"code": "", "outputs": ""}
            assert [line | same for line in kept[task]] == [line | same for line in theirs[task]]


@pytest.mark.parametrize("cut", [9, None])
def test_a_measurement_that_was_cut_short_is_passed_over(stored, cut):
    path = stored / "run/eval/10/accuracy.jsonl"
    names = list(dict.fromkeys(line["cell"] for line in read_lines(path)))
    path.write_text(path.read_text()[: -cut if cut else None])
    found = dict.fromkeys(line["cell"] for line in results_of(stored / "run", "accuracy"))
    assert list(found) == names[: -1 if cut else None]


@pytest.mark.slow
def test_a_runs_results_and_probes_come_out_as_they_did(stored):
    theirs = Path(shutil.move(stored / "run/eval/10", stored / "theirs"))
    for task, ours in evaluate(stored / "run", TASKS, overrides=PROBES).items():
        assert_same_figures(ours, read_lines(theirs / f"{task}.jsonl"))
    old, new = (
        [
            x["weights.head_DC"]
            for x in map(np.load, folder.glob("probes/*"))
            if "weights.head_DC" in x
        ]
        for folder in (theirs, stored / "run/eval/10")
    )
    assert len(old) == len(new) > 0
    assert all(any(np.allclose(ours, head, atol=1e-4) for ours in new) for head in old)


def assert_same_figures(ours, theirs):
    # Hard negatives came later, and the read-out layers are now judged on them.
    ours, theirs = (
        [
            x
            for x in lines
            if x.get("parameters") != "unneeded but used" and x["metric"] != "read-out layer"
        ]
        for lines in ([x for x in ours if x["metric"] not in LATER_METRICS], theirs)
    )
    keys = ("metric", "cell", "settings", "n")
    assert [[x[key] for key in keys] for x in ours] == [[x[key] for key in keys] for x in theirs]
    for new, old in zip(ours, theirs, strict=True):
        # Rounding may flip one guess of a probe.
        allowed = 1e-4 if "effect" in old["metric"] else 1.5 / max(old["n"], 1) * ("method" in old)
        assert new["value"] == (old["value"] and pytest.approx(old["value"], abs=allowed))


def test_a_sweep_is_finished_and_reports(stored, monkeypatch):
    monkeypatch.setattr(workers, "PROGRAM", ("false",))  # any stage would fail
    summary = run_sweep(load_sweep("depth_width:smoke"), stored / "sweep")
    assert list(summary.states.values()) == ["finished"] * 4
    assert [cell.state for cell in status(stored / "sweep")] == ["finished"] * 4
    assert (
        "paired difference" in write_report(stored / "sweep").with_name("results.csv").read_text()
    )


@pytest.mark.slow
def test_a_study_reports_and_is_kept_when_todays_code_measures_it(stored):
    study = Study.open(stored / "study")
    theirs, arrays = study.lines(), contents(stored / "study/arrays")
    assert "E7" in report_study(study.path).read_text() and len(theirs) > 20
    run_study("reversal", load_study("reversal", "smoke"), study.path)
    assert [x["value"] for x in study.lines()] == pytest.approx(
        [x["value"] for x in theirs], abs=1e-3
    )
    every = Measurements(study.path, "results").every()
    assert [line for each in every if not each.code for line in each.lines] == theirs
    assert set(contents(stored / "study/unstamped/arrays").values()) == set(arrays.values())

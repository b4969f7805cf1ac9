"""The manual's commands and examples work as they are printed."""

import csv
import importlib.metadata
import re
import runpy
import shlex
from pathlib import Path

import pytest

from igsm.cli import flags
from igsm.cli.main import Parser, main
from igsm.evaluation.sets import plain_set
from igsm.evaluation.user_problem import read_user_problem
from igsm.evaluator import evaluate
from igsm.runs.config import load_config, with_overrides
from igsm.runs.results import read_lines, where
from igsm.runs.run import Run
from igsm.studies import load_study
from igsm.training.loop import train
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_COMMAND = re.compile(r"^(?:    |\$ )(?:\.venv/bin/)?(igsm|python (train|eval)\.py) (.+)$", re.M)


def commands(page):
    """The arguments of each `igsm` command that a page shows."""
    for _, script, rest in _COMMAND.findall(page.read_text().replace("\\\n", "")):
        for line in f"{script} {rest}".split("&& igsm"):
            yield shlex.split(
                line.partition(" > ")[0].partition(" | ")[0].rstrip(" &"), comments=True
            )


class Parsed(Exception):
    pass


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_flags_and_keys_that_exist(page, monkeypatch):
    def parse_and_stop(self, arguments, real=Parser.parse_args):
        raise Parsed(real(self, arguments))

    monkeypatch.setattr(Parser, "parse_args", parse_and_stop)
    for command in commands(page):
        if command == ["--version"]:
            continue
        with pytest.raises(Parsed):
            main(command)
        keys = dict(
            x.removeprefix(flags._PREFIX).split("=", 1) for x in command if flags._PREFIX in x
        )
        with_overrides(
            load_study(command[1]) if command[0] == "study" else load_config("med"), keys
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.+)$", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]


def test_the_typed_problem_is_one_of_the_demos_world():
    (text,) = [x[-1] for x in commands(ROOT / "docs/evaluation.md") if "How many" in x[-1]]
    record, _ = read_user_problem(text, plain_set(load_config("tiny")))
    assert record["question"] in text


def test_the_version_is_the_packages(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"igsm {importlib.metadata.version('igsm')}\n"


@pytest.mark.slow
def test_the_examples_of_a_block_a_probe_a_task_and_a_sweep(tmp_path, monkeypatch, capsys):
    page = ROOT / "docs/extending.md"
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"```python\n# (\S+)\n(.+?)```", page.read_text(), re.S):
        Path(name).write_text(code)
    assert Path("gated_block.py").read_text() in (ROOT / "examples/gated_block.py").read_text()
    for command in commands(page):
        assert main(command) == 0, capsys.readouterr().err
    probed = runpy.run_path("my_probe.py")["lines"]
    assert len(probed) == 4 and all(line["value"] >= line["majority"] - 0.2 for line in probed)

    losses = {name: [x["loss"] for x in Run.open(f"runs/{name}").metrics()] for name in
              ("gated", "blocks/gated_seed=0", "blocks/usual_seed=0")}  # fmt: skip
    assert losses["blocks/gated_seed=0"] == pytest.approx(losses["gated"], abs=1e-4)
    assert losses["blocks/usual_seed=0"] != pytest.approx(losses["gated"], abs=1e-3)
    assert losses["gated"][-1] < losses["gated"][0] - 0.5
    (line,) = where(read_lines(Path("runs/gated/eval/20/length.jsonl")), set="op=3")
    assert 1 <= line["needed"] <= 3 and line["n"] == 16
    with open("runs/blocks/report/results.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "paired difference"]
    assert {row["against"] for row in rows} == {"no model.block"} and len(rows) == 3


@pytest.mark.slow
def test_the_demos_recipe_learns_to_solve_its_shortest_problems(tmp_path, one_device, capsys):
    """The `tiny` preset, with its `direct` tokens and separate problems, in 300 steps."""
    config = load_config("tiny", {"train.steps": 300, "eval.problems": 64, "eval.splits": "train"})
    assert config.data.separate_problems and config.data.tokens == "direct"
    train(config, tmp_path, mesh=one_device)
    lines = evaluate(tmp_path, ["accuracy"], overrides={"eval.ops": "1"})["accuracy"]
    assert where(lines, metric="accuracy", set="op=1")[0]["value"] > 0.3
    for command in commands(ROOT / "docs/evaluation.md"):
        if command[0] == "solve":
            assert main([x.replace("runs/demo", str(tmp_path)) for x in command]) == 0
            assert "Verdict: " in capsys.readouterr().out

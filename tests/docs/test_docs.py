"""The manual's commands and examples work as they are printed."""

import importlib.metadata
import re

import pytest

from igsm.cli import flags
from igsm.cli.main import Parser, main
from igsm.evaluation.sets import plain_set
from igsm.evaluation.user_problem import read_user_problem
from igsm.evaluator import evaluate
from igsm.runs.config import load_config, with_overrides
from igsm.runs.results import where
from igsm.studies import load_study
from igsm.training.loop import train
from tests.support import ROOT, commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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

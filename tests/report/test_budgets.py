"""Comparisons at equal budgets, breakdowns, and results as dicts."""

import csv
import math

import numpy as np
import pytest

import igsm
from igsm.errors import UserError
from igsm.report.breakdowns import bins
from igsm.runs.config import with_overrides
from igsm.runs.results import where
from tests.report.synthetic import add_accuracy, evaluated_model, make_run
from tests.report.test_page import Page

KEYS = {"eval.ops": "", "eval.reask_ops": "", "eval.decoders": "greedy", "eval.problems": 20}
# Problems solved by seed 0, by layers and steps. Seed 1 solves one more.
SOLVED = {(1, 20): 2, (1, 80): 10, (2, 20): 8, (2, 80): 16}


def add(folder, layers, steps, solved, seed=0, at=None):
    keys = KEYS | {"model.layers": layers, "train.steps": steps, "seed": seed}
    run = make_run(folder / f"{layers}-{steps}-{seed}", igsm.load_config("smoke", keys))
    add_accuracy(evaluated_model(run, step=at), lambda *_: set(range(solved)))
    return run


def rows_of(folder):
    with (folder / "report/results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def ladder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ladder")
    for (layers, steps), solved in SOLVED.items():
        for seed in (0, 1):
            add(folder, layers, steps, solved + seed, seed)
    add(folder, 1, 1000, 20, at=500)  # unfinished, or it would cover the deep model's longest
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("igsm.report.elements.Gallery.add", lambda *_: None)  # drawing is slow
        igsm.write_report(folder)
    return folder


def test_differences_at_equal_tokens_and_flops_match_a_sum_by_hand(ladder):
    def found(unit):
        rows = where(rows_of(ladder), metric=f"paired difference at equal {unit}", set="op=3")
        return [float(row["value"]) for row in rows]

    assert found("tokens") == pytest.approx([6 / 20, 6 / 20])
    shallow, deep = (igsm.Run.open(ladder / f"{n}-20-0").flops(20) for n in (1, 2))
    share = math.log(deep / shallow) / math.log(4)
    at_deeps_shortest, at_shallows_longest = 8 - (2 + 8 * share), (16 - 8 * share) - 10
    assert 0 < share < 1
    assert found("FLOPs") == pytest.approx([at_deeps_shortest / 20, at_shallows_longest / 20])


def test_the_page_opens_with_the_difference_at_the_largest_shared_flops(ladder):
    rows = where(rows_of(ladder), metric="paired difference at equal FLOPs", set="op<=3")
    opening = Page(ladder / "report/index.html").text.partition("Contents")[0]
    answer = opening.partition("At equal FLOPs")[2].partition("Setting 1")[0]
    assert f"{100 * float(rows[-1]['value']):+.1f} points on test problems of op<=3" in answer


def test_with_one_length_the_page_says_how_far_apart_the_flops_are(tmp_path, monkeypatch):
    monkeypatch.setattr("igsm.report.elements.Gallery.add", lambda *_: None)
    shallow, deep = add(tmp_path, 1, 20, 5), add(tmp_path, 2, 20, 15)
    text = Page(igsm.write_report(tmp_path, breakdown="mistake")).text
    assert (
        "No overlap in FLOPs" in text and f"{shallow.flops(1) / deep.flops(1):.0%} of the" in text
    )
    assert not where(rows_of(tmp_path), metric="paired difference at equal FLOPs")
    (row,) = where(rows_of(tmp_path), metric="paired difference by mistake", set="op=3")
    assert (row["bin"], float(row["value"])) == ("arithmetic", -0.5)
    with pytest.raises(UserError, match="choose from op, height, steps, distractors, mistake"):
        igsm.write_report(tmp_path, breakdown="colour")


def test_a_set_that_only_another_decoder_solved_is_passed_over(tmp_path):
    for steps in (20, 80):
        run = add(tmp_path, 1, steps, 5)
        more = with_overrides(run.config, {"eval.ops": "5", "eval.decoders": "beam"})
        add_accuracy(evaluated_model(run, more), lambda *_: {0})
    assert "At equal tokens" in Page(igsm.write_report(tmp_path)).text


def test_bins_hold_every_problem_once():
    values = np.array([0, 1, 2, 3, 9, 19])
    found = {label: values[inside].tolist() for label, inside in bins(values).items()}
    assert found == {"0 to 2": [0, 1, 2], "3 to 5": [3], "9 to 11": [9], "18 to 19": [19]}


def test_results_and_outcomes_are_flat_and_name_what_differs(ladder):
    lines, problems = igsm.results(ladder), igsm.outcomes(ladder)
    assert not any(isinstance(x, list | dict) for row in lines + problems for x in row.values())
    which = {"model.layers": 2, "train.steps": 80, "seed": 1, "set": "op=3"}
    (line,) = where(lines, metric="accuracy", **which)
    assert line["low"] < line["value"] == 17 / 20 < line["high"] and "model.heads" not in line
    assert line["tokens"] == 80 * 8 * igsm.load_config("smoke").data.context
    own = where(problems, **which)
    assert [x["mistake"] for x in own] == [None] * 17 + ["arithmetic"] * 3
    assert {(x["op"], x["height"], x["steps"], x["distractors"]) for x in own} == {(2, 1, 2, 0)}


def test_lost_outputs_are_named_and_not_passed_over(tmp_path):
    run = add(tmp_path, 1, 20, 5)
    next(run.path.glob("eval/20/measurements/accuracy/*/outputs/*")).unlink()
    with pytest.raises(UserError, match="is missing or damaged"):
        igsm.outcomes(run.path)
    with pytest.raises(UserError, match="no accuracy at step 7"):
        igsm.outcomes(run.path, step=7)

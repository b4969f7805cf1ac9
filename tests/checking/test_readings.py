"""Records with no `layers`."""

import json

import pytest

from igsm.checking import check, parse_problem, read_names
from igsm.errors import UserError
from tests.checking.example import RECORD, SOLUTION
from tests.support import SHARED, needs_shared

# A Market is a District or a Supermarket, so its Product is 2 x 3, or 2.
CHAIN = {
    "problem": "The number of each Sam's Market's Joe's equals 2. "
    "The number of each Joe's's Tin equals 3.",
    "question": "How many Product does Sam's Market have?",
}
DIRECT = (
    "Define Sam's Market's Joe's as a; so a = 2. Define Sam's Market's Product as b; so b = a = 2."
)


def names_file(tmp_path, content):
    (tmp_path / "names.json").write_text(json.dumps(content), "utf-8-sig")
    return read_names(tmp_path / "names.json")


def test_a_problem_is_ambiguous_only_where_the_verdict_depends_on_it(tmp_path):
    with pytest.raises(UserError, match="ambiguous: its layers may be District > Super"):
        check(CHAIN, DIRECT)
    with pytest.raises(UserError, match="ambiguous"):
        parse_problem(CHAIN)
    assert check(CHAIN, "Answer: 1").final_answer == 1
    assert check(CHAIN | {"answer": 2}, DIRECT).correct
    assert check(CHAIN | {"solution": DIRECT}, "Answer: 2").answer_correct
    assert not check(CHAIN | {"answer": 6}, DIRECT).correct
    names = names_file(tmp_path, [["Town", "Shop", "Product"]])
    assert parse_problem(CHAIN, names).answer == 6
    listed = {"District": ["X"], "Shop": ["Sam's Market"], "Product": ["Joe's"], "Part": ["Tin"]}
    assert parse_problem(CHAIN, names_file(tmp_path, listed)).answer == 2


def test_a_problem_that_names_no_category_needs_none():
    record = CHAIN | {"question": "How many Tin does Joe's have?"}
    assert check(record, "Define Joe's's Tin as a; so a = 3.").correct


def test_other_categories_need_a_names_file(tmp_path):
    record = {key: value for key, value in RECORD.items() if key != "layers"}
    with pytest.raises(UserError, match="'Gadget' is no known category"):
        check(CHAIN | {"question": "How many Gadget does Sam's Market have?"}, "")
    names = names_file(tmp_path, [list(RECORD["layers"])])
    assert check(record, SOLUTION, names) == check(RECORD, SOLUTION)
    with pytest.raises(UserError, match="list of hierarchies"):
        names_file(tmp_path, [{"Park": 3}])


def test_null_categories_count_as_absent():
    layers = {"District": None} | dict(sorted(RECORD["layers"].items()))
    assert check(RECORD | {"layers": layers}, SOLUTION).correct


@needs_shared
def test_the_authors_problems_pass_without_layers():
    for record in map(json.loads, (SHARED / "cases/no-layers.jsonl").read_text().splitlines()):
        assert check(record, record["output"]).correct

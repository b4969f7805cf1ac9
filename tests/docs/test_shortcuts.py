"""The count of shortcuts that docs/results.md gives."""

import runpy

import pytest

from igsm.checking import parse_problem
from tests.support import ROOT

CHAIN = "A's W needs nothing. A's X needs A's W. A's Y needs A's X. A's Z needs A's Y."


@pytest.mark.parametrize(("asked", "rounds"), [("Z", 0), ("Y", 1), ("W", 3), ("Thing", 0)])
def test_a_chain_takes_a_round_for_each_link_past_the_question(asked, rounds):
    script = runpy.run_path(str(ROOT / "scripts/count_shortcuts.py"))
    record = {"problem": CHAIN, "question": f"What does A's {asked} need?"}
    record["layers"] = {"Owner": ["A"], "Thing": list("WXYZ")}
    assert script["rounds_of_pruning"](parse_problem(record)) == rounds

"""The counts of shortcuts and of repeats that docs/planning.md gives."""

import runpy

import pytest

from igsm.checking import parse_problem
from igsm.data import Vocabulary
from igsm.evaluation.sets import plain_set
from igsm.runs.config import load_config
from tests.support import ROOT

CHAIN = "A's W needs nothing. A's X needs A's W. A's Y needs A's X. A's Z needs A's Y."


@pytest.mark.parametrize(("asked", "rounds"), [("Z", 0), ("Y", 1), ("W", 3), ("Thing", 0)])
def test_a_chain_takes_a_round_for_each_link_past_the_question(asked, rounds):
    script = runpy.run_path(str(ROOT / "scripts/count_shortcuts.py"))
    record = {"problem": CHAIN, "question": f"What does A's {asked} need?"}
    record["layers"] = {"Owner": ["A"], "Thing": list("WXYZ")}
    assert script["rounds_of_pruning"](parse_problem(record)) == rounds


def test_a_repeat_has_the_same_statements_in_any_order_and_the_same_question():
    questions_in = runpy.run_path(str(ROOT / "scripts/count_repeats.py"))["questions_in"]
    words = Vocabulary(plain_set(load_config("planning")).world)
    x, y, z = (token.strip(" .") for token in words.tokens[7:16:4])

    def asked(text):
        return list(questions_in(words.encode(text), words))

    stated, solved = f"{x} needs nothing. {y} needs nothing. {z} needs {x}, {y}.", f"{x}.<end>"
    of_x, of_z, of_another = asked(
        f"{stated} What does {x} need? {solved} What does {z} need? {y}. {x}. {z}.<end> "
        f"{x} needs nothing. What does {x} need? {solved}"
    )
    shuffled = f"{z} needs {y}, {x}. {y} needs nothing. {x} needs nothing."
    assert asked(f"{shuffled} What does {z} need?") == [of_z]
    assert asked(f"{x} needs nothing. What does {x} need?") == [of_another]
    assert len({of_x, of_z, of_another}) == 3

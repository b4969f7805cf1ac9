import itertools

import pytest

from igsm.checking import Mistake, check, infer_layers, parse_problem
from igsm.errors import UserError

LAYERS = {"Shop": ["A", "B"], "Bag": ["X", "Y"], "Pen": ["P"]}
RECORD = {
    "problem": "A's X needs nothing. B's Y needs A's Pen, A's X. X's P needs nothing. "
    "Y's P needs X's P.",
    "question": "What does B's Y need?",
    "layers": LAYERS,
}
# The text never says what the totals need.
INPUTS = {
    "A's X": [],
    "X's P": [],
    "X's Pen": ["X's P"],
    "A's Pen": ["A's X", "X's Pen"],
    "B's Y": ["A's Pen", "A's X"],
}


def written(*steps):
    return " ".join(f"{step}." for step in steps)


def test_a_retry_is_skipped_if_it_names_a_parameter():
    verdict = check(RECORD, written("B's Y", "BACK", "A's Pen", "BACK", *INPUTS))
    assert verdict.correct and verdict.steps == tuple(INPUTS)
    assert not check(RECORD, written("C's Q", "BACK", *INPUTS)).correct
    assert not check(RECORD, written("B's Y", "BACK", "BACK", *INPUTS)).correct
    late = check(RECORD, written("B's Y", "BACK", "A's X", "A's Pen"))
    assert (late.mistake, late.sentence, late.steps) == (Mistake.NOT_READY, 4, ("A's X",))


def test_every_valid_order_is_right_and_no_other():
    right = []
    for order in itertools.permutations(INPUTS):
        valid = all(set(INPUTS[name]) <= set(order[:at]) for at, name in enumerate(order))
        verdict = check(RECORD, written(*order))
        assert verdict.correct == verdict.correct_by_paper == valid
        right.append(valid)
    assert sum(right) == 3


@pytest.mark.parametrize(
    ("steps", "mistake", "sentence", "lenient"),
    [
        (["X's P", "Y's P", *list(INPUTS)[::2], "A's Pen", "B's Y"], Mistake.NOT_NEEDED, 2, False),
        (["X's P", "Y's P", "A's X", *list(INPUTS)[2:]], Mistake.NOT_NEEDED, 2, True),
        (["A's X", *INPUTS], Mistake.REPEATED, 2, True),
        (["A's X", "A's Pen"], Mistake.NOT_READY, 2, False),
        (["A's X", "A's P"], Mistake.UNKNOWN_PARAMETER, 2, False),
        (["hello"], Mistake.MALFORMED, 1, False),
        (list(INPUTS)[:-1], Mistake.STOPS_EARLY, 5, False),
        ([], Mistake.STOPS_EARLY, 1, False),
        ([*INPUTS, "Y's P"], Mistake.NOT_NEEDED, 6, False),
    ],
)
def test_the_first_mistake_is_named(steps, mistake, sentence, lenient):
    verdict = check(RECORD, written(*steps))
    assert (verdict.correct, verdict.mistake, verdict.sentence) == (False, mistake, sentence)
    assert verdict.correct_by_paper == lenient
    assert list(verdict.steps) == steps[: sentence - 1]


def test_a_plan_that_was_cut_off_is_wrong():
    verdict = check(RECORD | {"cut_off": True}, written(*INPUTS))
    assert (verdict.mistake, verdict.correct_by_paper) == (Mistake.CUT_OFF, False)


def test_a_plan_is_read_among_its_markers_and_has_no_answer():
    plan, prompt = written(*INPUTS), f"<end> {RECORD['problem']} {RECORD['question']}"
    for output in (f"{prompt} {plan}<end><end>", f"<think>So.</think>{plan}<|im_end|>"):
        assert check(RECORD, output).correct
    assert check(RECORD, f"{plan} Answer: Y's P.").mistake == Mistake.MALFORMED


def test_a_height_follows_the_tallest_input():
    problem = parse_problem(RECORD)
    assert [problem.heights[name] for name in INPUTS] == [0, 0, 1, 2, 3]
    assert (problem.height, problem.is_plan, problem.needed) == (3, True, set(INPUTS))


def test_a_plans_layers_can_be_inferred():
    assert infer_layers(RECORD["problem"], RECORD["question"], [LAYERS]) == LAYERS


def test_a_sentence_with_a_number_is_named():
    with pytest.raises(UserError, match=r"equals 3.+needs nothing"):
        parse_problem(RECORD | {"problem": "The number of each A's X equals 3."})

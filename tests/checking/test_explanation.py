"""The sentence that says what is wrong with a solution."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from igsm.checking import Mistake, check, parse_problem
from igsm.checking.explanation import explain
from igsm.checking.output import read_output

LAYERS = {"Product": ["Bread", "Pie"], "Ingredient": ["Salt", "Flour", "Egg"]}
RECORD = {
    "problem": "The number of each Bread's Salt equals 3. The number of each Pie's Egg equals 5. "
    "The number of each Bread's Egg equals 4. The number of each Bread's Flour equals 2 times as "
    "much as the difference of each Bread's Salt and each Bread's Egg.",
    "question": "How many Flour does Bread have?",
    "layers": LAYERS,
    "modulus": 7,
}
PLAN = {
    "problem": "Bread's Salt needs nothing. Pie's Egg needs nothing. Bread's Egg needs nothing. "
    "Bread's Flour needs Bread's Salt, Bread's Egg.",
    "question": "What does Bread's Flour need?",
    "layers": LAYERS,
}
RIGHT = (
    "Define Bread's Salt as a; so a = 3. Define Pie's Egg as e; so e = 5. "
    "Define Bread's Egg as b; so b = 4. "
    "Define Bread's Flour as c; d = a - b = 3 - 4 = 6; so c = 2 * d = 2 * 6 = 5. Answer: 5"
)
SHOULD = " Bread's Flour should be 2 * Bread's Salt - 2 * Bread's Egg = 2 * 3 - 2 * 4 = 5 (mod 7)."


def explained(record, output):
    problem, verdict = parse_problem(record), check(record, output)
    sentences = read_output(output, problem.parameters, problem.is_plan).sentences
    return verdict.mistake, explain(problem, sentences, verdict)


@pytest.mark.parametrize(
    ("old", "new", "mistake", "sentence"),
    [
        ("", "", None, ""),
        ("6 = 5", "6 = 4", "arithmetic", f"2 * 6 is 5 mod 7, not 4.{SHOULD}"),
        ("3 - 4", "3 - 1", "misquoted value", f"This step copies b, which is 4, as 1.{SHOULD}"),
        ("3 - 4", "3 + 4", "misquoted value", f"This step copies - as +.{SHOULD}"),
        (
            *("a - b", "a - e", "wrong inputs"),
            f"This step leaves out Bread's Egg, and wrongly uses Pie's Egg.{SHOULD}",
        ),
        (
            *("a = 3", "a = 2", "wrong formula"),
            "This step has the right inputs, and the wrong formula. Bread's Salt should be 3.",
        ),
        (
            *("Define Bread's Egg as b; so b = 4. ", "", "not ready"),
            "Bread's Flour needs Bread's Egg, which has not been worked out yet.",
        ),
        (
            "Pie's Egg",
            "Pie's Ham",
            "unknown parameter",
            "Pie's Ham is no parameter of this problem.",
        ),
        (": 5", ": 1", "wrong answer", "The answer should be 5."),
    ],
)
def test_it_names_the_missing_input_or_the_right_value(old, new, mistake, sentence):
    assert explained(RECORD, RIGHT.replace(old, new)) == (mistake, sentence)


@pytest.mark.parametrize(
    ("plan", "sentence"),
    [
        ("Bread's Flour.", "Bread's Flour needs Bread's Salt and Bread's Egg, which have not been"),
        ("Pie's Egg.", "The question does not depend on Pie's Egg."),
        ("Bread's Egg. Bread's Egg.", "Bread's Egg is in the plan already."),
        ("Bread's Egg.", "The solution ends before it has worked out Bread's Flour."),
    ],
)
def test_of_a_plan(plan, sentence):
    assert explained(PLAN, plan)[1].startswith(sentence)


WORDS = RIGHT.replace(".", " .").replace(";", " ;").split()


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.dictionaries(
        st.integers(0, len(WORDS) - 1), st.sampled_from([*WORDS, "", "-1", "z"]), max_size=2
    )
)
def test_every_wrong_solution_has_one(edits):
    text = " ".join(filter(None, (edits.get(at, word) for at, word in enumerate(WORDS))))
    mistake, sentence = explained(RECORD, text.replace(" .", ".").replace(" ;", ";"))
    assert sentence.endswith(".") == isinstance(mistake, Mistake)

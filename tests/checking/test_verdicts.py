import json

import pytest

from igsm.checking import check
from tests.checking.example import (
    ANIMAL,
    DEN,
    EEL,
    ENCLOSURE,
    FOX,
    OWL,
    POND,
    RECORD,
    SOLUTION,
    STEPS,
)

CUT_OFF = RECORD | {"cut_off": True}


def with_fox(clauses):
    return SOLUTION.replace(FOX, f"Define Den's Fox as c; {clauses}.")


def test_a_right_solution_with_an_unneeded_step():
    verdict = check(RECORD, " ".join([DEN, POND, FOX, EEL, ENCLOSURE, OWL, ANIMAL]))
    assert json.loads(json.dumps(verdict.to_json())) == {
        "answer_correct": True,
        "final_answer": 15,
        "correct": True,
        "correct_by_paper": True,
        "unnecessary_parameters": 1,
        "unnecessary_operations": 2,
        "mistake": None,
        "sentence": None,
        "sentence_text": None,
        "parameter": None,
        "steps": [
            "Zoo's Den",
            "Zoo's Pond",
            "Den's Fox",
            "Pond's Eel",
            "Zoo's Enclosure",
            "Den's Owl",
            "Den's Animal",
        ],
        "unnecessary": ["Pond's Eel"],
    }


def test_a_wrong_solution_keeps_the_steps_before_its_mistake():
    retry = "Define Den's Animal as BACK."
    verdict = check(RECORD, " ".join([DEN, retry, POND, FOX, EEL, OWL, ENCLOSURE, ANIMAL]))
    assert (verdict.mistake, verdict.sentence) == ("not ready", 6)
    assert (verdict.sentence_text, verdict.parameter) == (OWL, "Den's Owl")
    assert verdict.steps == ("Zoo's Den", "Zoo's Pond", "Den's Fox", "Pond's Eel")
    assert verdict.unnecessary == ("Pond's Eel",)
    assert verdict.unnecessary_parameters is verdict.unnecessary_operations is None


@pytest.mark.parametrize(
    "clauses",
    [
        "d = b + a = 0 + 4 = 4; so c = d + 7 = 4 + 7 = 11",
        "d = 7 + b = 7 + 0 = 7; so c = a + d = 4 + 7 = 11",
        "d = a - 16 = 4 - 16 = 11; so c = d + b = 11 + 0 = 11",
    ],
)
def test_any_grouping_is_right(clauses):
    verdict = check(RECORD, with_fox(clauses))
    assert verdict.correct and verdict.correct_by_paper
    assert verdict.unnecessary_operations == 0


@pytest.mark.parametrize(
    ("clauses", "mistake", "by_paper"),
    [
        ("d = a - b = 4 - 0 = 4; so c = 7 + d = 7 + 4 = 11", "wrong formula", True),
        ("d = a + b = 4 + 0 = 4; so c = 20 * d = 20 * 4 = 11", "wrong formula", True),
        ("d = a + b = 4 - 0 = 4; so c = 7 + d = 7 + 4 = 11", "misquoted value", True),
        ("d = a + b = 4 + 0 = 4; so z = 7 + d = 7 + 4 = 11", "malformed", True),
        ("d = a + b = 4 + 0 = 4; so c = 30 + d = 30 + 4 = 11", "wrong formula", False),
        ("d = a + b = 0 + 4 = 4; so c = 7 + d = 7 + 4 = 11", "misquoted value", False),
        ("d = a + b = 4 + 0 = 5; so c = 7 + d = 7 + 5 = 12", "arithmetic", False),
        ("d = a + b = 4 + 0 = 4; so c = 7 + d = 7 + 4 = 34", "arithmetic", False),
        ("d = a + b = 4 + 0 = 4; so c = 7 + d = 7 + 4 = -12", "arithmetic", False),
        ("so c = 7 + a = 7 + 4 = 11", "wrong inputs", False),
        ("so c = 11", "wrong inputs", False),
        ("b = a + b = 4 + 0 = 4; so c = 7 + b = 7 + 4 = 11", "letter reused", False),
        ("c = a + b = 4 + 0 = 4; so c = 7 + c = 7 + 4 = 11", "letter reused", False),
        ("d = a + z = 4 + 0 = 4; so c = 7 + d = 7 + 4 = 11", "unknown letter", False),
        ("so c = 7 + a + b = 7 + 4 + 0 = 11", "malformed", False),
        ("d = a + b = 4; so c = 7 + d = 7 + 4 = 11", "malformed", False),
        ("d = a + b = 4 + 0 = 4; so c = 7 + 4 = 7 + 4 = 11", "malformed", False),
        ("d = a + b = 4 + 0 = \N{ARABIC-INDIC DIGIT FOUR}; so c = d = 4", "malformed", False),
        pytest.param("so c = " + "9" * 5000, "malformed", False, id="huge number"),
    ],
)
def test_each_mistake_in_a_step(clauses, mistake, by_paper):
    verdict = check(RECORD, with_fox(clauses))
    assert (verdict.correct, verdict.correct_by_paper) == (False, by_paper)
    assert (verdict.mistake, verdict.sentence, verdict.parameter) == (mistake, 3, "Den's Fox")


@pytest.mark.parametrize(
    ("output", "mistake", "sentence", "text"),
    [
        ("", "stops early", 1, ""),
        ("Answer: 15", "stops early", 1, "Answer: 15"),
        (" ".join(STEPS[:5]), "stops early", 6, ""),
        (f"{SOLUTION} {EEL}", "runs on", 7, EEL),
        (f"{SOLUTION} Done", "malformed", 7, "Done"),
        (f"{SOLUTION} **Answer: 16**", "wrong answer", 7, "**Answer: 16**"),
        ("Define Zoo's Fox as z; so z = 0", "unknown parameter", 1, None),
    ],
)
def test_each_mistake_in_the_whole(output, mistake, sentence, text):
    verdict = check(RECORD, output)
    assert not verdict.correct and not verdict.correct_by_paper
    assert (verdict.mistake, verdict.sentence) == (mistake, sentence)
    assert verdict.sentence_text == (output if text is None else text)


def test_an_input_cannot_be_replaced_by_what_it_is_made_from():
    verdict = check(RECORD, SOLUTION.replace("f = e = 4", "f = a + b = 4 + 0 = 4"))
    assert (verdict.mistake, verdict.correct_by_paper) == ("wrong inputs", False)


def test_a_pair_that_is_no_edge_is_zero():
    assert check(RECORD, f"Define Den's Eel as z; so z = 0. {SOLUTION}").unnecessary_parameters == 1
    verdict = check(RECORD, f"Define Den's Eel as z; so z = 1. {SOLUTION}")
    assert (verdict.mistake, verdict.correct_by_paper) == ("wrong formula", True)


def test_a_step_done_twice_wastes_operations_but_no_parameter():
    verdict = check(RECORD, f"Define Zoo's Den as z; so z = 4. {SOLUTION}")
    assert (verdict.unnecessary_parameters, verdict.unnecessary_operations) == (0, 1)


def test_a_shortcut_is_right_but_not_by_the_paper():
    record = RECORD | {"problem": RECORD["problem"].replace("7 more", "0 more")}
    short = with_fox("so c = a + b = 4 + 0 = 4").replace("11 + 4 = 15", "4 + 4 = 8")
    verdict = check(record, short)
    assert (verdict.correct, verdict.correct_by_paper) == (True, False)
    assert verdict.unnecessary_operations == 0


@pytest.mark.parametrize(
    "closing",
    [
        "Answer: #",
        "answer: #.",
        "The answer is #.",
        "**Answer: #**",
        "**Answer:** #",
        "**Answer**: #",
        "### Final Answer:\n#",
        "So the answer is **#**.",
        "**Therefore, the final answer is: $\\boxed{#}$**",
        "The answer is \\(#\\).",
        "The answer is 15.\n\nAnswer: #",
        "**#**",
    ],
)
def test_chat_layout_and_closing_lines(closing):
    def graded(answer):
        before, _, after = closing.rpartition("#")
        lines = "\r\n\r\n".join(STEPS).replace("; ", ";\n  ")
        lines = lines.replace("'", "\N{RIGHT SINGLE QUOTATION MARK}")
        verdict = check(RECORD, f"\n{lines}\n\n{before}{answer}{after}\n")
        return verdict.correct, verdict.correct_by_paper, verdict.mistake

    assert graded(15) == (True, True, None)
    for wrong in (1, 115, 38, -15):
        assert graded(wrong) == (False, False, "wrong answer")


@pytest.mark.parametrize("stated", ["", "15 15", "1 5", "15.5", "Define Den's Fox as BACK.", DEN])
def test_an_unreadable_answer_is_wrong(stated):
    verdict = check(RECORD, f"{SOLUTION} Answer: {stated}")
    assert (verdict.mistake, verdict.correct_by_paper) == ("wrong answer", False)


def test_every_prefix_of_a_right_output_is_cut_off():
    output = f"{SOLUTION} Answer: 15"
    for end in range(len(output) + 1):
        verdict = check(CUT_OFF, output[:end])
        assert not verdict.correct and not verdict.correct_by_paper
        assert verdict.mistake == "cut off"
        assert len(verdict.steps) == output[:end].count(".") == verdict.sentence - 1


def test_a_mistake_before_the_cut_comes_first():
    assert check(CUT_OFF, f"{DEN} {OWL}").mistake == "not ready"
    assert check(CUT_OFF, f"{DEN} {OWL} Defi").mistake == "not ready"


def test_the_modulus_comes_from_the_record():
    solution = SOLUTION.replace("= 15", "= 2")
    assert check(RECORD | {"modulus": 13}, f"{solution} Answer: 2").correct
    assert check(RECORD | {"modulus": 13}, SOLUTION).mistake == "arithmetic"
    assert check(RECORD, solution).mistake == "arithmetic"


@pytest.mark.parametrize(
    "names",
    [
        {"Zoo": "St. Louis Zoo", "Den": "Acme Inc."},
        {"Zoo": "Joe's", "Den": "Joe's Co-op", "Fox": "Co-op"},
        {"Den": "Track and Field", "Pond": "Field", "Fox": "Bold as Brass, 2"},
        {"Fox": "Answer Sheet", "Owl": "São Paulo (B)*"},
    ],
)
def test_awkward_names(names):
    def renamed(text):
        for old, new in names.items():
            text = text.replace(old, new)
        return text

    record = json.loads(renamed(json.dumps(RECORD)))
    solution = renamed(SOLUTION)
    assert check(record, solution).correct
    verdict = check(record, renamed(with_fox("d = a - b = 4 - 0 = 4; so c = 7 + d = 7 + 4 = 11")))
    assert (verdict.sentence, verdict.parameter) == (3, renamed("Den's Fox"))
    assert verdict.correct_by_paper
    cut_off = record | {"cut_off": True}
    assert {check(cut_off, solution[:end]).mistake for end in range(len(solution))} == {"cut off"}

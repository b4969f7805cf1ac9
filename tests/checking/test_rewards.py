import itertools
import json
import statistics

import numpy as np
import pytest

from igsm.checking import pass_at_k
from igsm.errors import UserError
from igsm.rewards import (
    answer_reward,
    compute_score,
    progress_reward,
    shortest_reward,
    strict_reward,
)
from tests.checking.example import EEL, RECORD, SMALL, SOLUTION, STEPS
from tests.support import SHARED, needs_shared

REPEATED = " ".join([STEPS[0].replace(" a;", " Z;").replace(" a =", " Z ="), *STEPS])
OUTPUTS = [SOLUTION, REPEATED, r"I think \boxed{15}", "Answer: 15 or 3"]
EXPECTED = {"answer": [1, 1, 1, 0], "strict": [1, 1, 0, 0], "shortest": [1, 0, 0, 0]}


@pytest.mark.parametrize("chat", [False, True])
def test_trls_calls(chat):
    completions = [[{"role": "assistant", "content": x}] if chat else x for x in OUTPUTS]
    columns = {key: [value] * 4 for key, value in RECORD.items()} | {"trainer_state": object()}
    for kind, reward in zip(EXPECTED, (answer_reward, strict_reward, shortest_reward), strict=True):
        assert reward(prompts=[""] * 4, completions=completions, **columns) == EXPECTED[kind]
    with pytest.raises(UserError, match="needs the columns"):
        answer_reward([""], [""], answer=[15])


def test_verls_calls():
    from_pandas = RECORD | {"layers": {k: np.array(v, object) for k, v in RECORD["layers"].items()}}
    for truth, extra in [(RECORD, None), (json.dumps(RECORD), {}), ("15", from_pandas)]:
        for kind, expected in EXPECTED.items():
            assert [compute_score("igsm", x, truth, extra, kind=kind) for x in OUTPUTS] == expected


@pytest.mark.parametrize(
    ("steps", "right"),
    [
        (STEPS, 6),
        (STEPS[:2], 2),
        ([*STEPS[:2], STEPS[2].replace("= 11", "= 12"), *STEPS[3:]], 2),
        ([STEPS[2], *STEPS], 0),
        ([STEPS[0].replace(" a", f" {x}").replace(f" {x}s", " as") for x in "xyz"], 1),
        (["Define Den's Animal as BACK."] * 5 + STEPS[:1], 1),
        ([*STEPS[:3], EEL], 3),
        (["Answer: 15"], 0),
    ],
)
def test_progress_is_the_needed_steps_before_the_first_mistake(steps, right):
    columns, output = {key: [value] for key, value in RECORD.items()}, " ".join(steps)
    assert progress_reward(completions=[output], **columns) == [right / 6]
    assert compute_score("igsm", output, RECORD, kind="progress") == right / 6


def rewards(completion, record=RECORD):
    columns = {key: [value] for key, value in record.items()}
    each = (answer_reward, strict_reward, shortest_reward)
    return [reward(completions=[completion], **columns)[0] for reward in each]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (f"{SOLUTION}\n\n**Therefore, the final answer is: $\\boxed{{15}}$**", [1, 1, 1]),
        ("\r\n\r\n".join(STEPS).replace("; ", ";\n  "), [1, 1, 1]),
        (f"<think>\n\n</think>\n\n{SOLUTION}\n#### 15<|im_end|>" + "<pad>" * 200, [1, 1, 1]),
        (f"Define Den's Animal as BACK. {SOLUTION}", [1, 1, 0]),
        (f"Define Den's Animal as [BACK]. {SOLUTION}", [1, 1, 0]),
        ("Define my plan, which is to start with the Den, as BACK. " + SOLUTION, [1, 0, 0]),
        ("Define Zoo's Fox as BACK. " * 200 + SOLUTION, [1, 0, 0]),
        (f"<think>Hm.</think>{SOLUTION}", [1, 1, 0]),
        (f"Hm.</think>{SOLUTION}", [1, 1, 0]),
        ("<think></think>" * 20 + SOLUTION, [1, 1, 0]),
        (f"<problem>Hm.<solution>{SOLUTION}", [1, 1, 0]),
        (f"{SOLUTION}</s> Hm.", [1, 1, 0]),
        (f"{SOLUTION} Answer: 15\nAnswer: 15", [1, 1, 0]),
        (f"{SOLUTION} Answer: {'{}' * 100}15", [0, 0, 0]),
        (f"{SOLUTION} Answer: 15{'.' * 200}", [1, 1, 0]),
        (SOLUTION + " " * 200, [1, 1, 0]),
    ],
)
def test_the_shortest_solution_has_no_padding(output, expected):
    assert rewards(output) == expected


def test_only_the_assistants_reply_is_graded():
    def said(role, content, **more):
        return {"role": role, "content": content, **more}

    assert rewards([said("assistant", "Answer: 3"), said("tool", SOLUTION)]) == [0, 0, 0]
    assert rewards([said("user", SOLUTION)]) == rewards([]) == [0, 0, 0]
    assert rewards([said("assistant", SOLUTION), said("tool", "3")]) == [1, 1, 1]
    assert rewards([said("assistant", [{"type": "text", "text": SOLUTION}])]) == [1, 1, 1]
    assert rewards([said("assistant", "Hm."), said("assistant", SOLUTION)]) == [1, 1, 0]
    assert rewards([said("assistant", SOLUTION, reasoning_content="Hm.")]) == [1, 1, 0]
    assert rewards([said("assistant", None, reasoning_content=SOLUTION)]) == [0, 0, 0]


def test_a_completion_that_was_cut_off_earns_nothing():
    assert rewards(SOLUTION, RECORD | {"cut_off": True}) == [0, 0, 0]
    assert rewards(SOLUTION, RECORD | {"cut_off": None}) == [1, 1, 1]
    assert compute_score("igsm", SOLUTION, RECORD | {"cut_off": np.True_}) == 0
    assert compute_score("igsm", SOLUTION, RECORD | {"cut_off": False}, {"cut_off": True}) == 0


def test_another_tasks_row_gets_none_and_a_damaged_one_raises():
    columns = {
        "problem": [RECORD["problem"], None, "Solve x + 1 = 16.", None],
        "question": [RECORD["question"], None, None, "How many apples does Tom have?"],
        "layers": [RECORD["layers"], None, dict.fromkeys(RECORD["layers"]), None],
    }
    assert answer_reward(completions=["15"] * 4, **columns) == [1, None, None, None]
    assert compute_score("gsm8k", "15", "15", {"question": columns["question"][3]}) is None
    assert compute_score("math", "15", "{1, 2}") is None
    with pytest.raises(UserError, match="give the problem's record"):
        compute_score("igsm", "15", "15")
    with pytest.raises(UserError, match="no question"):
        rewards("15", RECORD | {"question": None})


def test_a_dropped_modulus_raises():
    with pytest.raises(UserError, match="dropped `modulus`"):
        rewards(SOLUTION, RECORD | {"answer": 2})
    with pytest.raises(UserError, match="dropped `modulus`"):
        compute_score("igsm", SOLUTION, "2", RECORD)
    columns = {key: [each[key] for each in SMALL] for key in ("problem", "question")}
    with pytest.raises(UserError, match="may be 5"):
        answer_reward(completions=["1"] * len(SMALL), **columns)


@needs_shared
def test_the_shared_chats():
    for line in (SHARED / "cases/forms/other-role-last.jsonl").read_text().splitlines():
        record = json.loads(line)
        assert rewards(record["completion"], record)[0] == record["expect_reward"]


def test_pass_at_k_is_the_mean_over_all_subsets():
    for right, k in itertools.product(range(7), range(1, 7)):
        subsets = itertools.combinations([True] * right + [False] * (6 - right), k)
        assert pass_at_k(6, right, k) == pytest.approx(statistics.fmean(map(any, subsets)))

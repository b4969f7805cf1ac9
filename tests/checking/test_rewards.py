import itertools
import json
import statistics

import numpy as np
import pytest

from igsm.checking import pass_at_k
from igsm.errors import UserError
from igsm.rewards import answer_reward, compute_score, shortest_reward, strict_reward
from tests.checking.example import RECORD, SOLUTION, STEPS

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


def test_pass_at_k_is_the_mean_over_all_subsets():
    for right, k in itertools.product(range(7), range(1, 7)):
        subsets = itertools.combinations([True] * right + [False] * (6 - right), k)
        assert pass_at_k(6, right, k) == pytest.approx(statistics.fmean(map(any, subsets)))

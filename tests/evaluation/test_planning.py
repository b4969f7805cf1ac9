import collections
import re

import numpy as np
import pytest

from igsm.checking import parse_problem
from igsm.data.records import records_of
from igsm.data.text.vocabulary import vocabulary
from igsm.evaluation.evaluated import draw
from igsm.evaluation.sets import plain_set
from igsm.evaluation.solving import Solver
from igsm.evaluator import evaluate
from igsm.tasks import BUILT_IN
from tests.support import SMALL_WORLD

WORDS = vocabulary(SMALL_WORLD)


def test_each_choice_is_judged_as_the_text_of_its_problem_says(workdir, unbroken, monkeypatch):
    (chunk,) = draw(unbroken.config, plain_set(unbroken.config, "test"), 200)
    texts = ("<end>" + WORDS.decode(row.tolist()) for row in chunk.tokens)
    records = dict(zip(texts, records_of(SMALL_WORLD, chunk), strict=True))
    expected, rng = collections.defaultdict(list), np.random.default_rng(0)

    def reply(prompt):
        text = WORDS.decode(prompt.tolist())
        record = next(each for whole, each in records.items() if whole.startswith(text))
        graph = parse_problem(record).parameters
        steps = re.findall(r"Define (.+?) as", record["solution"])
        known = set(steps[: text.count("Define")])
        distances = {steps[-1]: 0}
        for name in reversed(steps):
            for source in graph[name].inputs:
                distances[source] = min(distances.get(source, 99), distances[name] + 1)
        ready = [x for x in graph if x not in known and known.issuperset(graph[x].inputs)]
        chosen = str(
            rng.choice([*steps, *re.findall(r"of each ([^.]+?) equals", record["problem"])])
        )
        nearest = min(distances[name] for name in ready if name in steps)
        expected[nearest].append([chosen in ready and chosen in steps, chosen in ready])
        return np.r_[prompt, WORDS.encode(f" Define {chosen} as")]

    def continued(_, prompts, most):
        assert most == 3
        # The first set is the one under test; the others get no answer.
        return prompts if expected else list(map(reply, prompts))

    monkeypatch.setattr(Solver, "continued", continued)
    lines = evaluate(workdir, ["planning"], overrides={"eval.problems": 200})["planning"]
    found = {line["distance"]: line for line in lines if line["set"] == "op<=3"}
    assert found.keys() == expected.keys() == {0, 1, 2}
    assert found[0]["n"] == 200  # every problem has a last step
    for distance, line in found.items():
        assert line["n"] == len(expected[distance]) and 0 < line["chance"] < 1
        assert [line["value"], line["computable"]] == pytest.approx(np.mean(expected[distance], 0))
    assert {line["value"] for line in lines if line["set"] != "op<=3"} == {0}
    assert len(BUILT_IN["planning"].table(lines).rows) == len(lines)

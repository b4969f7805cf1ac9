import dataclasses
import itertools

import jax
import numpy as np
import pytest

from igsm.checking import check, parse_problem
from igsm.cli.main import main
from igsm.data import ProblemSet, Vocabulary, World
from igsm.data.graphs.dependencies import direct_inputs, heights
from igsm.data.records import chunks, records_of, slot_names
from igsm.errors import UserError
from igsm.evaluation.user_problem import read_user_problem
from igsm.language.uses import Use
from tests.support import LARGEST, SMALL_WORLD, records

WHOLE = ProblemSet(12, 14, uniform_op=True, world=SMALL_WORLD)
PLANS = dataclasses.replace(WHOLE, world=dataclasses.replace(SMALL_WORLD, tokens="plan"))

pytestmark = pytest.mark.slow


def graph(record):
    return {name: each.inputs for name, each in parse_problem(record).parameters.items()}


def test_a_plan_is_the_same_problem_with_its_numbers_left_out():
    for plan, whole in zip(records(PLANS, 300), records(WHOLE, 300), strict=True):
        assert graph(plan) == graph(whole) and "answer" not in plan
        assert all(plan[key] == whole[key] for key in ("op", "ip", "bucket", "layers", "format"))
        verdict = check(plan, plan["solution"])
        assert verdict.correct and verdict.steps == check(whole, whole["solution"]).steps


def test_a_token_is_one_use_of_one_parameter_and_nothing_else_is_spent():
    words, (chunk,) = Vocabulary(PLANS.world), chunks(PLANS, 200, capacity=LARGEST)
    assert words.size == 4 + 4 * 72
    found = zip(records_of(PLANS.world, chunk), chunk.tokens, chunk.lengths, strict=True)
    for record, row, length in found:
        problem, tokens, expected = parse_problem(record), row[:length].tolist(), []
        for sentence in record["problem"].split(". "):
            subject = sentence.partition(" needs")[0]
            inputs = problem.parameters[subject].inputs
            expected += [(subject, Use.SUBJECT), *((each, Use.OPERAND) for each in inputs)]
        expected.append((problem.question, Use.QUESTION))
        expected += [(step, Use.STEP) for step in check(record, record["solution"]).steps]
        assert [(words.tokens[at | 3][1:-1], at % 4) for at in tokens[:-1]] == expected
        assert tokens[-1] == words.end and words.encode(words.decode(tokens)) == tokens


def test_the_generators_heights_are_the_checkers():
    (chunk,) = chunks(PLANS, 200, capacity=LARGEST)
    drawn = chunk.problems
    ours = jax.jit(lambda x: heights(direct_inputs(x.sentences, x.structure.edges)))(drawn)
    for record, own in zip(records_of(PLANS.world, chunk), np.asarray(ours).T, strict=False):
        by_name = {name: own[slot] for slot, name in slot_names(record["layers"]).items()}
        assert by_name == parse_problem(record).heights


def test_a_typed_problem_gives_one_prompt_with_its_numbers_or_without():
    words, (chunk,) = Vocabulary(PLANS.world), chunks(PLANS, 20, capacity=LARGEST)
    for row, *both in zip(chunk.tokens, records(PLANS, 20), records(WHOLE, 20), strict=True):
        for record in both:
            _, prompt = read_user_problem(f"{record['question']}\n{record['problem']}", PLANS)
            assert prompt.tolist() == [words.end, *row[: len(prompt) - 1]]
            assert prompt[-1] % 4 == Use.QUESTION


def test_a_typed_plan_gets_the_tokens_that_training_saw():
    words, (chunk,) = Vocabulary(PLANS.world), chunks(PLANS, 50, capacity=LARGEST)
    for record, row in zip(records_of(PLANS.world, chunk), chunk.tokens, strict=True):
        for gap in (" ", "\r\n"):
            ids = words.encode(gap.join(record[x] for x in ("problem", "question", "solution")))
            assert ids == row[: len(ids)].tolist() and row[len(ids)] == words.end


def test_a_retry_of_a_plan_is_a_step_that_is_not_ready():
    retrying = dataclasses.replace(PLANS, retry_rate=0.3)
    retries = steps = 0
    for record, plain in zip(
        records(retrying, 200, capacity=None), records(PLANS, 200), strict=True
    ):
        inputs, known, written = graph(record), set(), record["solution"][:-1].split(". ")
        for name, following in itertools.pairwise([*written, ""]):
            if following == "BACK":
                assert not known.issuperset(inputs[name])
            elif name != "BACK":
                known.add(name)
        assert check(record, record["solution"]).steps == check(plain, plain["solution"]).steps
        retries, steps = retries + written.count("BACK"), steps + len(known)
    assert retries / steps == pytest.approx(0.3 / 0.7, abs=0.12)


def test_a_floor_on_the_sentences_keeps_the_distractors_up():
    floored = records(dataclasses.replace(WHOLE, min_ip=10), 300)
    assert all(10 <= each["problem"].count(" equals ") <= 14 for each in floored)
    assert all(check(each, each["solution"]).correct for each in floored)
    assert {each["op"] for each in floored} == set(range(1, 13))
    assert min(each["ip"] for each in records(WHOLE, 300)) < 5


def test_a_plan_cannot_have_its_question_first():
    with pytest.raises(UserError, match="needs the format pq"):
        dataclasses.replace(PLANS, format="qp")


def test_a_word_of_another_world_is_named():
    with pytest.raises(UserError, match="'Mars' is not in the model's vocabulary"):
        Vocabulary(World(category_size=4, tokens="plan")).encode(" Mars's Bread needs nothing.")


def test_show_prints_a_plan(tmp_path, capsys):
    flags = ["--max-op=3", "--max-ip=4", "--tokens=plan", "--category-size=4", "--hierarchies=1"]
    assert main(["show", *flags, f"--out={tmp_path / 'plan.png'}"]) == 0
    problem, question, solution, _ = capsys.readouterr().out.split("\n\n")
    assert "needs" in problem and (tmp_path / "plan.png").exists()
    asked = question.removeprefix("What does ").removesuffix(" need?")
    assert " ".join(solution.split()).endswith(f"{asked}.")

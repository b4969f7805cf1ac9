import functools
import re

import jax
import numpy as np
import pytest

from igsm.checking import parse_problem
from igsm.cli.main import main
from igsm.data import ProblemSet, World
from igsm.data.records import records_of
from igsm.data.text.vocabulary import vocabulary
from igsm.data.text.wording import categories
from igsm.evaluation.evaluated import draw
from igsm.evaluation.sets import plain_set
from igsm.probing.question_pairs import _Option, _spell, question_pairs
from igsm.runs.config import with_overrides
from igsm.runs.results import read_lines, where
from models import Transformer
from tests.models.stored import patched_slowly
from tests.support import distances


def test_a_pair_differs_in_its_question_and_each_step_serves_only_its_own(unbroken):
    config = with_overrides(unbroken.config, {"probe.patch_pairs": 20})
    problems = plain_set(config, "train")
    words, pairs = vocabulary(problems.world), question_pairs(config, problems)
    assert {pair.distance for pair in pairs} == {0, 1, 2}
    (chunk,) = draw(config, problems, 1024, "patching")
    records = {(x["problem"], x["question"]): x for x in records_of(problems.world, chunk)}
    for pair in pairs:
        donor, receiver = (
            re.fullmatch(
                r"<end><problem> (.+) (How many (.+) does (.+) have\?)<solution> Define", text
            )
            for text in map(words.decode, pair[:2])
        )
        assert donor[1] == receiver[1] and len(pair.donor) == len(pair.receiver)
        graph = parse_problem(records[donor[1], donor[2]]).parameters
        ours, theirs = (distances(graph, f"{each[4]}'s {each[3]}") for each in (donor, receiver))
        step, other = (words.tokens[token].strip() for token in pair.choices)
        assert not graph[step].inputs and not graph[other].inputs
        assert ours[step] == pair.distance and step not in theirs
        assert other in theirs and other not in ours


def test_a_token_that_can_start_a_right_step_for_both_questions_is_not_contrasted():
    world = World(tokens="name")
    (upper, (a, b, *_)), (lower, (c, d, *_)) = categories(world)[:2]
    record = {"layers": {upper: [a, b], lower: [c, d]}, "problem": "How many.", "format": "pq"}
    record["question"] = f"How many {lower} does {a} have?"
    a_c, a_d, b_c, b_d = 0, 1, 8, 9
    spell = functools.partial(_spell, ProblemSet(3, 4, world=world), vocabulary(world), record)
    assert spell(_Option(a_c, b_d, b_c, ([a_c], [b_c, a_d])), 1) is None
    assert spell(_Option(a_c, b_d, b_c, ([a_c, b_d], [b_c])), 1) is None
    pair = spell(_Option(a_c, b_d, b_c, ([a_c, a_d], [b_c])), 1)
    assert [vocabulary(world).tokens[token] for token in pair.choices] == [f" {a}", f" {b}"]


@pytest.mark.slow
def test_the_effects_are_those_of_whole_passes(workdir, unbroken, one_device):
    assert main(["eval", f"--workdir={workdir}", "--tasks=patching"]) == 0
    lines = where(read_lines(workdir / "eval" / "20" / "patching.jsonl"), distance=1)
    pairs = question_pairs(unbroken.config, plain_set(unbroken.config, "test"))
    pairs, model = [x for x in pairs if x.distance == 1], unbroken.load(one_device).model
    donors, receivers = (np.array([np.resize(x[side], 64) for x in pairs]) for side in (0, 1))
    rows, last, given = np.arange(len(pairs)), np.array([len(x.donor) - 1 for x in pairs]), []
    patched_slowly(model, donors, lambda _, heads: given.append(heads) or heads)

    def gap(logits):
        chosen = np.take_along_axis(logits[rows, last], np.array([x.choices for x in pairs]), 1)
        return (chosen[:, 0] - chosen[:, 1]).mean()

    donor, receiver = (
        gap(np.asarray(jax.jit(Transformer.__call__)(model, x))) for x in (donors, receivers)
    )
    assert where(lines, metric="question effect")[0]["value"] == pytest.approx(
        donor - receiver, abs=1e-6
    )
    # The question's parameter is followed by "have?", the marker, and "Define".
    for positions, back in {"question": [3, 2, 1], "choice": [0]}.items():

        def change(layer, heads, back=back):
            for places in last - np.c_[back] if layer == 0 else ():
                heads[rows, 1, places] = given[0][rows, 1, places]
            return heads

        effect = gap(patched_slowly(model, receivers, change)) - receiver
        (line,) = where(lines, positions=positions, layer=1, head=2)
        assert line["n"] == 8 and line["value"] == pytest.approx(effect, abs=1e-6, rel=0.01)
    assert (workdir / "eval" / "20" / "patching.png").exists()

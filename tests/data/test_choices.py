"""Difficulty, answers alone, and other people's names."""

import collections
import json

import pytest
from scipy import stats

from igsm.checking import check
from igsm.data import ProblemSet, Vocabulary, World
from igsm.data.prompts import with_prompts
from igsm.data.source import Capacity
from igsm.errors import UserError
from igsm.runs.config import load_config
from igsm.runs.config.pinned_code import pinned_everywhere
from igsm.runs.config.settings import problem_set
from igsm.runs.files import resolve
from igsm.runs.run import Run
from tests.support import SHARED, needs_downloads, needs_shared, records

SMOKE = problem_set(load_config("smoke"))
OWN = {
    "Town": ["Ulm", "Bad Tölz", "Ulm", "Rye", "King's Lynn"],
    "Shop": [["Joe's", "A & B", "Shop 24", "Rye", "Deli"], ["Spar", "Coop", "Netto", "Lidl"]],
    "Ware": ["Tin", "Box", "Bag", "Jar", "Pot", "Cup"],
    "Part": ["Lid", "Rim", "Base", "Neck"],
}


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        (
            {"min_op": 4},
            {4: 5, 5: 3, 6: 1},
        ),  # of the 9 pairs from 4 to 6, how many have it as least
        ({"min_op": 5, "uniform_op": True}, {5: 1, 6: 1}),
        ({"op_weights": (0, 3, 0, 0, 1, 0)}, {2: 3, 5: 1}),
    ],
)
def test_each_op_is_as_common_as_was_asked(settings, weights):
    counts = collections.Counter(x["op"] for x in records(ProblemSet(6, 10, **settings), 1024))
    expected = [1024 * weight / sum(weights.values()) for weight in weights.values()]
    assert counts.keys() == weights.keys()
    assert stats.chisquare([counts[op] for op in weights], expected).pvalue > 0.001


@pytest.mark.parametrize(
    "settings",
    [
        *({"min_op": 4}, {"op_weights": (1, 1)}, {"op_weights": (0, 0, 0)}),
        *({"op_weights": (1, -1, 1)}, {"op_weights": (1, 1, 1), "uniform_op": True}),
        {"answer_only": True, "retry_rate": 0.1},
    ],
)
def test_choices_that_make_no_sense_are_refused(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        ProblemSet(3, 4, **settings)


def test_no_prompt_holds_its_own_problem():
    examples = list(with_prompts([records(SMOKE, 1, capacity=None)[0]], SMOKE, 3, 0))
    posed = examples[0]["prompt"].split("Problem: ")[2].partition(" How many")[0]
    (again,) = with_prompts([examples[0] | {"problem": posed}], SMOKE, 3, 0)
    assert again["prompt"].count(posed) == 1 and again["prompt"].count("\nAnswer: ") == 3


@pytest.fixture
def names(tmp_path):
    (tmp_path / "names.json").write_text(json.dumps([OWN]))
    return tmp_path / "names.json"


@pytest.mark.slow
def test_own_names_and_answers_alone(names):
    world = World(category_size=20, tokens="parameter").with_names(names)
    problems = ProblemSet(6, 8, world=world, answer_only=True)
    found = records(problems, 1024, capacity=Capacity.covering(problems))
    used, words = collections.defaultdict(set), Vocabulary(world)
    for record in found:
        assert (
            not record["solution"] and check(record, f"Answer: {record['answer']}").answer_correct
        )
        text = f" {record['problem']} {record['question']}"
        assert words.decode(words.encode(text)) == text
        for category, items in record["layers"].items():
            assert len(set(items)) == len(items)
            used[category].update(items)
    assert used == {key: set(OWN[key]) for key in OWN if key != "Shop"} | {
        "Shop": set(OWN["Shop"][0]) - {"Rye"}
    }


def test_a_run_stores_its_names(names, tmp_path):
    config = pinned_everywhere(load_config("smoke", {"data.names": names}))
    Run(resolve(tmp_path / "run"), config).store_config()
    names.unlink()
    stored = Run.open(tmp_path / "run").config
    assert " Bad Tölz's Joe's" in Vocabulary(problem_set(stored).world).tokens
    again = load_config("smoke", {"data.names": tmp_path / "run/vocabulary.json"})
    assert pinned_everywhere(again).data.names == stored.data.names == config.data.names


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Part": ["Lid", "Rim", "Tin", "Box"]}, "'Part' must have"),
        ({"Part": ["Lid", "Rim", "Base", "St. Neck"]}, "'St. Neck' cannot be a name"),
        ({"More": ["Lid"]}, "exactly 4 categories"),
    ],
)
def test_names_that_cannot_be_drawn_from_are_refused(names, changes, message):
    names.write_text(json.dumps([OWN | changes]))
    with pytest.raises(UserError, match=message):
        World(tokens="word").with_names(names)


@needs_shared
@needs_downloads
def test_the_authors_names_have_gpt2s_tokens():
    from tokenizers import Tokenizer

    world = World().with_names(SHARED / "cases/authors-names.json")
    gpt2, words = Tokenizer.from_pretrained("openai-community/gpt2"), Vocabulary(world)
    for record in records(ProblemSet(15, 20, world=world), 1024, capacity=None):
        text = " ".join(["", record["problem"], record["question"], record["solution"]])
        assert words.gpt2_ids[words.encode(text)].tolist() == gpt2.encode(text).ids
        assert check(record, record["solution"]).correct

import itertools
import string

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from igsm.cli.main import main
from igsm.runs.results import where
from igsm.studies import load_study, run_study
from igsm.studies.directory import Study
from igsm.studies.symbolic import functions, mediation, representations
from igsm.studies.symbolic.pretrained import PretrainedModel
from igsm.studies.symbolic.tasks import WORD_SETS, Identity, LetterStrings, Words
from igsm.studies.symbolic.text import Batch, Lexicon
from tests.models.stored import patched_slowly, store

POOL = [*string.ascii_lowercase, *map("".join, itertools.product("abcdef", repeat=2))]
WORDS = [f" {word}" for word in (*string.ascii_lowercase, *itertools.chain(*WORD_SETS))]
TOKENS = ["<s>", "^", "\n", "\n\n", "[", " [", "]", " :", *POOL, *WORDS]


def tokenizer(bos=False):
    made = Tokenizer(models.WordLevel({token: at for at, token in enumerate(TOKENS)}))
    made.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\w+| ?\S|\n+"), "isolated")
    made.decoder = decoders.Fuse()
    if bos:
        made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return made


LEXICON = Lexicon(tokenizer(), [0])


def texts(pair):
    return [(LEXICON.decode(each.tokens), LEXICON.decode(each.answer)) for each in pair]


class Chosen:
    """Stands in for a random generator."""

    def __init__(self, *drawn):
        self.choice, self.random = lambda *_, **__: np.array(drawn), lambda: 0.0


@pytest.mark.parametrize(
    ("rule", "abstract", "donor", "receiver", "answer", "target"),
    [
        (0, True, "a^b^a\np^q^", "b^a^a\nq^p^", "p", "q"),
        (1, True, "b^a^a\nq^p^", "a^b^a\np^q^", "p", "q"),
        (0, False, "a^b^a\np^q^", "a^b^a\nq^p^", "q", "p"),
        (1, False, "b^a^a\nq^p^", "b^a^a\np^q^", "q", "p"),
    ],
)
def test_the_pairs_are_the_papers(rule, abstract, donor, receiver, answer, target):
    rng = Chosen(*map(LEXICON.pool.index, "abpq"))
    found = texts(Identity(LEXICON, 1).pair(rng, rule, abstract))
    assert found == [(donor, "p"), (receiver, answer), (receiver, target)]


@pytest.mark.parametrize("bos", [False, True])
def test_every_third_item_is_patched_and_the_shift_hits_the_new_lines(bos):
    task = Identity(Lexicon(tokenizer(bos), [0]), 10)
    batch = Batch.of([task.prompt(task.items(np.random.default_rng(0)), 0)])
    assert sorted(task.lexicon.pool) == sorted(POOL) and batch.last == 63 + bos
    places = {
        x: np.flatnonzero(mediation.positions_of(x, batch)) for x in ("abstraction", "induction")
    }
    assert places["abstraction"].tolist() == [6 * i + 4 + bos for i in range(10)]
    assert places["induction"].tolist() == [63 + bos]
    assert batch.tokens[mediation.positions_of(mediation.SHIFTED, batch)].tolist() == [2] * 10


def test_the_analogies():
    examples = "[i j k] [i j l]\n[b c d] [b c e]\n", "[j k l] [i k l]\n[c d e] [b d e]\n"
    successor, predecessor, swayed = texts(
        LetterStrings(LEXICON).pair(Chosen(8, 1, 20, 4), 0, True)
    )
    assert successor == (examples[0] + "[u v w] [", "u v x")
    assert predecessor == (examples[1] + "[v w x] [", "u w x") and swayed[1] == "v w y"
    assert texts(LetterStrings(LEXICON).pair(Chosen(8, 1, 20, 4), 1, True))[2][1] == "t v w"
    assert len(WORD_SETS) == 45 and len({word for each in WORD_SETS for word in each}) == 180
    assert texts(Words(LEXICON).pair(Chosen(0, 2, 1, 3), 0, True)) == [
        (" large : big\n quick : fast\n warm :", " hot"),
        (" small : big\n slow : fast\n cold :", " hot"),
        (" small : big\n slow : fast\n cold :", " chilly"),
    ]
    assert texts(Words(LEXICON).pair(Chosen(0, 2, 1, 3), 1, True))[2][1] == " cold"


@pytest.mark.parametrize(
    ("written", "correct", "first"),
    [
        (["ab", "\n"], True, True),
        (["ab", "\n\n"], True, True),
        (["ab", "<s>"], True, True),
        (["ab", "^"], False, True),
        (["a", "b", "\n"], True, False),
        (["a", "b", "c"], False, False),
        (["a", "\n"], False, False),
        (["cd", "\n"], False, False),
    ],
)
def test_correct_is_just_the_answer_and_a_terminator(written, correct, first, monkeypatch):
    prompt = LEXICON.prompt(["ab", "^", "cd", "^"], [], "ab")
    script = [TOKENS.index(token) for token in written]

    def next_tokens(_, texts, count, width):
        return np.array([[script[len(x) - 4 - back] for back in range(count)][::-1] for x in texts])

    monkeypatch.setattr(PretrainedModel, "_next_tokens", next_tokens)
    assert [x.item() for x in PretrainedModel(None, None, LEXICON).grade([prompt])] == [
        correct,
        first,
    ]


def test_the_permutation_test_keeps_its_level_over_all_heads():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(400):
        noise = rng.normal(size=(30, 20)) * np.linspace(0.2, 2, 20)
        alarms += noise.mean(0).max() > mediation.permutation_threshold(noise, 300, 0.05, rng)
    assert 8 <= alarms <= 32
    noise[:, 3] += 2
    threshold = mediation.permutation_threshold(noise, 300, 0.05, rng)
    assert np.flatnonzero(noise.mean(0) > threshold).tolist() == [3]


def test_similarity_decoder_and_controls_on_planted_data():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    assert representations.template_match(np.eye(2)[labels], labels) == pytest.approx(1)
    noise, parts = rng.normal(size=(300, 8)), np.arange(300) // 100
    assert abs(representations.template_match(noise, labels)) < 0.02
    assert representations.decode_linearly(noise + 3 * labels[:, None], labels, parts).all()
    assert representations.decode_linearly(noise, labels, parts).mean() < 0.65
    top, lowest, random = functions.ablated_sets(np.array([[5, 0, 4], [1, 9, 2]]), 3, 1, rng)
    assert top.astype(int).tolist() == [[1, 0, 1], [0, 1, 0]] and random.sum() == 3
    assert lowest.astype(int).tolist() == [[0, 1, 1], [1, 0, 0]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = store(tmp_path_factory.mktemp("model"), "gpt2", len(TOKENS))
    tokenizer().save(str(made / "tokenizer.json"))
    return made


def test_a_model_that_solves_nothing_is_an_outcome(folder, tmp_path, capsys):
    command = ["study", "symbolic", "--config=smoke", f"--workdir={tmp_path}"]
    assert main([*command, f"--model={tmp_path}"]) == 2
    assert "config.json" in capsys.readouterr().err and not list(tmp_path.iterdir())
    assert main([*command, f"--model={folder}"]) == 0
    lines = Study.open(tmp_path).lines()
    (accuracy,) = where(lines, metric="accuracy", set="shots=2")
    assert (accuracy["value"], accuracy["n"]) == (0, 20)
    assert {line["value"] for line in where(lines, metric="significant heads")} == {None}
    assert (tmp_path / "report" / "index.html").read_text().count("Not measured") == 7


@pytest.mark.slow
def test_every_experiment_when_all_counts_as_solved(folder, tmp_path, monkeypatch):
    def grade(_, prompts):
        right = np.array([sum(prompt.tokens) % 5 > 0 for prompt in prompts], bool)
        return right, right

    monkeypatch.setattr(PretrainedModel, "grade", grade)
    config = load_study("symbolic", "smoke", {"model": folder, "tries": 10})
    config.experiments = tuple(
        name for name in config.experiments if name not in ("letters", "words")
    )
    run_study("symbolic", config, tmp_path)
    study, pretrained = Study.open(tmp_path), PretrainedModel.load(config)
    assert all(line["n"] for line in study.lines())

    pairs = mediation._solved_pairs(pretrained, Identity(pretrained.lexicon, 2), True, 8)
    donor, receiver, swayed = mediation._batches(pairs)
    given, rows = [], np.arange(16)
    patched_slowly(pretrained.model, donor.tokens, lambda _, heads: given.append(heads) or heads)

    def gap(places):
        def change(layer, heads):
            heads[:, 2, places] = (given[1] if layer == 1 else heads)[:, 2, places]
            return heads

        logits = patched_slowly(pretrained.model, receiver.tokens, change)[:, -1]
        return logits[rows, swayed.answers] - logits[rows, receiver.answers]

    for kind, places in {
        "abstraction": [4, 10],
        mediation.SHIFTED: [5, 11],
        "induction": [15],
    }.items():
        scores = study.arrays(f"shots=2, {kind}")["scores"]
        np.testing.assert_allclose(scores[:, 1, 2], gap(places) - gap([]), atol=1e-4)
    # The last layer reaches the output from the last position alone.
    assert np.abs(study.arrays("shots=2, abstraction")["scores"][:, -1]).max() < 1e-5
    by_position = study.arrays("layers")["abstract"]
    assert np.abs(by_position[-1, :-1]).max() < 1e-5 < np.abs(by_position[-1, -1])
    np.testing.assert_allclose(study.arrays("attention")["induction, ABA"].sum(1), 1, atol=1e-5)


def test_an_answer_ends_at_the_tokens_of_the_generation_config_too(tmp_path):
    tokenizer().save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"eos_token_id": 0}')
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2]}')
    lexicon = Lexicon.load(str(tmp_path))
    assert [lexicon.ends(token, "never") for token in range(3)] == [True, False, True]

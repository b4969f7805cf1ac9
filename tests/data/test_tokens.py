import dataclasses
import re

import jax
import numpy as np
import pytest
from tokenizers import Tokenizer

from igsm.checking import check
from igsm.data import ProblemSet, Vocabulary, World, generate
from igsm.data.graphs.problems import draw_problems
from igsm.data.records import chunks, records_of
from igsm.data.rows import Role, check_context, pack_rows
from igsm.data.source import Source
from igsm.data.text.sentences import tokens_of
from igsm.data.text.wording import categories
from igsm.errors import UserError
from tests.support import LARGEST, SMALL_WORLD, needs_downloads, records


def test_the_names_follow_the_rules():
    listed = categories(World())
    names = [name for category, items in listed for name in (category, *items)]
    assert [len(items) for _, items in listed] == [100] * 16
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Z][a-zA-Z]+( [A-Za-z]{2,}){0,3}", name) for name in names)


@needs_downloads
def test_tokens_are_gpt2s():
    gpt2, ids = (
        Tokenizer.from_pretrained("openai-community/gpt2"),
        Vocabulary(World()).gpt2_ids,
    )
    (chunk,) = chunks(ProblemSet(15, 20), 1024, capacity=LARGEST)
    for row, length, record in zip(
        chunk.tokens, chunk.lengths, records_of(World(), chunk), strict=True
    ):
        posed, solution, answer = (
            gpt2.encode(f" {text}").ids
            for text in (
                f"{record['problem']} {record['question']}",
                record["solution"],
                record["answer"],
            )
        )
        assert ids[row[:length]].tolist() == [222, *posed, 223, *solution, 224, *answer, 50256]


def test_known_gpt2_ids():
    words = Vocabulary(World())
    ids = words.gpt2_ids[
        words.encode("<problem> The number of each<solution> Define as<answer><end>")
    ]
    assert ids.tolist() == [222, 383, 1271, 286, 1123, 223, 2896, 500, 355, 224, 50256]


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("word", " The| number| of| each| Old| Town|'s| Product| equals| 3"),
        ("name", " The number of each| Old Town|'s| Product| equals| 3"),
        ("parameter", " The number of each| Old Town's Product| equals| 3"),
    ],
)
def test_coarser_tokens(tokens, expected):
    words = Vocabulary(dataclasses.replace(SMALL_WORLD, tokens=tokens))
    assert [words.tokens[i] for i in words.encode(expected.replace("|", ""))] == expected.split("|")


@pytest.mark.parametrize(
    ("problems", "capacity"),
    [(ProblemSet(15, 20), LARGEST), (ProblemSet(3, 4, world=SMALL_WORLD), None)],
)
def test_encoding_the_text_gives_the_tokens_back(problems, capacity):
    words = Vocabulary(problems.world)
    (chunk,) = chunks(problems, 200, capacity=capacity)
    for row, length, record in zip(
        chunk.tokens, chunk.lengths, records_of(problems.world, chunk), strict=True
    ):
        text = "<problem> {problem} {question}<solution> {solution}<answer> {answer}<end>".format(
            **record
        )
        assert words.encode(text) == row[:length].tolist()
        assert set(row[length:]) == {words.end}
        assert check(record, record["solution"]).correct


def test_an_unknown_word_is_named():
    with pytest.raises(UserError, match="'Wombatarium' is not in"):
        Vocabulary(SMALL_WORLD).encode(" The number of each Old Town's Wombatarium equals 3.")


@pytest.mark.slow
def test_rows_are_the_problems_that_fit_end_to_end():
    problems = ProblemSet(3, 4, retry_rate=0.3, world=SMALL_WORLD)
    source, context, words = Source.create(problems, 5, "rows"), 64, Vocabulary(SMALL_WORLD)
    indices = np.arange(32, dtype=np.uint32) * 1000
    rows = jax.device_get(jax.jit(pack_rows, static_argnums=2)(source, indices, context))
    drawn = draw_problems(source, indices.repeat(32), np.tile(np.arange(32, dtype=np.int32), 32))
    tokens, lengths = jax.device_get(tokens_of(source.style, drawn, context))
    assert (lengths > context).any()

    for row in range(32):
        own = slice(32 * row, 32 * row + 32)
        fitting = [t[:n] for t, n in zip(tokens[own], lengths[own], strict=True) if n <= context]
        expected = np.concatenate(fitting)
        assert rows.tokens[row].tolist() == expected[:context].tolist()

        texts, roles, role = [words.tokens[i] for i in expected], [], Role.PROBLEM
        for text in texts:
            roles.append(role)
            role = {"<solution>": Role.SOLUTION, "<end>": Role.PROBLEM}.get(text, role)
            if text == " BACK.":
                roles[-4:-1] = [Role.MISTAKE] * 3
        assert rows.roles[row].tolist() == roles[:context]


def test_a_short_context_is_refused_with_one_that_works():
    problems = ProblemSet(3, 4, world=SMALL_WORLD)
    with pytest.raises(UserError, match=r"would leave out \d+%") as refusal:
        check_context(problems, 40)
    enough = int(re.search(r"to (\d+) or more", str(refusal.value))[1])
    lengths = np.concatenate([chunk.lengths for chunk in chunks(problems, 4096)])
    assert check_context(problems, enough) == pytest.approx((lengths > enough).mean(), abs=0.015)


@pytest.mark.parametrize("order", ["pq", "qp"])
def test_terse_tokens_are_fewer_and_spell_the_same_text(order):
    terse, full = (
        Vocabulary(dataclasses.replace(SMALL_WORLD, tokens="terse")),
        Vocabulary(SMALL_WORLD),
    )
    for record in generate(ProblemSet(3, 4, retry_rate=0.3, world=SMALL_WORLD), 300):
        parts = {"p": record["problem"], "q": record["question"]}
        posed, solved = (
            " ".join(parts[part] for part in order),
            f" {record['solution']}<answer> 1<end>",
        )
        text = f"<end><problem> {posed}<solution>{solved}"
        assert terse.decode(terse.encode(text)) == text
        assert terse.decode(terse.encode(solved)) == solved
        assert len(terse.encode(text)) < 0.85 * len(full.encode(text))


DIRECT = dataclasses.replace(SMALL_WORLD, tokens="direct")


def test_direct_tokens_spell_the_same_text_at_any_size():
    problems, words = ProblemSet(52, 48, world=DIRECT), Vocabulary(DIRECT)
    (chunk,) = chunks(problems, 200, capacity=LARGEST)
    spelled = records(dataclasses.replace(problems, world=SMALL_WORLD), 200)
    assert list(records_of(DIRECT, chunk)) == spelled and max(x["op"] for x in spelled) > 40
    for row, length in zip(chunk.tokens, chunk.lengths, strict=True):
        assert words.encode(words.decode(row[:length].tolist())) == row[:length].tolist()


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("P 3 . Q P 3 .", "Define P as a; so a = 3. Define Q as b; so b = a = 3."),
        ("P", "Define P as"),
        ("Q BACK. P 3 .", "Define Q as BACK. Define P as a; so a = 3."),
        ("P Q 3 . Q 3 .", "Define P as a; so a = b = 3. Define Q as c; so c = 3."),
        ("P P 3 .", "Define P as a; so a = b = 3."),
        (
            "P 3 . Q ; a P + P 3 + 3 6 ;_so 2 * a 2 * 6 5 .",
            "Define P as a; so a = 3. "
            "Define Q as b; c = a + a = 3 + 3 = 6; so b = 2 * c = 2 * 6 = 5.",
        ),
    ],
)
def test_direct_tokens_keep_a_models_mistakes(tokens, text):
    words = Vocabulary(DIRECT)
    names = dict(zip("PQ", (x.strip() for x in words.tokens if "'s " in x), strict=False))
    ids = {token.strip(): index for index, token in enumerate(words.tokens)}
    written = [ids[names.get(token, token.replace("_", " "))] for token in tokens.split()]
    assert words.decode(written) == " " + re.sub("[PQ]", lambda found: names[found[0]], text)


@pytest.mark.parametrize("order", ["pq", "qp"])
def test_uses_tokens_are_direct_ones_that_say_how_each_parameter_is_used(order):
    world = dataclasses.replace(DIRECT, tokens="uses")
    problems = ProblemSet(12, 16, format=order, world=world)
    (chunk,), words = chunks(problems, 100, capacity=LARGEST), Vocabulary(world)
    spelled = records(dataclasses.replace(problems, world=SMALL_WORLD), 100)
    assert list(records_of(world, chunk)) == spelled
    for row, length, record in zip(chunk.tokens, chunk.lengths, spelled, strict=True):
        row = row[:length].tolist()
        assert words.encode(words.decode(row)) == row
        # A parameter's four ids are side by side, and the second has its plain name.
        named = [(x % 4, words.tokens[x - x % 4 + 1][1:]) for x in row if "'s " in words.tokens[x]]
        subjects, questions, steps = ([x for use, x in named if use == n] for n in (0, 2, 3))
        assert subjects == re.findall("The number of each (.+?) equals", record["problem"])
        assert questions == steps[-1:] and steps == re.findall(
            "Define (.+?) as ", record["solution"]
        )


def test_direct_tokens_need_ordered_letters():
    with pytest.raises(UserError, match="need ordered_letters"):
        dataclasses.replace(DIRECT, ordered_letters=False)


def test_the_demos_knobs():
    world = dataclasses.replace(DIRECT, ordered_names=True)
    drawn = list(generate(ProblemSet(3, 4, uniform_op=True, world=world), 2048))
    assert np.bincount([each["op"] for each in drawn])[1:] / 2048 == pytest.approx(1 / 3, abs=0.03)
    for record in drawn:
        assert check(record, record["solution"]).correct
        for layer, (category, names) in zip(
            record["layers"].items(), categories(world), strict=False
        ):
            assert layer == (category, names[: len(layer[1])])

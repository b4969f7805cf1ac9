import csv
import json
import math

import jax
import numpy as np
import optax
import pytest
from scipy import stats

from igsm.cli.main import main
from igsm.errors import UserError
from igsm.runs.results import read_lines, where
from igsm.studies import load_study, run_study
from igsm.studies.directory import Study
from igsm.studies.reversal import experiments, toys, validate
from igsm.studies.reversal.keys import hashed_keys
from igsm.studies.reversal.sentences import SentenceTask
from igsm.studies.reversal.trials import trials

# The paper's counts of training and validation sentences.
SIZES = {
    "E3, default": (340, 60),
    "E3, vocabulary=20": (9, 1),
    "E3, vocabulary=50": (20, 4),
    "E3, vocabulary=200": (85, 15),
    "E3, vocabulary=2000": (850, 150),
    "E3, 2-token entities, 280+120": (680, 120),
    "E3, 3-token entities, 100+50": (250, 50),
    "E4, default": (540, 60),
    "E4, vocabulary=20": (14, 1),
    "E4, vocabulary=50": (32, 4),
    "E4, vocabulary=200": (135, 15),
    "E4, vocabulary=2000": (1350, 150),
    "E4, 2-token entities, 280+120": (1080, 120),
    "E4, 3-token entities, 100+50": (400, 50),
    "E6, vocabulary=400": (700, 300),
    "E6, vocabulary=800": (1400, 600),
    "E7, 20 full triples": (160, 50),
    "E7, 500 full triples": (1600, 50),
}


def value(lines, **wanted):
    (found,) = where(lines, **wanted)
    return found["value"]


def test_the_splits_have_the_papers_sizes_and_share_no_sentence():
    found = {trial.name: trial for trial in trials(load_study("reversal", "paper"))}
    assert len(found) == 33 and found.keys() >= SIZES.keys()
    assert found["E3, default"].model.parameters() == pytest.approx(170e6, rel=0.02)
    assert found["E3, positions=rotary"].model.turned == 32
    for name, trial in found.items():
        for seed in range(3):
            sentences = trial.task.draw(np.random.default_rng(seed)).sentences
            sizes = tuple(map(len, sentences))
            assert sizes == SIZES.get(name, sizes)
            assert len(np.unique(np.concatenate(sentences), axis=0)) == sum(sizes)
            assert np.concatenate(sentences).max() < trial.task.tokens


@pytest.mark.parametrize("kind", ["reversal", "chain"])
def test_each_validation_sentence_follows_from_training_ones(kind):
    task = SentenceTask(kind, 40, full=30, held=20, length=2)
    train, validation = task.draw(np.random.default_rng(0)).sentences
    known = {(tuple(row[:2]), row[2]): tuple(row[3:]) for row in train}
    for row in validation:
        source, relation, target = tuple(row[:2]), row[2], tuple(row[3:])
        assert (source, relation) not in known
        if kind == "reversal":
            assert known[target, 1 - relation] == source
        else:
            assert relation == 1 and known[known[source, 0], 0] == target


def test_hashed_keys_give_independent_normal_draws():
    @jax.jit
    def draws(key):
        keys = [key, *jax.random.split(key, 3), jax.random.fold_in(jax.random.fold_in(key, 1), 0)]
        return jax.vmap(lambda own: jax.random.normal(own, (20_000,)))(jax.numpy.stack(keys))

    values = np.asarray(draws(hashed_keys(np.array([123456789, 987654321], np.uint32))))
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    shifted = np.r_[values, np.roll(values, 1, axis=1)]
    np.testing.assert_allclose(np.corrcoef(shifted), np.eye(10), atol=0.03)


def test_theorem_1_the_reversed_loss_stays_while_the_training_loss_vanishes():
    config = load_study("reversal", "paper", {"toy_seeds": 2})
    lines, arrays = experiments.bilinear(config, 512)
    np.testing.assert_allclose(arrays["history"][:, 0], math.log(64), atol=0.01)
    assert value(lines, metric="nll", split="train") == pytest.approx(0.003, abs=0.0005)
    assert 4.0 < value(lines, metric="nll", split="validation") < 4.45
    assert abs(value(lines, metric="epsilon")) < 0.01


def test_theorems_3_and_4_on_one_layer():
    config = load_study("reversal", "paper", {"toy_seeds": 2})
    lines, arrays = experiments.one_layer(config, "reversal")
    assert value(lines, facts="held, seen") == pytest.approx(0.993, abs=5e-4)
    assert value(lines, facts="held, unseen") == pytest.approx(1 / 802, rel=1e-5)
    # The trained logit grows like the logarithm of the epochs, so the odds grow in proportion.
    odds = 1 / np.expm1(arrays["history"][0, :, 0].astype(float))
    assert odds[300] - odds[200] == pytest.approx(0.5 * 100, rel=0.02)
    lines, _ = experiments.one_layer(config, "chain")
    assert value(lines, facts="held, A to B") == pytest.approx(0.993, abs=5e-4)
    assert value(lines, facts="held, B to C") == pytest.approx(0.993, abs=5e-4)
    assert value(lines, facts="held, A to C") == pytest.approx(9e-6, rel=0.05)
    assert value(lines, facts="full, A to C") == pytest.approx(0.5, abs=0.02)


def test_the_one_layer_model_is_the_papers_on_longer_sentences():
    y, z = np.random.default_rng(0).normal(size=(2, 6, 6)).astype(np.float32)
    *context, query, answer = sentence = [2, 4, 2, 1, 3]
    mixed = np.exp(z[query, context]) @ np.eye(6)[context]
    logits = y.T @ (mixed / np.linalg.norm(mixed))
    loss = toys.one_layer_losses(jax.device_put(toys.OneLayer(y, z)), np.array([sentence]))
    assert loss[0] == pytest.approx(np.log(np.exp(logits).sum()) - logits[answer], rel=1e-5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("reversal")
    assert main(["study", "reversal", "--config=smoke", f"--workdir={workdir}"]) == 0
    return Study.open(workdir)


def test_the_controls_are_learnt_and_the_reversals_are_not(finished):
    lines = read_lines(finished.path / "results.jsonl")
    assert {line["set"] for line in lines} == {f"E{number}" for number in range(1, 8)}
    for name in ("E3", "E4"):
        own = where(lines, set=name, variant="default", metric="nll")
        assert value(own, split="train") < 0.1
        assert value(own, split="validation") > math.log(42)
    for name in ("E6", "E7"):
        assert value(lines, set=name, metric="accuracy", split="validation") > 0.9
    # At first it guesses among the task's 42 tokens, and not among the 43 that it has room for.
    start = finished.arrays("E3, default")["history"][:, 0, 0].mean()
    assert start == pytest.approx(math.log(42), abs=0.1)
    table = list(csv.DictReader((finished.path / "report" / "results.csv").open()))
    assert [float(row["value"]) for row in table] == [line["value"] for line in lines]
    page = (finished.path / "report" / "index.html").read_text()
    assert "Reduced" in page and page.count("<img") == 10


def test_training_is_adamw_on_the_answer_and_can_freeze_the_embeddings(finished):
    config = finished.config
    (trial,) = (each for each in trials(config) if each.name == "E3, default")
    _, sentences = experiments._draw(config, trial.task, range(2))
    keys, rows = experiments._keys(config, range(2), 0), sentences.train[0]

    def stepped(frozen):
        recipe = experiments.Recipe(0.01, 0.9, frozen, 42, 17, 3)
        states = experiments.first_states(trial.model, trial.epochs, keys)
        inputs = jax.device_put((experiments.as_rows(sentences), keys, recipe))
        return jax.tree.map(lambda x: x[0], experiments.train_epochs(states, *inputs, 0, 2, 1, 64))

    def loss(model):
        logits = model(rows[:, :2])[:, 1, :42]
        return optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 2]).mean()

    first = jax.tree.map(lambda x: x[0], experiments.first_states(trial.model, trial.epochs, keys))
    before, gradient = jax.jit(jax.value_and_grad(loss))(first.model)
    after, frozen = stepped(False), stepped(True)
    assert after.history[0, 0, 0] == pytest.approx(float(before), rel=1e-5)
    # Adam's first step is the gradient's sign.
    weights, slope = first.model.output_VD, gradient.output_VD
    expected = weights - 0.01 * (slope / (np.abs(slope) + 1e-8) + 0.9 * weights)
    np.testing.assert_allclose(after.model.output_VD, expected, atol=2e-4)
    np.testing.assert_allclose(frozen.model.output_VD, expected, atol=2e-4)
    for table in ("embedding", "position_embedding"):
        own = (getattr(state.model, table)[...] for state in (first, frozen, after))
        start, kept, moved = own
        assert (kept == start).all() and (moved != start).all()


def test_an_interrupted_trial_resumes_to_the_same_figures(finished, tmp_path, monkeypatch):
    overrides = {"experiments": "E3", "sweep.frozen": False, "machine.save_seconds": 0}
    config, real, starts = load_study("reversal", "smoke", overrides), experiments.train_epochs, []

    def failing(states, rows, keys, recipe, start, *rest):
        starts.append(start)
        if len(starts) == 3:
            raise KeyboardInterrupt
        return real(states, rows, keys, recipe, start, *rest)

    monkeypatch.setattr(experiments, "train_epochs", failing)
    with pytest.raises(KeyboardInterrupt):
        run_study("reversal", config, tmp_path)
    for _ in range(2):
        run_study("reversal", config, tmp_path)
    assert starts == [0, 20, 40, 40, 60, 80, 100]
    ours, theirs = (each.arrays("E3, default") for each in (Study.open(tmp_path), finished))
    assert (ours["measured"] == theirs["measured"]).all()
    assert not list(tmp_path.glob("unfinished/*"))


def test_another_config_or_other_work_is_left_alone(finished, tmp_path):
    before = (finished.path / "study.json").read_text()
    with pytest.raises(UserError, match="seeds is 2, not 3"):
        run_study("reversal", load_study("reversal", "smoke", {"seeds": 3}), finished.path)
    assert (finished.path / "study.json").read_text() == before
    (tmp_path / "config.json").write_text(json.dumps({}))
    with pytest.raises(UserError, match="holds other work"):
        run_study("reversal", finished.config, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"vocabulary": 7}, "vocabulary cannot make a split"),
        ({"sweep.vocabularies": "20,3"}, "sweep.vocabularies cannot make a split"),
        ({"sweep.entities": "1x70x30"}, "sweep.entities cannot make a split"),
        ({"correlated.full": "500"}, "correlated.full cannot make a split"),
        ({"in_context.vocabularies": "8"}, "in_context.vocabularies cannot make a split"),
        ({"bilinear.pairs": 40}, "bilinear.pairs"),
        (
            {"model.width": 20, "model.heads": 12},
            "model.heads: 12 heads do not divide a width of 20",
        ),
        ({"sweep.shapes": "1x20x12"}, "sweep.shapes: 12 heads do not divide"),
        ({"sweep.shapes": "1x20"}, "LAYERSxWIDTHxHEADS"),
        ({"sweep.positions": "alibi"}, "sweep.positions: positions must be one of"),
        ({"experiments": "E8"}, "experiments must be one of E1, .*, not 'E8'"),
        ({"train.learning_rate": "nan"}, "train.learning_rate must be"),
    ],
)
def test_impossible_sizes_are_refused_by_name(overrides, named):
    with pytest.raises(UserError, match=named):
        validate(load_study("reversal", overrides=overrides))

"""A user's optimizer, loss and transform."""

import re

import jax
import numpy as np
import pytest

from igsm.data import Batch, Part
from igsm.data.rows import Role
from igsm.errors import UserError
from igsm.runs.config import load_config
from igsm.runs.config.settings import problem_set
from igsm.runs.mesh import make_mesh
from igsm.runs.run import Run
from igsm.training.batches import Batches
from igsm.training.examples import valid_steps
from igsm.training.loop import TrainingError, train
from tests.support import example_files

HEADER = "import jax, optax\nimport jax.numpy as jnp\n"
AS_BUILT_IN = """
from models.layout import leaf_name

def adamw(schedule):
    is_matrix = lambda path, _: leaf_name(path).endswith(("kernel", "embedding"))
    mask = lambda weights: jax.tree.map_with_path(is_matrix, weights)
    return optax.adamw(schedule, b2=0.98, weight_decay=0.05, mask=mask)

def entropy(logits, targets):
    each = optax.softmax_cross_entropy(logits, targets)
    return each, {"twice": 2 * each, "constant": 3}

@jax.jit
def untouched(key, batch):
    same = batch.with_tokens(batch.tokens + 0)
    return jax.lax.cond(jax.random.bernoulli(key), lambda: same, lambda: batch)
"""
NAMES = {"train.optimizer": "adamw", "train.loss": "entropy", "data.transform": "untouched"}


def with_functions(folder, source, names, overrides=None):
    (folder / "mine.py").write_text(HEADER + source)
    keys = {key: f"{folder}/mine.py:{name}" for key, name in names.items()}
    return load_config("smoke", keys | (overrides or {}))


@pytest.mark.slow
def test_our_own_rules_as_a_users_give_our_losses_on_any_mesh_and_across_an_edit(
    unbroken, tmp_path
):
    mesh, workdir, parts = make_mesh(2), tmp_path / "run", {"train.microbatches": 2, "mesh.fsdp": 2}
    train(
        with_functions(tmp_path, AS_BUILT_IN, NAMES, parts | {"train.stop_at": 7}),
        workdir,
        mesh=mesh,
    )
    edited = with_functions(tmp_path, AS_BUILT_IN.replace("0.98", "0.5"), NAMES, parts)
    with pytest.raises(UserError, match="own copy") as refusal:
        train(edited, workdir, mesh=mesh)
    copies = dict(re.findall(r"own copy is (\S+)=(\S+:\w+)", str(refusal.value)))
    train(load_config("smoke", parts | copies), workdir, mesh=mesh)
    for ours, theirs in zip(unbroken.metrics(), Run.open(workdir).metrics(), strict=True):
        assert theirs["loss"] == pytest.approx(ours["loss"], abs=1e-4)
        assert theirs["twice"] == pytest.approx(2 * theirs["loss"]) and theirs["constant"] == 3


@pytest.mark.parametrize(
    ("key", "function", "cause"),
    [
        ("train.optimizer", "lambda: 0", r"function of \(schedule\)"),
        ("train.optimizer", "lambda schedule: optax.sgd", "an Optax transformation, not function"),
        ("train.loss", "3", r"function of \(logits, targets\)"),
        ("train.loss", "lambda x, y: x.mean()", r"float32\[8, \d+\], not float32\[\]"),
        ("train.loss", "lambda x, y: x.argmax(-1)", "not int32"),
        ("train.loss", "lambda x, y: (x.sum(-1), {'step': 1})", "cannot log a figure as 'step'"),
        ("train.loss", "lambda x, y: (x.sum(-1), {'all': x})", "must give 'all' as"),
        ("data.transform", "lambda key, batch: batch.tokens", "must return a batch"),
        ("data.transform", "lambda key, b: b.with_tokens(b.tokens / 2)", "not float32"),
        ("data.transform", "lambda key, b: b.with_tokens(b.tokens[:, 1:])", "must give the tokens"),
    ],
)
def test_a_function_that_does_not_fit_is_refused_with_its_file(tmp_path, key, function, cause):
    with pytest.raises(UserError, match=f"{key}: mine.py:f .*{cause}"):
        train(with_functions(tmp_path, f"f = {function}", {key: "f"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_exception_inside_keeps_its_traceback(tmp_path):
    config = with_functions(tmp_path, "def f(x, y):\n    return 1 / 0", {"train.loss": "f"})
    with pytest.raises(ZeroDivisionError) as raised:
        train(config, tmp_path / "run")
    last = raised.traceback[-1]
    assert (str(last.path), last.lineno + 1) == ("mine.py", 4)


@pytest.mark.slow
def test_an_id_outside_the_vocabulary_ends_the_run(tmp_path, one_device):
    source = "f = lambda key, batch: batch.with_tokens(batch.tokens + 9999)"
    with pytest.raises(TrainingError, match="not in the vocabulary, at step 1"):
        train(
            with_functions(tmp_path, source, {"data.transform": "f"}),
            tmp_path / "r",
            mesh=one_device,
        )


def first_batch(mesh, overrides):
    config = load_config("smoke", overrides)
    rows = Batches(config, mesh)[0]
    return rows, Batch.of(rows, problem_set(config).world)


def texts(batch, row, chosen):
    """Of each stretch of chosen tokens."""
    edges = np.flatnonzero(np.diff(np.pad(chosen[row], 1)))
    tokens = np.asarray(batch.tokens[row])
    return [batch.vocabulary.decode(tokens[a:b]) for a, b in edges.reshape(-1, 2)]


def test_each_token_is_told_its_part_and_the_example_shuffles_whole_steps(one_device):
    _, batch = first_batch(one_device, {})
    exec(example_files()["my_training.py"], example := {})
    shuffled, moved = example["shuffle_steps"](jax.random.key(0), batch), 0
    patterns = {
        Part.STATEMENT: r"( The number of each [^.?]+\.)+",
        Part.QUESTION: r" How many [^.]+ have\?",
        Part.ANSWER: r" \d",
    }
    for row in range(8):
        for part, pattern in patterns.items():
            whole = texts(batch, row, np.asarray(batch.part) == part)[:-1]
            assert all(re.fullmatch(pattern, text) for text in whole)
        for number in (1, 2, 3):
            steps = texts(batch, row, np.asarray(batch.step) == number)
            assert all(re.fullmatch(r" Define [^.]+\.", text) for text in steps)
            assert steps == texts(shuffled, row, np.asarray(shuffled.step) == number)
        outside = np.asarray(batch.step[row]) == 0
        assert (shuffled.tokens[row] == batch.tokens[row])[outside].all()
        moved += (shuffled.tokens[row] != batch.tokens[row]).any()
    assert moved > 1 and (np.asarray(batch.step) == 2).any()


@pytest.mark.slow
def test_a_plan_with_retries_has_its_parts_and_its_valid_steps(one_device):
    keys = {"data.tokens": "plan", "data.retry_rate": 0.3, "data.max_op": 6, "data.max_ip": 6}
    rows, batch = first_batch(one_device, keys | {"data.uniform_op": True})
    tokens, roles, back = np.asarray(rows.tokens), np.asarray(rows.roles), batch.vocabulary.size - 1
    valid, step = np.asarray(valid_steps(rows.places_earlier)) > 0, np.asarray(batch.step)
    is_retry = (roles == Role.MISTAKE) | (tokens == back)
    assert is_retry.any() and ((roles == Role.MISTAKE)[:, :-1] == (tokens == back)[:, 1:]).all()
    assert (valid.sum(-1)[is_retry] == 1).all() and (valid.sum(1)[is_retry] == 1).all()
    assert (valid.sum(-1) > 1).any()
    assert (np.asarray(batch.part)[is_retry] == Part.STEP).all()
    assert (step[:, :-1] == step[:, 1:])[is_retry[:, :-1]].all()

"""Drawn combinations of keys: each is refused before any work, or trains, evaluates and reports.

`IGSM_TEST_CONFIGS=50` trains that many, and `IGSM_TEST_FIRST_CONFIG` is the seed to start from.
"""

import collections
import contextlib
import math
import os
import random

import pytest

from igsm import evaluator
from igsm.errors import UserError
from igsm.report.page import write_report
from igsm.runs.config import flatten, load_config, settings
from igsm.runs.run import Run
from igsm.tasks import BUILT_IN, find_tasks, validation
from igsm.training import loop
from igsm.training.loop import Outcome, train

BASE = {"train.steps": 2, "train.checkpoint_every": 0, "eval.problems": 8, "data.context": 256}
BASE |= {"probe.names": "nece,value", "probe.linear_samples": 80, "probe.steps": 2}
BASE |= {"probe.head_problems": 16, "eval.samples": 2}
CHOICES = {
    "data.max_op": (1, 2, 4),
    "data.max_ip": (2, 6),
    "data.exact_op": (True,),
    "data.uniform_op": (True,),
    "data.min_op": (2, 3),
    "data.op_weights": ((1, 0, 1), (0, 1, 0), (1, 2, 3)),
    "data.format": ("qp",),
    "data.context": (32, 400),
    "data.rows": (1, 12),
    "data.separate_problems": (True,),
    "data.loss_on": ("solution",),
    "data.reask": (True,),
    "data.retry_rate": (0.2,),
    "data.retry_weak": (True,),
    "data.retry_loss": (False,),
    "data.modulus": (2, 100),
    "data.hierarchies": (2,),
    "data.category_size": (5, 40),
    "data.ordered_letters": (False,),
    "data.ordered_names": (True,),
    "data.tokens": ("gpt2", "word", "name", "terse", "direct", "uses", "plan", "plan"),
    "data.questions": (3,),
    "data.targets": ("valid",),
    "data.answer_only": (True,),
    "model.layers": (1,),
    "model.loops": (2,),
    "model.head_dim": (8, 7),
    "model.kv_heads": (1,),
    "model.positions": ("learned", "learned", "none"),
    "model.max_positions": (256, 1024),
    "model.rotary_dim": (4,),
    "model.canon": (True,),
    "model.parallel": (True,),
    "model.tied": (False,),
    "model.embedding": ("summed",),
    "model.mlp": ("swiglu",),
    "model.norm": ("rms",),
    "model.biases": ("none", "qkv"),
    "model.dropout": (0.1,),
    "model.attention_dropout": (0.1,),
    "model.dtype": ("bfloat16",),
    "model.remat": (True,),
    "model.unroll": (False,),
    "train.steps": (1,),
    "train.optimizer": ("muon",),
    "train.microbatches": (2, 3),
    "train.warmup_steps": (0,),
    "train.stop_at": (1,),
    "train.keep_every": (1,),
    "train.eval_every": (1,),
    "eval.problems": (1,),
    "eval.context": (16, 300),
    "eval.ops": ((), (1, 3), (4, 4), (8,), (40,)),
    "eval.reask_ops": ((3,), (2, 4)),
    "eval.max_ip": (2, 6),
    "eval.splits": (("train",), ("test", "train"), ("all",), ()),
    "eval.decoders": (("beam",), ("sample", "greedy")),
    "eval.beams": (1,),
    "probe.ops": ((1,), (4,), (40,)),
    "probe.splits": (("train", "test"),),
    "probe.names": (("dep",), ("known", "can_next", "nece_next")),
    "probe.layers": ((1,), (2,)),
    "probe.markers": (False,),
    "probe.samples_per_problem": (1,),
    "probe.test_samples": (1,),
    "probe.layer_method": ("linear", "needed-set"),
    "probe.max_distance": (1,),
    "probe.balance": (("nece", "value"),),
    "train.schedule": ("wsd",),
    "data.min_ip": (2,),
}
OTHER_TASKS = [name for name in BUILT_IN if name not in evaluator.DEFAULT_TASKS]
FIRST = int(os.environ.get("IGSM_TEST_FIRST_CONFIG", 0))


def drawn(rng):
    keys = [key for key in CHOICES if rng.random() < 0.2]
    return {key: rng.choice(CHOICES[key]) for key in keys}


class Accepted(Exception):
    pass


def test_what_training_accepts_evaluation_accepts(tmp_path, one_device, monkeypatch):
    def accept(*_):
        raise Accepted

    monkeypatch.setattr(loop, "check_context", accept)
    for module, tracing in ((loop, "splits_that_fit"), (validation, "check_feasible")):
        monkeypatch.setattr(module, tracing, lambda *_: None)
    outcomes, tasks = collections.Counter(), find_tasks(evaluator.DEFAULT_TASKS)
    for seed in range(400):
        config = load_config("smoke", BASE | drawn(random.Random(seed)))
        with pytest.raises((Accepted, UserError)) as raised:
            train(config, tmp_path / "run", mesh=one_device)
        outcomes[raised.type] += 1
        if raised.type is UserError:
            first_word = str(raised.value).split()[0].partition("=")[0]
            assert not first_word.startswith("model.") or first_word in flatten(config), seed
            continue
        evaluator.validate(config, tasks)
        for task in tasks:  # a name stands for one set
            sets = set(task.sets(config))
            assert len({(each.name, each.split) for each in sets}) == len(sets), seed
    assert min(outcomes[Accepted], outcomes[UserError]) > 80 and not any(tmp_path.iterdir())


@pytest.mark.parametrize("overrides", [{"data.modulus": 1}, {"data.min_op": 9}])
def test_a_data_keys_mistake_is_not_put_down_to_the_model(overrides):
    with pytest.raises(UserError, match=f"^{next(iter(overrides)).removeprefix('data.')} must"):
        settings.model_config(load_config("smoke", overrides))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, FIRST + int(os.environ.get("IGSM_TEST_CONFIGS", 2))))
def test_a_config_is_refused_at_once_or_trains_evaluates_and_reports(seed, tmp_path, one_device):
    rng, workdir = random.Random(seed), tmp_path / "run"
    while True:
        print(overrides := drawn(rng))
        with contextlib.suppress(UserError):
            outcome = train(load_config("smoke", BASE | overrides), workdir, mesh=one_device)
            break
        assert not workdir.exists()
    assert outcome in (Outcome.FINISHED, Outcome.PAUSED)

    tasks, (other,) = list(evaluator.DEFAULT_TASKS), find_tasks([rng.choice(OTHER_TASKS)])
    with contextlib.suppress(UserError):  # it may need other tokens, or other keys
        evaluator.validate(Run.open(workdir).config, [other])
        evaluator.check_sets(Run.open(workdir).config, [other])
        tasks.append(other.name)
    print(tasks)
    results = evaluator.evaluate(workdir, tasks)
    assert all(results[name] for name in evaluator.DEFAULT_TASKS)
    for name, lines in results.items():
        assert all(line["value"] is None or math.isfinite(line["value"]) for line in lines)
        assert not lines or BUILT_IN[name].table(lines).text()
    rows = write_report(workdir).with_name("results.csv").read_text()
    assert all(f",{name}," in rows for name, lines in results.items() if lines)

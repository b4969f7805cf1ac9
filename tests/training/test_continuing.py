"""`train.continue_from`, and `train` as a script calls it."""

import json
import signal

import jax
import numpy as np
import pytest

import igsm
from igsm.errors import UserError
from igsm.training.resuming import with_stored_settings
from tests.training.test_loop import contents

WSD = {"train.schedule": "wsd", "train.keep_last": 1, "train.log_every": 3, "model.dropout": 0.1}


def logged(folder):
    return [line | {"tokens_per_second": 0} for line in igsm.Run.open(folder).metrics()]


@pytest.mark.slow
def test_a_continued_run_is_the_one_that_was_planned_that_long(tmp_path, one_device):
    def train(name, steps, source=""):
        keys = {"train.steps": steps, "train.continue_from": source and tmp_path / source}
        igsm.train(igsm.load_config("smoke", WSD | keys), tmp_path / name, mesh=one_device)
        return igsm.Run.open(tmp_path / name)

    assert train("short", 20).steps() == [16, 20]
    before = contents(tmp_path / "short")
    longer, planned = train("longer", 30, "short"), train("planned", 30)
    assert contents(tmp_path / "short") == before
    assert logged(longer.path) == logged(planned.path) and longer.steps() == planned.steps()
    weights = (jax.tree.leaves(run.load(one_device).model) for run in (longer, planned))
    jax.tree.map(np.testing.assert_array_equal, *weights)
    assert longer.flops(30) == planned.flops(30)
    with pytest.raises(UserError, match="must be more, not 20"):
        train("same", 20, "short")
    other = WSD | {"seed": 1, "train.steps": 30, "train.continue_from": tmp_path / "short"}
    with pytest.raises(UserError, match="seed is 0, not 1"):
        igsm.train(igsm.load_config("smoke", other), tmp_path / "other")


def test_a_cosine_run_is_refused_with_the_reason(unbroken, tmp_path):
    config = igsm.load_config(
        "smoke", {"train.steps": 40, "train.continue_from": str(unbroken.path)}
    )
    with pytest.raises(UserError, match="cosine run, whose rate at every step depended"):
        igsm.train(config, tmp_path / "longer")
    assert not (tmp_path / "longer").exists()


def test_an_interrupt_and_a_second_call_give_every_line_once(unbroken, tmp_path, one_device):
    lines = []

    def on_log(line):
        lines.append(line)
        if line["step"] == 5:
            signal.raise_signal(signal.SIGINT)

    config = igsm.load_config("smoke")
    with pytest.raises(KeyboardInterrupt):
        igsm.train(config, tmp_path, mesh=one_device, on_log=on_log)
    assert 5 <= len(lines) < 10
    igsm.train(config, tmp_path, mesh=one_device, on_log=on_log)
    assert lines == igsm.Run.open(tmp_path).metrics() and logged(tmp_path) == logged(unbroken.path)


def test_a_run_keeps_the_defaults_that_it_began_with_until_one_is_overridden(workdir):
    stored = json.loads((workdir / "config.json").read_text())
    del stored["versions"]["defaults"]
    stored["train"]["eval_every"] = 0
    (workdir / "config.json").write_text(json.dumps(stored))
    path = igsm.Run.open(workdir).path
    for overrides, expected in (({}, 0), ({"train.eval_every": 1_000}, 1_000)):
        resumed = with_stored_settings(igsm.Run(path, igsm.load_config("smoke", overrides)))
        assert resumed.config.train.eval_every == expected

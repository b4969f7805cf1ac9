"""A user's own block: how it is named, stored and trusted."""

import dataclasses
import hashlib
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

from igsm.cli.main import main
from igsm.errors import UserError
from igsm.runs.config import differences, load_config, pinned_files
from igsm.runs.config.pinned_code import pinned_everywhere
from igsm.runs.config.settings import model_config
from igsm.runs.config.user_block import require_tokens_apart
from igsm.runs.files import resolve
from igsm.runs.mesh.hardware import named_hardware
from igsm.runs.mesh.memory import gradient_bytes
from igsm.runs.run import Run
from igsm.sweep.stages import stages
from models import Transformer
from models.inspection import survey
from tests.support import ROOT

SOURCE = (ROOT / "examples/gated_block.py").read_text()


def with_block(folder, source=SOURCE, name="GatedBlock", preset="smoke"):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_bytes(source.encode())
    return pinned_everywhere(load_config(preset, {"model.block": f"{folder}/mine.py:{name}"}))


@pytest.mark.slow
def test_the_example_decodes_with_a_cache_as_in_a_full_pass_and_is_counted(tmp_path):
    shape = dataclasses.replace(model_config(with_block(tmp_path)), init_std=0.3)
    model, tokens = Transformer(shape, jax.random.key(0)), np.arange(16).reshape(2, 8)
    assert shape.parameters() == sum(x.size for x in jax.tree.leaves(model))
    assert shape.parameters() - model_config(load_config("smoke")).parameters() == 2 * 34 * 32

    cache, states, extend = model.init_cache(2, 8), [], jax.jit(Transformer.extend)
    for at in range(8):
        here, sees = np.full((2, 1), at), np.arange(8)[None, None] <= at
        state, cache = extend(model, tokens[:, at : at + 1], here, cache, at, sees)
        states.append(state)
    whole = jax.jit(Transformer.final_states)(model, tokens)
    np.testing.assert_allclose(np.concatenate(states, 1), whole, atol=1e-4)
    require_tokens_apart(shape)
    assert len(survey(dataclasses.replace(shape, canon=True)).history) == 6 + 1


def test_the_memory_plan_grows_with_loops_canon_layers_and_a_block(tmp_path):
    def planned(config):
        return gradient_bytes(model_config(config), named_hardware(config, "h100", 1), keys=0)

    usual = planned(load_config("med"))
    assert 1.9 < planned(load_config("med", {"model.loops": 2})) / usual < 2
    assert planned(load_config("med", {"model.canon": True})) / usual > 1.2
    assert planned(with_block(tmp_path, preset="med")) / usual > 1.05


def test_a_block_is_its_text_wherever_and_however_it_is_saved(tmp_path):
    first = with_block(tmp_path / "a")
    assert not differences(
        first, with_block(tmp_path / "b", "\ufeff" + SOURCE.replace("\n", "\r\n"))
    )
    assert list(differences(first, with_block(tmp_path / "c", SOURCE + "\n"))) == ["model.block"]


def test_a_stage_gets_the_block_and_needs_no_file(tmp_path, monkeypatch):
    config = with_block(tmp_path)
    (tmp_path / "mine.py").unlink()
    train, evaluation = stages(config, ["accuracy"], resolve(tmp_path / "cell"))
    expected = model_config(config)
    monkeypatch.setattr(pinned_files, "_texts", train.arguments["files"])  # as in a new process
    assert model_config(load_config("base", train.arguments["config"])) == expected
    assert "GatedBlock(" not in config.to_json()
    assert evaluation.arguments["trust_code"]


@pytest.fixture
def stored(tmp_path):
    """A run whose block leaves a mark when it is executed. This process never has."""
    run = Run(resolve(tmp_path / "run"), with_block(tmp_path))
    run.store_config()
    source = f"{SOURCE}\nopen({str(tmp_path / 'executed')!r}, 'w').close()\n"
    (run.path / "block.py").write_text(source)
    text, old = (run.path / "config.json").read_text(), hashlib.sha256(SOURCE.encode()).hexdigest()
    assert json.loads(text)["code"]["sha256"] == old
    new = hashlib.sha256(source.encode()).hexdigest()
    (run.path / "config.json").write_text(text.replace(old, new).replace(old[:16], new[:16]))
    return run


def test_a_stored_block_runs_only_if_it_is_trusted(stored, tmp_path, capsys, one_device):
    workdir = f"--workdir={stored.path}"
    for command in (["eval", workdir], ["solve", workdir, "--index=0"]):
        assert main(command) == 2 and "--trust-code" in capsys.readouterr().err
    assert main(["export", workdir, f"--out={tmp_path}/out"]) == 2
    assert "model.block='mine.py:GatedBlock@" in capsys.readouterr().err
    with pytest.raises(UserError, match="trust_code=True"):
        Run.open(stored.path).load(one_device)
    assert main(["status", str(stored.path)]) == main(["report", str(stored.path)]) == 0
    counted = model_config(Run.open(stored.path).config).parameters()
    assert not (tmp_path / "executed").exists()

    assert model_config(Run.open(stored.path, trust_code=True).config).parameters() == counted
    assert (tmp_path / "executed").exists()


def test_a_config_json_can_neither_name_a_file_nor_hold_a_source(stored, tmp_path):
    config = json.loads((stored.path / "config.json").read_text())
    config["code"]["source"] = (stored.path / "block.py").read_text()
    (stored.path / "config.json").write_text(json.dumps(config))
    assert main(["report", str(stored.path)]) == 0
    config["model"]["block"] = f"{stored.path}/block.py:GatedBlock"
    (stored.path / "config.json").write_text(json.dumps(config))
    assert main(["report", str(stored.path)]) == 2 and not (tmp_path / "executed").exists()


def test_a_stored_source_that_was_edited_is_refused(stored):
    (stored.path / "block.py").write_text(SOURCE)
    with pytest.raises(UserError, match="does not have that hash"):
        model_config(Run.open(stored.path, trust_code=True).config)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("class GatedBlock", "class Other", "mine.py defines no GatedBlock"),
        ("import jax\n", "import nowhere\n", "failed at line 6 with ModuleNotFoundError"),
        ("self.gate(normed_BTD)", "self.gat(normed_BTD)", "failed at line 27 with AttributeError"),
        ("context.attend(context.rotate(q), context.rotate(k), v)", "v", "attend once, not 0"),
        ("context.earlier(k, count=1)", "[jnp.roll(k, 1, axis=1)]", "depend on another's"),
    ],
)
def test_a_wrong_block_is_named_before_anything_is_written(tmp_path, capsys, old, new, cause):
    (tmp_path / "mine.py").write_text(SOURCE.replace(old, new))
    flags = [f"--config.model.block={tmp_path}/mine.py:GatedBlock", f"--workdir={tmp_path}/run"]
    assert main(["train", "--config=smoke", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "run").exists()


BESIDE_MODELS_PY = """
import importlib
from ml_collections_configs import med
import igsm.checking, igsm.data, igsm.probing, igsm.runs.config, igsm.runs.mesh

assert igsm.runs.config.load_config("med").to_dict() == med.get_config().to_dict()
for name in "evaluator training.loop runs.run export studies sweep report.page tasks".split():
    try:
        importlib.import_module(f"igsm.{name}")
    except ImportError as error:
        print(error)
"""


def test_a_models_py_beside_a_script_is_named_where_it_is_in_the_way(tmp_path):
    (tmp_path / "models.py").touch()
    (tmp_path / "script.py").write_text(BESIDE_MODELS_PY)
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert printed.count(f"{tmp_path / 'models.py'} hides the package `models`") == 8

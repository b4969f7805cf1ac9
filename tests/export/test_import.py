"""Hugging Face models as runs."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from igsm.cli.main import main
from igsm.data import Vocabulary, World
from igsm.errors import UserError
from igsm.evaluation.model_words import Markers, Tokenized
from igsm.evaluator import evaluate
from igsm.export import export
from igsm.importer import import_model
from igsm.probing.samples import Samples, retokenized
from igsm.report.page import write_report
from igsm.runs.config import differences
from igsm.runs.run import Run
from tests.models.stored import store


def by_character():
    """Character n has the id n."""
    tokenizer = Tokenizer(models.WordLevel({chr(n): n for n in range(128)}))
    tokenizer.pre_tokenizer = pre_tokenizers.FixedLength(1)
    tokenizer.decoder = decoders.Fuse()
    return tokenizer


def outputs(workdir):
    (line, *_) = evaluate(workdir, ["accuracy"])["accuracy"]
    return (Run.open(workdir).path / f"eval/{line['step']}" / line["outputs"]).read_text()


def test_our_own_export_comes_back_and_writes_the_same(workdir, tmp_path):
    folder, back = export(workdir, tmp_path / "exported"), tmp_path / "back"
    assert main(["import", str(folder), f"--workdir={back}"]) == 0
    assert not differences(Run.open(workdir).config, Run.open(back).config)
    assert outputs(back) == outputs(workdir)
    assert main(["import", str(folder), f"--workdir={back}"]) == 2


def test_markers_are_ids_or_text_and_samples_keep_their_cuts():
    markers = Markers("id:1", "P:", "id:2", "\nA:", "id:3")
    theirs = Tokenized(by_character().to_str(), markers, 128)
    text = "<end><problem> How many<solution> Define. Define.<answer> 5<end>"
    assert bytes(theirs.encode(text)) == b"\1P: How many\2 Define. Define.\nA: 5\3"
    assert theirs.decode(b" Define.\nA: 5\3") == " Define.<answer> 5<end>"

    ours = Vocabulary(World(tokens="word"))
    row = ours.encode(f"{text.partition('<answer>')[0]}<start> Old Town<probe><start> Zoo<probe>")
    fields = ([row], [9], [[5, 7, 0]], [[13, 16, 16]], [[True, True, False]], [[[0]] * 3])
    found = retokenized(Samples(*map(np.array, fields)), ours, theirs)
    seen = [bytes(found.tokens[0, :cut].tolist()) for cut in found.cuts[0, :2]]
    assert seen == [b"\1P: How many\2", b"\1P: How many\2 Define."]
    own = np.split(found.tokens[0], [found.shared[0], *found.ends[0]])[1:4]
    assert [bytes(each.tolist()) for each in own] == [b"a Old Townc", b"a Zooc", b""]  # 225 % 128


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no tokenizer.json"),
        ({"overrides": {"model.layers": 2}}, "read from the model"),
        ({"markers": {"end": "stop"}}, "end marker must be one token"),
        ({"markers": {"problem": "id:128"}}, "past the model's 128 tokens"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, options, message):
    folder = store(tmp_path / "model", "gpt_neox", vocab_size=128)
    if "markers" in options:
        by_character().save(str(folder / "tokenizer.json"))
    with pytest.raises(UserError, match=message):
        import_model(folder, tmp_path / "run", "smoke", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_through_its_tokenizer_a_model_gives_the_figures_that_it_gives_on_our_tokens(
    workdir, tmp_path
):
    folder = export(workdir, tmp_path / "exported")
    (folder / "igsm.json").unlink()
    run = import_model(folder, tmp_path / "outside", "smoke", markers={"problem": "<problem>"})
    assert json.loads((run.path / "config.json").read_text())["imported"]["tokenizer"]
    overrides = {"probe.markers": False, "probe.names": "nece,can_next"}
    tasks = ["accuracy", "planning", "linear", "patching"]
    ours, theirs = (evaluate(path, tasks, overrides=overrides) for path in (workdir, run.path))
    for task in tasks:
        for own, outside in zip(ours[task], theirs[task], strict=True):
            if own["metric"] != "mistake":
                assert outside["value"] == pytest.approx(own["value"], abs=1e-4), own
    assert "Not the paper" in write_report(run.path).read_text()

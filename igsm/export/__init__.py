"""Writes a checkpoint as a Hugging Face model. It needs the extra `hf`."""

import json
import os

import jax
import safetensors.numpy
from etils import epath

from igsm.data.text.vocabulary import vocabulary
from igsm.errors import UserError
from igsm.export.tokenizer import make_tokenizer
from igsm.language.phrases import Phrase
from igsm.runs import files
from igsm.runs.config.settings import model_config, problem_set
from igsm.runs.lease import LOCK, locked, require_empty
from igsm.runs.mesh import make_mesh
from igsm.runs.run import Run
from models.neox import neox_settings, neox_tensors

__all__ = ["export"]


def export(workdir: epath.PathLike, out: epath.PathLike, step: int | None = None) -> epath.Path:
    """Writes the checkpoint at `step`, or the newest, into a folder that is new or empty."""
    run, folder = Run.open(workdir), files.resolve(out)
    require_empty(folder)
    world, context = problem_set(run.config).world, run.config.eval.context
    if run.config.imported.tokenizer:
        raise UserError(f"{run.path} was imported; use the folder that it came from")
    if world.has_token_per_use:
        raise UserError(
            f"a run with data.tokens={world.tokens} cannot be exported: a parameter's token "
            "depends on its place in the sentence, which a tokenizer's rules cannot say"
        )
    try:
        settings = neox_settings(model_config(run.config), context, vocabulary(world).end)
    except ValueError as error:
        raise UserError(str(error)) from None
    checkpoint = run.load(make_mesh(1, jax.devices()[:1]), step)
    markers = dict.fromkeys(("bos_token", "eos_token", "pad_token"), Phrase.END.value)
    tokenizer_settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": context,
        "padding_side": "left",
        "clean_up_tokenization_spaces": False,
        **markers,
    }
    origin = {"step": checkpoint.step, "checkpoint": checkpoint.id, "config": run.config.to_dict()}
    origin["lexicon"] = world.lexicon
    contents: dict[str, str | bytes] = {
        "model.safetensors": safetensors.numpy.save(
            neox_tensors(checkpoint.model), {"format": "pt"}
        ),
        "tokenizer.json": make_tokenizer(world).to_str(),
        "tokenizer_config.json": json.dumps(tokenizer_settings, indent=2),
        "igsm.json": json.dumps(origin, indent=2),
        "config.json": json.dumps(settings, indent=2),  # last, so that half an export does not load
    }
    target = folder if files.in_bucket(folder) else files.resolve(os.path.realpath(folder))
    with locked(target):
        require_empty(folder)  # again, since another export may have come first
        for name, content in contents.items():
            files.write_atomically(target / name, content)
    (target / LOCK).unlink(missing_ok=True)  # whoever still waits for it finds the folder full
    return folder

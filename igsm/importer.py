"""Makes a run of a Hugging Face model. It needs the extra `hf`, and runs no code of the model's."""

import dataclasses
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict
from tokenizers import Tokenizer

from igsm.data.text.vocabulary import vocabulary
from igsm.errors import UserError
from igsm.evaluation.model_words import Markers, Tokenized
from igsm.language.phrases import MARKERS, Phrase
from igsm.runs import files
from igsm.runs.config import load_config, user_names, with_overrides
from igsm.runs.config.settings import model_config, problem_set
from igsm.runs.lease import require_empty
from igsm.runs.run import Run
from igsm.runs.upgrade import exported_lexicon, from_stored
from igsm.runs.vocabulary_file import pin_tokenizer
from igsm.saving import without_training_code, write_run
from models import ModelConfig
from models.config import Decides
from models.pretrained import PretrainedError, end_tokens, load_pretrained, model_folder, read_json

__all__ = ["import_model"]

logger = logging.getLogger(__name__)

_GPT2, _GPT2_SIZE, _GPT2_PADDED_SIZE = "openai-community/gpt2", 50_257, 50_304
_IN_GPT2 = (Phrase.END, Phrase.PROBLEM, Phrase.SOLUTION, Phrase.ANSWER, Phrase.END)


def import_model(
    name: str | os.PathLike,
    workdir: epath.PathLike,
    config: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    markers: Mapping[str, str] | None = None,
    tokenizer: str | None = None,
    subfolder: str = "",
) -> Run:
    """`name` is a folder or a name on the hub. `config` and `overrides` say what its problems are.

    They are by default `med`'s, or for our own export its run's. `markers` may name the `start`,
    `problem`, `solution`, `answer` and `end` of a prompt, each as text or as `id:N`. `subfolder` is
    where the model lies within `name`. The tokenizer is looked for there, and then at the top.
    """
    path = files.resolve(workdir)
    require_empty(path)
    for key in overrides or {}:
        if key.startswith(("model.", "imported.")) and key != "model.dtype":
            raise UserError(f"{key} is read from the model, and cannot be set")
    try:
        model = load_pretrained(name, subfolder=subfolder)
        folder = model_folder(name, "config.json", "igsm.json", subfolder=subfolder)
        tokens, its_end = _read_tokenizer(tokenizer or name, subfolder)
        ends = [*end_tokens(name, subfolder), its_end]
    except PretrainedError as error:
        raise UserError(str(error)) from None
    if tokenizer and not tokens:
        raise UserError(f"{tokenizer} has no tokenizer.json")

    base, step = (
        _origin(folder) if config is None and (folder / "igsm.json").exists() else (None, 0)
    )
    made = with_overrides(
        base or load_config(config or "med", {"model.dtype": "float32"}), overrides or {}
    )
    made = without_training_code(made)
    made = _with_shape(user_names.pinned_everywhere(made), model.config, overrides or {})
    if not step:
        step, imported = 1, {"train.steps": 1, "imported.vocab_size": model.config.vocab_size}
        made = with_overrides(made, imported)
    if markers or not _has_our_tokens(made, tokens, model.config.vocab_size):
        tokens, settings = tokens or _gpt2(model.config), read_json(folder / "config.json")
        made = _with_tokenizer(made, tokens, settings, ends, markers or {})
    return write_run(model, made, path, step)


def _origin(folder: Path) -> tuple[ConfigDict, int]:
    try:
        origin = json.loads((folder / "igsm.json").read_bytes())
        config = with_overrides(from_stored(origin["config"]), {"model.block": ""})
        return user_names.with_lexicon(config, exported_lexicon(origin)), int(origin["step"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{folder / 'igsm.json'} is damaged; give --config instead") from error


def _with_shape(config: ConfigDict, model: ModelConfig, given: Mapping[str, Any]) -> ConfigDict:
    configured = dataclasses.replace(model_config(config), block=None)
    if configured.architecture() != model.architecture() or config.model.block:
        options = {name: getattr(model, name) for name in model.defaults(Decides.ARCHITECTURE)}
        options |= {"block": "", "rotary_stretch": tuple(model.rotary_stretch or ())}
        config = with_overrides(config, {f"model.{name}": x for name, x in options.items()})
    if model.positions == "learned" and "eval.context" not in given:
        config.eval.context = min(config.eval.context, model.max_positions)
    return config


def _read_tokenizer(name: str | os.PathLike, subfolder: str) -> tuple[Tokenizer | None, list[int]]:
    """With the end token that its own settings name, if any."""
    for place in dict.fromkeys((subfolder, "")):
        folder = model_folder(name, "tokenizer.json", "tokenizer_config.json", subfolder=place)
        if not (file := folder / "tokenizer.json").exists():
            continue
        try:
            tokenizer = Tokenizer.from_str(file.read_text("utf-8-sig"))
        except Exception as error:  # the library has no class of its own
            raise UserError(f"{file} is damaged: {error}") from None
        end = read_json(folder / "tokenizer_config.json").get("eos_token")
        end = tokenizer.token_to_id(str(end.get("content") if isinstance(end, dict) else end or ""))
        return tokenizer, [] if end is None else [end]
    return None, []


def _has_our_tokens(config: ConfigDict, tokenizer: Tokenizer | None, size: int) -> bool:
    """As our export has, or a model that was trained on our rows with their compact ids."""
    if not tokenizer and size >= _GPT2_SIZE:
        return False
    expected = vocabulary(problem_set(config).world).tokens
    ids = tokenizer.get_vocab() if tokenizer else {token: at for at, token in enumerate(expected)}
    return size == len(expected) and sorted(ids, key=ids.__getitem__) == expected


def _gpt2(model: ModelConfig) -> Tokenizer:
    if not _GPT2_SIZE <= model.vocab_size <= _GPT2_PADDED_SIZE:
        raise UserError(
            f"the model has no tokenizer.json, and its {model.vocab_size} tokens are neither "
            "GPT-2's nor those of this config's world; give --tokenizer, or the right --config"
        )
    logger.info("The model has no tokenizer.json, so GPT-2's is taken")
    try:
        return Tokenizer.from_file(str(model_folder(_GPT2, "tokenizer.json") / "tokenizer.json"))
    except PretrainedError as error:
        raise UserError(f"{error}; give --tokenizer a folder") from None


def _with_tokenizer(
    config: ConfigDict,
    tokenizer: Tokenizer,
    settings: Mapping[str, Any],
    ends: Sequence[Sequence[int]],
    given: Mapping[str, str],
) -> ConfigDict:
    if problem_set(config).world.has_token_per_use:
        raise UserError(
            f"with data.tokens={config.data.tokens}, a model must have our own token ids, and no "
            "other tokenizer"
        )
    if unknown := set(given) - set(Markers._fields):
        raise UserError(f"no marker {min(unknown)!r}; choose from {', '.join(Markers._fields)}")
    size, text = settings["vocab_size"], tokenizer.to_str()
    ends = [[id_ for id_ in ids if 0 <= id_ < size] for ids in ends]
    end = next((id_ for ids in ends for id_ in ids), None)
    markers = _usual_markers(tokenizer, settings.get("bos_token_id"), end)._replace(**given)
    if not markers.end:
        raise UserError("the model has no eos_token_id among its tokens; give --end-marker")
    words = Tokenized(text, markers, size)  # which refuses a marker that cannot work
    if len(every := _every_end(tokenizer, words, ends)) > 1:
        markers = markers._replace(end=f"id:{','.join(map(str, every))}")
    logger.info("Markers: %s", ", ".join(f"{k} {v!r}" for k, v in markers._asdict().items()))
    changes = {f"imported.{name}": marker for name, marker in markers._asdict().items()}
    changes |= {"imported.tokenizer": pin_tokenizer(text)}
    # These are the text as it stands, and need no table.
    changes |= {"data.tokens": "word", "imported.vocab_size": size}
    return with_overrides(config, changes)


def _every_end(tokenizer: Tokenizer, words: Tokenized, ends: Sequence[Sequence[int]]) -> list[int]:
    """The end marker, and then the tokens that each of the model's files lists as ends.

    A file that omits the marker may hold only transformers' default id, which in this tokenizer
    can be a digit or a word. Stopping there would cut right solutions short.
    """

    def is_text(id_: int) -> bool:
        is_added = id_ in tokenizer.get_added_tokens_decoder()
        return not is_added and bool(re.fullmatch(r"[ -~\n]+", tokenizer.decode([id_])))

    listed = (id_ for ids in ends for id_ in ids if words.end in ids or not is_text(id_))
    before_answer = words.encode(Phrase.ANSWER)
    return list(dict.fromkeys([*words.ends, *(x for x in listed if x not in before_answer)]))


def _usual_markers(tokenizer: Tokenizer, start: int | list[int] | None, end: int | None) -> Markers:
    """With GPT-2's tokens, the paper's; else ours, if the tokenizer has them; else plain words."""
    if tokenizer.token_to_id("<|endoftext|>") == MARKERS[Phrase.END]:
        return Markers(*(f"id:{MARKERS[marker]}" for marker in _IN_GPT2))
    if all(tokenizer.token_to_id(marker) is not None for marker in _IN_GPT2):
        return Markers(*(f"id:{tokenizer.token_to_id(marker)}" for marker in _IN_GPT2))
    start = next(iter(start), None) if isinstance(start, list) else start
    first, last = ("" if id_ is None else f"id:{id_}" for id_ in (start, end))
    return Markers(first, "Problem:", "\nSolution:", "\nAnswer:", last)

"""Reads and writes `vocabulary.json`: the names and tokens that a run was trained with."""

import json
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from igsm.data.text.vocabulary import lexicon_of, vocabulary
from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.config import fingerprint, pinned_files, user_names
from igsm.runs.config.settings import problem_set

FILE, TOKENIZER = "vocabulary.json", "tokenizer.json"


def store(config: ConfigDict, folder: epath.Path) -> None:
    world = problem_set(config).world
    stored = {"lexicon": lexicon_of(world), "tokens": vocabulary(world).tokens}
    files.write_atomically(folder / FILE, json.dumps(stored) + "\n")
    if config.imported.tokenizer:
        files.write_atomically(folder / TOKENIZER, pinned_files.text(config.imported.tokenizer))


def pin_tokenizer(text: str) -> str:
    """The value of `imported.tokenizer` for this `tokenizer.json`."""
    name = fingerprint({"tokenizer": text})
    pinned_files.add({name: text})
    return name


def restored(config: ConfigDict, folder: epath.Path) -> ConfigDict:
    """A run's config, once its lexicon and tokenizer are pinned, if they are not the package's."""
    if config.imported.tokenizer and (folder / TOKENIZER).exists():
        pin_tokenizer((folder / TOKENIZER).read_text())
    stored = _read(folder)
    if not stored or (
        not config.data.names and stored["lexicon"] == lexicon_of(problem_set(config).world)
    ):
        return config
    return user_names.with_lexicon(config, json.dumps(stored["lexicon"], separators=(",", ":")))


def require_same_tokens(config: ConfigDict, folder: epath.Path) -> None:
    file, name = folder / TOKENIZER, config.imported.tokenizer
    if name and not (file.exists() and pin_tokenizer(file.read_text()) == name):
        raise UserError(f"{file} is missing, or is not the one that was imported")
    stored = _read(folder)
    if stored and stored["tokens"] != vocabulary(problem_set(config).world).tokens:
        raise UserError(
            f"this igsm cannot word problems with the tokens in {folder / FILE}; install the "
            "release named in the run's starts.jsonl"
        )


def _read(folder: epath.Path) -> dict[str, Any] | None:
    try:
        stored = files.read_whole(folder / FILE, json.loads)
        return {key: stored[key] for key in ("lexicon", "tokens")}
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / FILE} is damaged; restore it from a copy of the run") from error

"""Holds the files that configs name by their hashes: a user's code, a lexicon, a tokenizer.

*Pinning* reads a user's file once, and puts its hash into the config. The run directory keeps a
copy, which `Run.open` reads. Since a name always means one text, all configs share one table.
"""

from collections.abc import Mapping

from ml_collections import ConfigDict

from igsm.errors import UserError

FUNCTION_KEYS = ("train.optimizer", "train.loss", "data.transform")
CODE_KEYS = ("model.block", *FUNCTION_KEYS)
# Any other value of these keys names a user's code.
BUILT_IN = dict.fromkeys(CODE_KEYS, ("",)) | {"train.optimizer": ("adamw", "muon")}
_KEYS = (*CODE_KEYS, "pinned.lexicon", "imported.tokenizer")
_texts: dict[str, str] = {}


def add(texts: Mapping[str, str]) -> None:
    """Each name must hold the hash of its text."""
    _texts.update(texts)


def is_read(name: str) -> bool:
    return name in _texts


def text(name: str) -> str:
    if name not in _texts:
        raise UserError(
            f"{name} is only the hash of a run's file; name the file itself, or open that run "
            "with Run.open, and for code with trust_code=True"
        )
    return _texts[name]


def named_by(config: ConfigDict) -> dict[str, str]:
    """What another process needs beside the config."""
    return {config[key]: _texts[config[key]] for key in _KEYS if config[key] in _texts}

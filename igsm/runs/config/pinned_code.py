"""Pins and stores the code that a config names: a block, an optimizer, a loss, a transform.

A pinned key reads `FILE.py:name@HASH`. A run directory's copy of the source is read only if the
caller trusts the run.
"""

import functools
import re

from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.config import pinned_files, user_names, with_overrides
from igsm.runs.config.pinned_files import BUILT_IN, CODE_KEYS
from igsm.runs.config.user_code import UserCode
from igsm.runs.mesh.processes import on_main

_PINNED = re.compile(r"(.+\.py):(\w+)@[0-9a-f]{16}")


def code_keys(config: ConfigDict) -> list[str]:
    """Those that name a user's code in this config."""
    return [key for key in CODE_KEYS if config[key] not in BUILT_IN[key]]


def stored_name(key: str) -> str:
    """The file of a run directory that has the key's source, such as `loss.py`."""
    return f"{key.rpartition('.')[2]}.py"


def is_pinned(config: ConfigDict, key: str) -> bool:
    return bool(_PINNED.fullmatch(config[key]))


def code_of(config: ConfigDict, key: str) -> UserCode:
    if pinned := _PINNED.fullmatch(config[key]):
        return UserCode(pinned[1], pinned[2], pinned_files.text(config[key]))
    return UserCode.read(config[key], key)


def pinned_everywhere(config: ConfigDict) -> ConfigDict:
    """With its names and its code pinned. All processes must call it; the main one reads."""
    config = user_names.pinned_everywhere(config)
    for key in code_keys(config):
        if not is_pinned(config, key):
            code = UserCode(*on_main(functools.partial(code_of, config, key)))
            pinned_files.add({code.identity: code.source})
            config = with_overrides(config, {key: code.identity})
    return config


def named_as_in(stored: ConfigDict, config: ConfigDict) -> ConfigDict:
    """Code that is the stored run's under another file name, as its own copy is, takes its name."""
    for key in code_keys(config):
        is_same = config[key].rpartition(":")[2] == stored[key].rpartition(":")[2]
        if is_same and is_pinned(config, key) and pinned_files.is_read(config[key]):
            pinned_files.add({stored[key]: pinned_files.text(config[key])})
            config = with_overrides(config, {key: stored[key]})
    return config


def store(config: ConfigDict, folder: epath.Path) -> None:
    for key in code_keys(config):
        files.write_atomically(folder / stored_name(key), code_of(config, key).source)


def restore(config: ConfigDict, folder: epath.Path, trust: bool) -> None:
    """With `trust`, the run's code can be run from here on."""
    for key in code_keys(config):
        # The name must be pinned, or the directory could name any file to run.
        if not (pinned := _PINNED.fullmatch(config[key])):
            raise UserError(f"{folder / 'config.json'} is damaged: its {key} has no hash")
        if trust:
            source = (folder / stored_name(key)).read_bytes().decode(errors="replace")
            if UserCode(pinned[1], pinned[2], source).identity != config[key]:
                raise UserError(
                    f"the source of {config[key]} does not have that hash; restore the run's "
                    f"{stored_name(key)} to what it was trained with"
                )
            pinned_files.add({config[key]: source})

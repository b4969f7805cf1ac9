"""Reads the file that `data.names` names, once, and pins it as the run's lexicon."""

import functools
import pathlib
import re

from ml_collections import ConfigDict

from igsm.data import World
from igsm.data.text.wording import grouped_names
from igsm.errors import UserError
from igsm.language.lexicon import read_lexicon
from igsm.runs.config import fingerprint, pinned_files, with_overrides
from igsm.runs.mesh.processes import on_main

_PINNED = re.compile(r"@[0-9a-f]{16}")


def lexicon(config: ConfigDict) -> str:
    names = config.data.names
    if not names or _PINNED.fullmatch(names):
        if names and not config.pinned.lexicon:
            raise UserError(f"data.names={names} is only a hash; give the run's vocabulary.json")
        return config.pinned.lexicon and pinned_files.text(config.pinned.lexicon)
    path = pathlib.Path(names).expanduser().absolute()
    return _read(path, config.data.tokens == "gpt2", path.exists() and path.stat().st_mtime_ns)


def pinned_everywhere(config: ConfigDict) -> ConfigDict:
    """`data.names` becomes a hash of the names in use. Only the main process needs the file."""
    if not config.data.names or _PINNED.fullmatch(config.data.names):
        return config
    text = on_main(lambda: lexicon(config))
    world = World(
        **{key: config.data[key] for key in ("hierarchies", "category_size")}, lexicon=text
    )
    identity = fingerprint({"names": grouped_names(world)})
    return with_lexicon(with_overrides(config, {"data.names": f"@{identity}"}), text)


def with_lexicon(config: ConfigDict, text: str) -> ConfigDict:
    """No text stands for the package's lexicon."""
    name = text and fingerprint({"lexicon": text})
    pinned_files.add({name: text} if text else {})
    return with_overrides(config, {"pinned.lexicon": name})


@functools.cache
def _read(path: pathlib.Path, with_gpt2: bool, modified: int) -> str:
    return read_lexicon(path, with_gpt2)

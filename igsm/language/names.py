"""Reads names files: hierarchies of categories, each with its items."""

import functools
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

from igsm.errors import UserError

# Each category, top first, with its items in groups. A layer of a problem draws from one group.
GroupedHierarchy = dict[str, list[list[str]]]

_FORM = 'a list of hierarchies, each {"category": [names] or [[names], ...]} with the top first'
_MOST_BYTES = 2**22


@functools.cache
def package_table(name: str) -> Any:
    """`names`, or `gpt2`: how GPT-2 segments their words. It leaves `igsm.data` unimported."""
    return json.loads(resources.files("igsm").joinpath("data", "text", f"{name}.json").read_bytes())


def read_json(path: str | os.PathLike) -> Any:
    try:
        file = Path(path).expanduser()
        if file.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES // 2**20} MiB")
        return json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"cannot read the names file {path} as JSON: {error}") from None


def read_names(path: str | os.PathLike) -> list[GroupedHierarchy]:
    """A hierarchy may be just a list of its categories. A run's vocabulary.json will do too."""
    stored = read_json(path)
    try:
        if isinstance(stored, dict):
            stored = stored["lexicon"]["names"] if "lexicon" in stored else [stored]
        hierarchies = [_hierarchy(each) for each in _listed(stored)]
    except (TypeError, KeyError, AttributeError):
        hierarchies = []
    if not hierarchies or min(map(len, hierarchies)) < 2:
        raise UserError(f"{path} must hold {_FORM}, and with two categories or more")
    return hierarchies


def _hierarchy(given: Any) -> GroupedHierarchy:
    categories = given if isinstance(given, dict) else dict.fromkeys(_listed(given), ())
    grouped = {}
    for category, items in categories.items():
        groups = [items] if all(isinstance(each, str) for each in _listed(items)) else items
        grouped[_name(category)] = [[_name(name) for name in _listed(group)] for group in groups]
    return grouped


def _listed(value: Any) -> list | tuple:
    if not isinstance(value, list | tuple):
        raise TypeError(value)
    return value


def _name(text: str) -> str:
    return " ".join(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())

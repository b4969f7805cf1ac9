"""The hashes by which stored results are recognised. A later release must compute the same.

A hash covers all the keys that format 1 had, which `format_1_keys.json` lists. Never add to that
file: any other key counts only where it is not at its default, so a new key changes no hash.
"""

import dataclasses
import functools
import hashlib
import importlib.resources
import json
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.runs.config import call_config_file, flatten


def fingerprint(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def config_values(config: ConfigDict, study: str | None = None) -> dict[str, Any]:
    """What a hash may cover of a run's config, or of that study's, by dotted key."""
    defaults = flatten(call_config_file(study or "base"))
    values = _without_later_defaults(config, defaults, study or "run")
    if values.get("eval.rows_per_device") == 0:
        values["eval.rows_per_device"] = 32  # its default in format 1; it changes only rounding
    return values


def problem_values(problems: ProblemSet) -> dict[str, Any]:
    """What a hash covers of a set of problems."""
    values, defaults = map(dataclasses.asdict, (problems, ProblemSet(max_op=1, max_ip=2)))
    world = _without_later_defaults(values.pop("world"), defaults["world"], "world")
    return _without_later_defaults(values, defaults, "problems") | {"world": world}


def _without_later_defaults(
    values: ConfigDict | Mapping[str, Any], defaults: Mapping[str, Any], kind: str
) -> dict[str, Any]:
    return {
        key: value
        for key, value in flatten(values).items()
        if key in _format_1_keys()[kind] or value != defaults.get(key)
    }


@functools.cache
def _format_1_keys() -> dict[str, list[str]]:
    file = importlib.resources.files("igsm.runs") / "format_1_keys.json"
    return json.loads(file.read_bytes())

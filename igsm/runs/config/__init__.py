"""Loads a config, applies overrides, and compares two. It imports nothing of JAX.

`keys` has every key with its default, `allowed` their allowed values, and `settings` what follows
from them. The `user_*` modules read the files that a config can name.
"""

import difflib
import hashlib
import importlib
import json
import numbers
import pathlib
import pkgutil
import runpy
from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs.config.keys import default_config, defines_run

_PRESETS = "ml_collections_configs"  # a package, which is found by name as a user's file is
_TRUE_FALSE_OR_AUTO = ("model.unroll",)  # "auto" is held as None


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config of a preset or a file, `NAME[:ARGUMENT]`, with `overrides` by dotted key."""
    config = call_config_file(name)
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config() in {name} must return a ConfigDict, such as a preset's")
    if "experiments" in config:
        raise UserError(f"{name} is the config of a study; run it with `igsm study`")
    return with_user_overrides(with_overrides(default_config(), flatten(config)), overrides or {})


def with_user_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """`with_overrides`, which also notes these keys in `overridden`, for a resumed run."""
    changed = with_overrides(config, overrides)
    return with_replaced(changed, {key: config[key] for key in overrides})


def replaced_values(config: ConfigDict) -> dict[str, Any]:
    """For each key that the user overrode, the value that the preset or the file gave it."""
    pairs = (str(entry).partition("=") for entry in config.overridden)
    try:
        values = {key: json.loads(value) for key, _, value in pairs}
    except ValueError:
        raise UserError(
            "the key `overridden` is for igsm to set, and is damaged; empty it"
        ) from None
    known = flatten(config)
    return {key: value for key, value in values.items() if key in known}


def is_unset(config: ConfigDict, key: str) -> bool:
    """Whether the key has its default, and no override gave it that."""
    return config[key] == default_config()[key] and key not in replaced_values(config)


def with_old_defaults(config: ConfigDict, old: Mapping[str, Any]) -> ConfigDict:
    return with_overrides(config, {key: x for key, x in old.items() if is_unset(config, key)})


def with_replaced(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    entries = sorted(f"{key}={json.dumps(value)}" for key, value in values.items())
    return with_overrides(config, {"overridden": entries})


def call_config_file(name: str) -> Any:
    """What `get_config([ARGUMENT])` returns in the preset or file `NAME[:ARGUMENT]`."""
    file, has_argument, argument = name.partition(":")
    presets = [
        module.name for module in pkgutil.iter_modules(importlib.import_module(_PRESETS).__path__)
    ]
    if file not in presets and not pathlib.Path(file).is_file():
        hint = _suggestion(pathlib.Path(file).stem, presets)
        raise UserError(f"no config file or preset {file!r}{hint} (presets: {', '.join(presets)})")
    try:
        if file in presets:
            scope = vars(importlib.import_module(f"{_PRESETS}.{file}"))
        else:
            scope = runpy.run_path(file)
        if "get_config" not in scope:
            raise UserError(f"{file} is not a config: it must define get_config()")
        return scope["get_config"](*([argument] if has_argument else []))
    except UserError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise UserError(f"the config {name} failed with {type(error).__name__}: {cause}") from error


def with_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A locked copy of `config` with other values. Text is read as the key's own type."""
    config = ConfigDict(config.to_dict()).lock()
    known = flatten(config)
    for key, value in overrides.items():
        require_key(key, known)
        group, _, name = key.rpartition(".")
        like = None if key in _TRUE_FALSE_OR_AUTO else known[key]
        try:
            (config[group] if group else config)[name] = _convert(value, like)
        except (ValueError, TypeError, OverflowError):
            raise UserError(f"{key} must be {_kind(like)}, not {value!r}") from None
    return config


def require_key(key: str, known: Mapping[str, Any]) -> None:
    if key not in known:
        same_name = [k for k in known if k.rpartition(".")[2] == key.rpartition(".")[2]]
        mistyped = _suggestion(key, known, cutoff=0.9)
        hint = mistyped or _suggestion(key, same_name, cutoff=0) or _suggestion(key, known)
        raise UserError(f"no config key {key!r}{hint or '; start at docs/config.md for the keys'}")


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """The values by dotted key."""
    flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat.update({f"{name}.{key}": leaf for key, leaf in flatten(value).items()})
        else:
            flat[name] = value
    return flat


def differences(old: ConfigDict, new: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """The keys that define a run and differ, each with its old and its new value."""
    changes = changed_values(flatten(old), flatten(new))
    return {key: changes[key] for key in sorted(changes) if defines_run(key)}


def changed_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    keys = (key for key in {**new, **old} if old.get(key) != new.get(key))
    return {key: (old.get(key), new.get(key)) for key in keys}


def fingerprint(settings: Mapping[str, Any]) -> str:
    """A hash of settings, by which stored results and finished cells are recognised."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def describe(changes: Mapping[str, tuple[Any, Any]]) -> str:
    return "; ".join(f"{key} is {old!r}, not {new!r}" for key, (old, new) in changes.items())


def _suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f"; did you mean {close[0]!r}?" if close else ""


def _convert(value: Any, like: Any) -> Any:
    if like is None:
        return None if str(value).lower() in ("auto", "none") else _convert(value, like=True)
    if isinstance(like, tuple | list):
        if isinstance(value, str):
            parts = (part.strip(" '\"") for part in value.strip("()[] ").split(","))
            value = [part for part in parts if part]
        elif isinstance(value, numbers.Number):
            value = [value]
        return tuple(_convert(part, like[0]) if like else _guess(part) for part in value)
    if isinstance(like, bool):
        return bool(["false", "true", "0", "1"].index(str(value).lower()) % 2)
    if isinstance(like, int | float):
        number = _guess(value)
        if isinstance(number, bool | str) or (isinstance(like, int) and number != int(number)):
            raise ValueError(value)
        return type(like)(number)
    return str(value) if isinstance(value, pathlib.PurePath) else value


def _guess(value: Any) -> Any:
    """Text as the number that it spells, if any."""
    if isinstance(value, str):
        for number in (int, float):
            try:
                return number(value)
            except ValueError:
                continue
    return value


def _kind(like: Any) -> str:
    if like is None:
        return "true, false or auto"
    kinds = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    return kinds.get(type(like), "values with commas between them, such as 1,2,3")

"""Checks of settings. Each raises UserError, with the setting's name and what it may be."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from igsm.errors import UserError

Settings = Any  # whatever gives a value for `settings[key]`, as a config does for a dotted key


def require_at_least(
    settings: Settings, least: Mapping[str, float], below: Mapping[str, float] | None = None
) -> None:
    """Each key's value, or each of its values, is a finite number within those bounds."""
    for key, bound in least.items():
        limit = (below or {}).get(key, math.inf)
        for value in _each(settings[key]):
            if not isinstance(value, int | float) or not bound <= value < limit:
                above = "finite" if limit == math.inf else f"below {limit:,}"
                raise UserError(f"{key} must be at least {bound} and {above}, not {value!r}")


def require_within(name: str, value: int, low: int, high: int, reason: str = "") -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise UserError(
            f"{name} must be a whole number from {low} to {high}{reason}, not {value!r}"
        )


def require_among(settings: Settings, key: str, choices: Collection[str]) -> None:
    """The key's value, or each of its values, is one of the choices."""
    for value in _each(settings[key]):
        if value not in choices:
            raise UserError(f"{key} must be one of {', '.join(choices)}, not {value!r}")


def _each(value: Any) -> tuple:
    return value if isinstance(value, tuple) else (value,)

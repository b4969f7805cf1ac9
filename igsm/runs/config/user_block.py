"""Builds a user's block, `model.block="FILE.py:Name"`.

Unless the caller trusts its run, the model can be counted and reported, but not built.
"""

import dataclasses
import functools
from typing import Any, NoReturn

from etils import epath
from ml_collections import ConfigDict

from igsm import models_check  # noqa: F401
from igsm.errors import UserError
from igsm.runs.config import pinned_files, with_overrides
from igsm.runs.config.pinned_code import code_of, is_pinned, stored_name
from models import ModelConfig
from models.config import UserBlock
from models.inspection import mixes_tokens_by_itself, survey

_KEY = "model.block"


def block_source(config: ConfigDict) -> str:
    return code_of(config, _KEY).source if config.model.block else ""


def with_users_block(config: ConfigDict, model: ModelConfig) -> ModelConfig:
    if not config.model.block:
        return model
    if not _is_trusted(config):
        untrusted = UserBlock(config.model.block, _refuse, *config.pinned.block_weights)
        return dataclasses.replace(model, block=untrusted)
    code = code_of(config, _KEY)
    block = UserBlock(code.identity, code.run())
    try:
        found = survey(dataclasses.replace(model, block=block))
    except Exception as error:
        raise code.failure(error) from error
    return dataclasses.replace(model, block=UserBlock(block.name, block.build, *found[:2]))


def require_trust(config: ConfigDict) -> None:
    if not _is_trusted(config):
        _refuse(None, name=config.model.block)


def require_tokens_apart(model: ModelConfig) -> None:
    if model.block and _mixes_tokens(model):
        raise UserError(
            f"{model.block.name} lets one token's output depend on another's, so decoding would "
            "differ from training; reach other tokens by context.attend or context.earlier alone"
        )


def described(config: ConfigDict, model: ModelConfig) -> dict[str, Any]:
    """What `config.json` keeps of the block."""
    assert model.block
    weights = [model.block.weights, model.block.matrix_weights]
    return {"file": stored_name(_KEY), "sha256": code_of(config, _KEY).sha256, "weights": weights}


def restored(config: ConfigDict, stored: Any, folder: epath.Path) -> ConfigDict:
    """A run's config, given what `described` returned."""
    if not config.model.block:
        return config
    weights = stored.get("weights") if isinstance(stored, dict) else None
    if not (is_pinned(config, _KEY) and isinstance(weights, list) and len(weights) == 2):
        raise UserError(f"{folder / 'config.json'} is damaged: it does not describe its block")
    return with_overrides(config, {"pinned.block_weights": weights})


_mixes_tokens = functools.cache(mixes_tokens_by_itself)


def _is_trusted(config: ConfigDict) -> bool:
    """It is if the user has named that very text, or trusted a run that has it."""
    return not is_pinned(config, _KEY) or pinned_files.is_read(config.model.block)


def _refuse(model: ModelConfig | None, *_: Any, name: str = "") -> NoReturn:
    name = model.block.name if model and model.block else name
    raise UserError(
        f"this run has a block of its own, {name}, and loading it runs that code; read its "
        f"{stored_name(_KEY)}, and then pass --trust-code (from Python, trust_code=True)"
    )

"""Decides whether a config may resume the run in a directory, and with which stored settings."""

import dataclasses
import json
import logging
from typing import Any

from ml_collections import ConfigDict

from igsm.data import DATA_VERSION
from igsm.errors import UserError
from igsm.runs import upgrade
from igsm.runs.config import (
    describe,
    differences,
    flatten,
    replaced_values,
    with_old_defaults,
    with_overrides,
    with_replaced,
)
from igsm.runs.config.pinned_code import code_keys, named_as_in, stored_name
from igsm.runs.run import Run

logger = logging.getLogger(__name__)

_NEVER_TAKEN = {
    # These are about one start, or its devices.
    *("train.stop_at", "train.max_minutes", "train.profile_at", "train.accept_new_data"),
    *("mesh", "model.attention", "train.peak_flops"),
    "pinned",
}


def step_to_resume(run: Run) -> int | None:
    """The newest checkpoint's step, if any. Raises UserError if the directory is another run's."""
    if run.path.exists() and not run.path.is_dir():
        raise UserError(f"{run.path} is a file; --workdir must be a directory")
    steps = run.steps()
    if not (run.path / "config.json").exists():
        if steps or (run.path / "metrics.jsonl").exists():
            raise UserError(f"{run.path} holds a run with no config.json; use another --workdir")
        return None
    stored = Run.open(run.path)
    if changes := differences(stored.config, run.config):
        remedy = "restore those values, or use another --workdir"
        if "train.steps" in changes:
            remedy += " (train.stop_at pauses a run; continue_from and init_from build on one)"
        for key in set(code_keys(stored.config)) & changes.keys():
            name = stored.config[key].rpartition(":")[2].partition("@")[0]
            remedy += f". The run's own copy is {key}={stored.path / stored_name(key)}:{name}"
        raise UserError(f"{run.path} holds a run whose {describe(changes)}; {remedy}")
    require_weights(stored)
    if not steps:
        return None
    run.checkpoint_id(steps[-1])
    return steps[-1]


def require_weights(stored: Run) -> None:
    if stored.has_lost_its_weights():
        raise UserError(
            f"the checkpoints of {stored.path} were removed, and training anew would overwrite "
            "its log; to start over, remove that directory or use another --workdir"
        )


def with_stored_settings(run: Run) -> Run:
    """The run in that directory, if it has a checkpoint, with the keys that the user has set."""
    if not (run.path / "config.json").exists() or not run.steps():
        return run
    stored = Run.open(run.path)
    # As its preset was then, so that the overrides which it stored are told from edits.
    as_then = with_old_defaults(run.config, upgrade.old_defaults(stored.defaults_version))
    config = with_old_defaults(run.config, stored.old_defaults())
    config = with_overrides(config, _stored_values(as_then, stored.config))
    if said := [f"{key}={x}" for key, x in flatten(config).items() if x != run.config[key]]:
        logger.warning("Going on with the run's own %s", ", ".join(said))
    config = named_as_in(stored.config, config)
    config.pinned.lexicon = stored.config.pinned.lexicon
    earlier = replaced_values(stored.config).items()
    still_in_force = {key: value for key, value in earlier if config[key] == stored.config[key]}
    config = with_replaced(config, still_in_force | replaced_values(config))
    return dataclasses.replace(stored, config=config)


def _stored_values(config: ConfigDict, stored: ConfigDict) -> dict[str, Any]:
    """Of the keys that the user has not set this time."""
    # Only an override may delete checkpoints that the run was keeping.
    taken = {
        "train.keep_last": max(stored.train.keep_last, config.train.keep_last),
        "train.keep_every": stored.train.keep_every or config.train.keep_every,
    }
    if config.model.unroll is None:
        taken["model.unroll"] = stored.model.unroll
    for key, replaced in replaced_values(stored).items():
        # Any other value than the one that was overridden comes from an edit or another preset.
        is_left_out = json.dumps(config[key]) == json.dumps(replaced)
        # To take code from the directory would run what the user has not named.
        if is_left_out and not {key, key.partition(".")[0]} & {*_NEVER_TAKEN, *code_keys(stored)}:
            taken[key] = stored[key]
    return {key: value for key, value in taken.items() if key not in replaced_values(config)}


def require_same_data(run: Run) -> None:
    if run.data_version != DATA_VERSION and not run.config.train.accept_new_data:
        raise UserError(
            f"{run.path} was trained on data version {run.data_version}, and this igsm draws "
            f"version {DATA_VERSION}; to go on with other problems than it would have met, give "
            "--config.train.accept_new_data=true"
        )

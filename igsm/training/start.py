"""Prepares a run directory for a start of training, and records that start."""

import datetime
import importlib.metadata
import json
import platform
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.data import DATA_VERSION
from igsm.errors import UserError
from igsm.runs import checkpoints, files, upgrade
from igsm.runs.checkpoints import Saves
from igsm.runs.measurements import Measurements, tasks_in
from igsm.runs.mesh.memory.training import SPLIT_KEYS, Split
from igsm.runs.results import Line, read_lines, write_lines
from igsm.runs.run import Run

_PACKAGES = ("igsm", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


def prepare_directory(run: Run, step: int | None, metrics: Sequence[Line] = ()) -> None:
    """Stores the config and any `metrics` that it takes over, and clears what a kill has left."""
    _saves_up_to(run, step).write(run.path)
    run.store_config()
    if metrics:
        write_lines(run.path / "metrics.jsonl", list(metrics))
    checkpoints.clear_unfinished(run.checkpoints)
    run.checkpoints.mkdir(exist_ok=True)


def _saves_up_to(run: Run, step: int | None) -> Saves:
    """The record to go on from, after the checkpoint at `step`. It reads the old config.json."""
    if step is None:
        return Saves({}, [])
    saves, steps = Saves.read(run.path) or Saves(_ids_in_results(run), []), run.steps()
    ids = {at: identity for at, identity in saves.ids.items() if at <= step}
    ids |= {at: _identity(run, at) for at in steps if at == step or at not in ids}
    every = Run.open(run.path).config.train.keep_every
    promised = [at for at in steps if at in saves.kept or (every and at % every == 0)]
    return Saves(ids, promised if run.config.train.keep_every else [])


def _identity(run: Run, step: int) -> str:
    try:
        return checkpoints.read_info(run.checkpoints / str(step))["id"]
    except UserError:  # an old checkpoint's damage need not stop the training
        return ""


def _ids_in_results(run: Run) -> dict[int, str]:
    """For a run with no record, of the checkpoints that are gone."""
    ids: dict[int, str] = {}
    for step in set(run.evaluated_steps()) - set(run.steps()):
        folder = run.results_folder(step)
        for task in tasks_in(folder):
            for stored in Measurements(folder, task).every():
                ids[step] = stored.checkpoint
    return ids


def record_start(run: Run, mesh: Mesh, step: int, split: Split) -> None:
    """Adds this start's versions, devices and split to `starts.jsonl`."""
    start = {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "step": step,
        "data_version": DATA_VERSION,
        "versions": library_versions(),
        **_devices(mesh),
        "asked": _asked(run.config),
        **split._asdict(),
    }
    path = run.path / "starts.jsonl"
    earlier = path.read_text() if path.exists() else ""
    files.write_atomically(path, earlier + json.dumps(start) + "\n")


def earlier_split(run: Run, mesh: Mesh) -> Split | None:
    """That of the directory's last start, unless the devices or the keys for them have changed.

    Any other would round differently.
    """
    stored, lines = Run.open(run.path).config, read_lines(run.path / "starts.jsonl") or [{}]
    unplanned = Split(*(stored[key] for key in SPLIT_KEYS))
    start = upgrade.start_line(lines[-1], _asked(stored), unplanned._asdict())
    if start["asked"] != _asked(run.config) or not _devices(mesh).items() <= start.items():
        return None
    return Split(*(start[field] for field in Split._fields))


def _asked(config: ConfigDict) -> dict[str, Any]:
    return {key: config[key] for key in (*SPLIT_KEYS, "mesh.fit_memory", "mesh.memory_gib")}


def _devices(mesh: Mesh) -> dict[str, object]:
    device = mesh.devices.flat[0]
    return {
        "platform": device.platform,
        "device_kind": device.device_kind,
        "devices": mesh.size,
        "processes": jax.process_count(),
        "mesh": dict(mesh.shape),
    }


def library_versions() -> dict[str, str | None]:
    return {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}}


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # run from a checkout, without installing
        return None

"""Orbax checkpoints: `STEP/weights`, `STEP/optimizer`, and `STEP/info` to vouch for them.

Listing and removal are done here, not by Orbax's manager. That takes a checkpoint which has lost
its commit file for an unfinished one and overwrites it, and a kill can leave one half removed.
"""

import asyncio
import concurrent.futures
import contextlib
import json
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils import epath
from ml_collections import ConfigDict

from igsm import models_check  # noqa: F401
from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.config.settings import decay_start
from igsm.runs.mesh.processes import exchange, is_main_process, on_main, together
from models.layout import leaf_name

_RECORD = "saves.json"
# On a disk a checkpoint gets its name once it is whole. In a bucket it gets this file.
_COMMIT_FILE = "commit_success.txt"
_UNFINISHED_SUFFIXES = (".orbax-checkpoint-tmp", ".removed")


class Saves(NamedTuple):
    """`saves.json`: the id of every checkpoint saved so far, and the steps never to delete."""

    ids: dict[int, str]  # of every checkpoint that was completed, by step
    kept: list[int]  # steps that an earlier `train.keep_every` promised to keep

    @staticmethod
    def read(run_path: epath.Path) -> "Saves | None":
        """None if the run has no such file."""
        try:
            stored = files.read_whole(run_path / _RECORD, json.loads)
            return Saves({int(step): id_ for step, id_ in stored["ids"].items()}, stored["kept"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{run_path / _RECORD} is damaged; remove it") from error

    def write(self, run_path: epath.Path) -> None:
        files.write_atomically(run_path / _RECORD, json.dumps(self._asdict()) + "\n")


def list_steps(folder: epath.Path) -> list[int]:
    """The steps whose saves were completed, oldest first."""
    if not folder.exists():
        return []
    return sorted(int(path.name) for path in folder.iterdir() if _is_checkpoint(path))


def read_info(path: epath.Path) -> dict[str, Any]:
    """The `id`, `step`, `config` and `checksums` saved with the checkpoint at `path`."""
    try:
        info = json.loads((path / "info" / "metadata").read_text())
        info = {key: info[key] for key in ("id", "step", "config", "checksums")}
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, "its info cannot be read") from error
    if str(info["step"]) != path.name:
        raise _damaged(path, f"it holds step {info['step']}")
    return info


def restore(path: epath.Path, item: str, shapes: Any) -> Any:
    """The `weights` or the `optimizer`, laid out as `shapes` say. All processes must call it."""
    targets = _by_name(shapes)
    on_main(lambda: _mend_index(path / item))

    def read() -> tuple[dict[str, jax.Array], int]:
        checksum = read_info(path)["checksums"][item]
        handler = ocp.StandardCheckpointHandler()
        try:
            arrays = handler.restore(path / item, args=ocp.args.StandardRestore(targets))
        except Exception as error:  # Orbax and TensorStore raise all kinds
            raise _damaged(path, f"reading its {item}: {_first_line(error)}") from error
        return arrays, checksum

    arrays, checksum = together(read)
    if int(jax.device_get(_checksum(arrays))) != checksum:
        raise _damaged(path, f"the checksum of its {item} is wrong")
    return jax.tree.unflatten(jax.tree.structure(shapes), [arrays[name] for name in targets])


def clear_unfinished(folder: epath.Path) -> None:
    """Removes what a kill during a save or a removal left. Only for the lease's holder."""
    for path in list(folder.iterdir()) if folder.exists() else []:
        uncommitted = _is_step(path.name) and files.in_bucket(path) and not _is_checkpoint(path)
        if uncommitted or path.name.endswith(_UNFINISHED_SUFFIXES):
            path.rmtree()


class Saver:
    """Saves in the background, and removes old checkpoints once the new one is whole."""

    def __init__(self, folder: epath.Path, config: ConfigDict) -> None:
        self._folder, self._config = folder, config
        self._checkpointer = ocp.AsyncCheckpointer(
            ocp.CompositeCheckpointHandler(),
            # Else a failure to make a folder leaves threads waiting for it.
            async_options=ocp.options.AsyncOptions(create_directories_asynchronously=False),
            temporary_path_class=(
                ocp.path.atomicity.CommitFileTemporaryPath if files.in_bucket(folder) else None
            ),
        )
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "checkpoint")
        self._saving: concurrent.futures.Future[None] | None = None

    def save(self, step: int, **trees: Any) -> None:
        """Returns once the trees are copied off the devices. All processes must call it."""
        self.wait()
        exchange(None)  # the main process may have been writing or removing for long
        items = {item: _by_name(tree) for item, tree in trees.items()}
        info = {
            "id": uuid.uuid4().hex,
            "step": step,
            "config": self._config.to_dict(),
            "checksums": {item: int(jax.device_get(_checksum(items[item]))) for item in items},
        }
        args = {item: ocp.args.StandardSave(arrays) for item, arrays in items.items()}
        try:
            self._checkpointer.save(
                self._folder / str(step),
                args=ocp.args.Composite(info=ocp.args.JsonSave(info), **args),
            )
        except Exception as error:
            raise self._failed(step, error) from error
        self._saving = self._thread.submit(self._finish, step, str(info["id"]))

    def check(self) -> None:
        """Raises OSError if the last save has failed."""
        if self._saving is not None and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self._thread.shutdown()

    def _finish(self, step: int, identity: str) -> None:
        try:
            self._checkpointer.wait_until_finished()
        except Exception as error:
            raise self._failed(step, error) from error
        if is_main_process():
            train, saves = self._config.train, Saves.read(self._folder.parent) or Saves({}, [])
            saves._replace(ids=saves.ids | {step: identity}).write(self._folder.parent)
            for old in list_steps(self._folder)[: -train.keep_last]:
                is_kept = old in saves.kept or (train.keep_every and old % train.keep_every == 0)
                if not (is_kept or 0 < old == decay_start(self._config)):
                    _remove(self._folder / str(old))

    def _failed(self, step: int, error: Exception) -> OSError:
        return OSError(
            f"could not save step {step} in {self._folder} ({_first_line(error)}); earlier "
            "checkpoints are intact, so mend that and run the command again"
        )


def _mend_index(item: epath.Path) -> None:
    """A checkpoint that was saved under a path with `[` in it may lack the index of its parts."""
    if not (item / "manifest.ocdbt").exists() and any(item.glob("ocdbt.process_*/manifest.ocdbt")):
        handlers = ocp.type_handlers
        with contextlib.suppress(Exception):  # reading it will name the damage
            merging = handlers.merge_ocdbt_per_process_files(item, handlers.get_ts_context(), False)
            asyncio.run(merging)


def _remove(path: epath.Path) -> None:
    """The first act takes the checkpoint off the list, so no reader finds half of one."""
    if files.in_bucket(path):
        (path / _COMMIT_FILE).unlink()
        path.rmtree()
    else:
        path.rename(path.with_name(f"{path.name}.removed")).rmtree()


def _is_step(name: str) -> bool:
    return name.isdecimal() and name == str(int(name))


def _is_checkpoint(path: epath.Path) -> bool:
    return _is_step(path.name) and (not files.in_bucket(path) or (path / _COMMIT_FILE).exists())


def _by_name(tree: Any) -> dict[str, Any]:
    """Plain names keep the stored form apart from Flax's and Optax's classes."""
    return {leaf_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


@jax.jit
def _checksum(arrays: Mapping[str, jax.Array]) -> jax.Array:
    """The sum of all 32-bit words, which is exact and so the same on any mesh."""
    return jnp.stack([_words(array).sum() for array in arrays.values()]).sum()


def _words(array: jax.Array) -> jax.Array:
    """A user's optimizer may keep random keys, flags and narrow numbers."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(array)
    if jnp.issubdtype(array.dtype, jnp.floating):
        array = jax.lax.bitcast_convert_type(array.astype(jnp.float32), jnp.uint32)
    return array.astype(jnp.uint32)


def _damaged(path: epath.Path, cause: str) -> UserError:
    return UserError(
        f"the checkpoint {path} is damaged ({cause}); it is left as it is: move it out of "
        "that folder to use the one before it"
    )


def _first_line(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0].split(" [")[0][:300]

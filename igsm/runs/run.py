"""`Run`: opens a run directory, and reads its config, metrics and weights."""

import dataclasses
import json
import logging
from typing import Any, NamedTuple

from etils import epath
from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.data import DATA_VERSION
from igsm.errors import UserError
from igsm.runs import checkpoints, files, lease, upgrade, vocabulary_file
from igsm.runs.checkpoints import Saves
from igsm.runs.config import describe, differences, pinned_code, user_block, with_overrides
from igsm.runs.config.settings import model_config, training_flops
from igsm.runs.mesh import make_mesh
from igsm.runs.mesh.hardware import has_bfloat16
from igsm.runs.mesh.processes import on_main, together
from igsm.runs.metrics import read_metrics
from igsm.runs.results import read_lines
from igsm.runs.upgrade import from_stored
from igsm.runs.weights import model_shapes
from models import Transformer

logger = logging.getLogger(__name__)

VERSIONS = {"format": 1, "data": DATA_VERSION, "defaults": upgrade.DEFAULTS_VERSION}


def _require_known(path: epath.Path, versions: dict[str, int]) -> None:
    for name, version in versions.items():
        if not 1 <= version <= VERSIONS[name]:
            raise UserError(
                f"{path} has {name} version {version}, and this igsm knows 1 to {VERSIONS[name]}; "
                "install the release named in its starts.jsonl, or a newer one"
            )


class Checkpoint(NamedTuple):
    step: int
    id: str  # drawn at random for each save: match results and probes on it
    model: Transformer


class Origin(NamedTuple):
    """The checkpoint that `train.init_from` gave a run its first weights from."""

    step: int = 0
    checkpoint: str = ""  # its id
    flops: int = 0  # that went into those weights, over all the runs behind them
    rows: int = 0  # those runs met no row from this index on
    first_row: int = 0  # of the run itself
    tokens: int = 0  # as `flops`, where known
    recipe: str = ""  # of a sweep's cell: how its training differed from this run's


@dataclasses.dataclass(frozen=True)
class Run:
    """Reading it changes nothing, and is safe beside a live trainer."""

    path: epath.Path
    config: ConfigDict
    data_version: int = DATA_VERSION  # the latest with the rows that it began its training with
    origin: Origin = dataclasses.field(default_factory=Origin)
    defaults_version: int = upgrade.DEFAULTS_VERSION  # that its config was made from

    @classmethod
    def open(cls, workdir: epath.PathLike, trust_code: bool = False) -> "Run":
        """If the run has a block of a user's own, its model loads only with `trust_code`."""
        path = files.resolve(workdir)
        file = path / "config.json"
        if not file.exists():
            raise UserError(f"{path} is not a run directory (it has no config.json); train first")
        try:
            stored = files.read_whole(file, json.loads)
            versions = {key: int(upgrade.stored_versions(stored)[key]) for key in VERSIONS}
            del stored["versions"]
            origin = Origin(**stored.pop("origin", {}))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{file} is damaged, or is not the config of an igsm run") from error
        _require_known(path, versions)
        code = stored.pop("code", None)
        config = vocabulary_file.restored(from_stored(stored), path)
        config = user_block.restored(config, code, path)
        pinned_code.restore(config, path, trust_code)
        data_version = upgrade.data_version(versions["data"], config)
        return cls(path, config, data_version, origin, versions["defaults"])

    def store_config(self) -> None:
        versions = VERSIONS | {"data": self.data_version, "defaults": self.defaults_version}
        stored = {"versions": versions, **self.config.to_dict()}
        del stored["pinned"]
        if self.origin.checkpoint:
            stored["origin"] = self.origin._asdict()
        if self.config.model.block:
            stored["code"] = user_block.described(self.config, model_config(self.config))
        pinned_code.store(self.config, self.path)
        vocabulary_file.store(self.config, self.path)
        files.write_atomically(self.path / "config.json", json.dumps(stored, indent=2) + "\n")

    @property
    def checkpoints(self) -> epath.Path:
        return self.path / "checkpoints"

    @property
    def lease(self) -> epath.Path:
        return self.path / "lease.json"

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        return checkpoints.list_steps(self.checkpoints)

    def flops(self, step: int) -> int:
        """That went into its weights at `step`, with those of its origin. 0 if not known."""
        if self.origin.checkpoint and not self.origin.flops:
            return 0
        return self.origin.flops + training_flops(self.config) // self.config.train.steps * step

    def tokens(self, step: int) -> int:
        """As `flops`."""
        if self.config.imported.vocab_size or (self.origin.checkpoint and not self.origin.tokens):
            return 0
        return self.origin.tokens + step * self.config.train.batch_size * self.config.data.context

    def old_defaults(self) -> dict[str, Any]:
        """Its values that were the default when it began, and no longer are."""
        then = upgrade.old_defaults(self.defaults_version)
        return {key: value for key, value in then.items() if self.config[key] == value}

    def is_finished(self) -> bool:
        return self.config.train.steps in self.steps()

    def has_lost_its_weights(self) -> bool:
        """Whether it has no checkpoint, and yet the log of a training that completed one."""
        if self.steps() or not (metrics := self.metrics()):
            return False
        if saves := Saves.read(self.path):
            return bool(saves.ids)
        # With no record, it goes by traces. A kill in the first save leaves that save's folder.
        train, starts = self.config.train, read_lines(self.path / "starts.jsonl")
        first = min(
            filter(None, (train.checkpoint_every, train.keep_every, train.stop_at, train.steps))
        )
        was_saving = self.checkpoints.exists() and any(self.checkpoints.iterdir())
        was_used = (self.path / "eval").exists() or any(start["step"] for start in starts)
        return was_used or (metrics[-1]["step"] >= first and not was_saving)

    def owns(self, step: int, checkpoint: str) -> bool:
        """Whether that id is of this run's weights at `step`, even if they have been removed."""
        if (self.checkpoints / str(step)).exists():
            return checkpoint == self.checkpoint_id(step)
        if saves := Saves.read(self.path):
            return checkpoint == saves.ids.get(step)
        return step <= self.config.train.steps

    def results_folder(self, step: int) -> epath.Path:
        return self.path / "eval" / str(step)

    def evaluated_steps(self) -> list[int]:
        folders = (self.path / "eval").iterdir() if (self.path / "eval").is_dir() else []
        return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())

    def has_live_trainer(self) -> bool:
        return lease.is_held(self.lease)

    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.path)

    def find_step(self, step: int | None = None) -> int:
        """`step`, or the newest. Raises UserError if it has no checkpoint."""
        steps = self.steps()
        if not steps and self.has_lost_its_weights():
            raise UserError(
                f"the checkpoints of {self.path} were removed; `igsm report` shows the results "
                "that it has"
            )
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet; train it first")
        if step is not None and step not in steps:
            listed = ", ".join(map(str, steps))
            raise UserError(f"{self.path} has no checkpoint of step {step}; it has {listed}")
        return steps[-1] if step is None else step

    def checkpoint_id(self, step: int) -> str:
        """The checkpoint's identity. Raises UserError if it is not of this run's config."""
        path = self.checkpoints / str(step)
        info = checkpoints.read_info(path)
        if changes := differences(from_stored(info["config"]), self.config):
            raise UserError(
                f"{path} is another model's checkpoint: its {describe(changes)} as in "
                "config.json; move it out of this run"
            )
        return info["id"]

    def load(self, mesh: Mesh | None = None, step: int | None = None) -> Checkpoint:
        """The weights of `step`, or the newest. All processes must call it.

        The mesh is by default of all devices.
        """
        mesh = make_mesh() if mesh is None else mesh
        if not isinstance(mesh, Mesh):
            raise UserError(f"{mesh!r} is no mesh; to load one step, call load(step=...)")
        vocabulary_file.require_same_tokens(self.config, self.path)
        shapes = model_shapes(self._config_for(mesh), mesh)
        if shapes.config.dtype != self.config.model.dtype:
            logger.info("These devices have no bfloat16, so the model computes in float32")
        while True:
            found = on_main(lambda: self.find_step(step))
            try:
                identity = together(lambda: self.checkpoint_id(found))  # noqa: B023
                model = checkpoints.restore(self.checkpoints / str(found), "weights", shapes)
                return Checkpoint(found, identity, model)
            except UserError:
                # Try again only if a live trainer removed it while it was being read.
                if found in on_main(self.steps):
                    raise

    def _config_for(self, mesh: Mesh) -> ConfigDict:
        """These devices may lack the trainer's kernel, or its precision."""
        dtype = self.config.model.dtype if has_bfloat16(mesh) else "float32"
        kernel = "plain" if self.config.model.attention == "plain" else "auto"
        return with_overrides(self.config, {"model.attention": kernel, "model.dtype": dtype})

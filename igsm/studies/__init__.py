"""The companion studies. Each is a package with `validate`, `run` and `report`."""

import importlib
import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.runs import files
from igsm.runs.cells import REPORT
from igsm.runs.config import call_config_file, flatten, with_overrides
from igsm.runs.config.allowed import Range, require_allowed
from igsm.runs.lease import locked
from igsm.runs.mesh.devices import all_devices
from igsm.studies.directory import STUDIES, Study

__all__ = ["load_study", "report_study", "run_study"]

PRESETS = ("reduced", "paper", "smoke")
_LARGEST_COUNT = 2**24
_LIMITS = {
    "seed": Range(most=math.inf),  # it is hashed
    "model.layers": Range(most=2**12),
    "sweep.layers": Range(most=2**12),
    "model.heads": Range(most=2**14),
    "train.batch_size": Range(most=2**22),
}


def _package(name: str) -> ModuleType:
    if name not in STUDIES:
        raise UserError(f"no study {name!r}; choose from {', '.join(STUDIES)}")
    return importlib.import_module(f"igsm.studies.{name}")


def load_study(
    name: str, config: str = "reduced", overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """The config of one of the study's presets, or of a file, with `overrides` by dotted key."""
    _package(name)
    loaded = call_config_file(f"{name}:{config}" if config in PRESETS else config)
    if not isinstance(loaded, ConfigDict) or "experiments" not in loaded:
        raise UserError(f"{config} is no config of a study; the presets are {', '.join(PRESETS)}")
    return with_overrides(call_config_file(name), {**flatten(loaded), **(overrides or {})})


def run_study(
    name: str, config: ConfigDict, workdir: epath.PathLike, recompute: bool = False
) -> epath.Path:
    """Starts or resumes the study in `workdir`, and returns the path of its report."""
    package = _package(name)
    require_allowed(config, allowed=_LIMITS, largest_count=_LARGEST_COUNT)
    package.validate(config)
    all_devices()
    with jax.default_matmul_precision("highest"):  # an accelerator's default is below float32
        package.run(Study(name, config, files.resolve(workdir), recompute))
    return report_study(workdir)


def report_study(workdir: epath.PathLike) -> epath.Path:
    """Writes `report/` from what the study's directory holds so far."""
    study = Study.open(workdir)
    with locked(study.path / REPORT):
        return _package(study.name).report(study)

"""A laboratory for how language models reason. docs/extending.md shows these names at work.

Each is imported at its first use, so that `igsm.checking` needs no JAX.
"""

import importlib
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from igsm.evaluator import evaluate
    from igsm.report.page import write_report
    from igsm.report.records import outcomes, results
    from igsm.runs.config import load_config
    from igsm.runs.run import Run
    from igsm.saving import save_run
    from igsm.sweep import run_sweep
    from igsm.training.loop import train
    from igsm.viewer import write_viewer

IMPORTED_AT = time.time()  # a source file that is newer need not be the code that runs

__all__ = [
    "Run",
    "evaluate",
    "load_config",
    "outcomes",
    "results",
    "run_sweep",
    "save_run",
    "train",
    "write_report",
    "write_viewer",
]

_HOMES = {
    "Run": "igsm.runs.run",
    "evaluate": "igsm.evaluator",
    "load_config": "igsm.runs.config",
    "outcomes": "igsm.report.records",
    "results": "igsm.report.records",
    "run_sweep": "igsm.sweep",
    "save_run": "igsm.saving",
    "train": "igsm.training.loop",
    "write_report": "igsm.report.page",
    "write_viewer": "igsm.viewer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'igsm' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__

"""The checks that need the devices or the generator, made before any cell trains.

They run in a worker, like every stage, since a process never gives its devices back.
"""

import functools
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from igsm import evaluator
from igsm.data.rows import check_context
from igsm.runs.config.settings import model_config, problem_set
from igsm.runs.config.user_block import require_tokens_apart
from igsm.runs.mesh import make_mesh
from igsm.runs.mesh.hardware import Hardware, hardware_of
from igsm.runs.mesh.memory.training import splits_that_fit
from igsm.runs.mesh.processes import on_main
from igsm.sweep.grid import blaming
from igsm.tasks import find_tasks
from igsm.training.monitor import monitor_rows
from igsm.training.step import check_users_functions


def check_memory(config: ConfigDict, tasks: Sequence[str], hardware: Hardware) -> None:
    """Raises UserError if any stage of a cell cannot be split to suit these devices."""
    splits_that_fit(config, hardware)
    monitor_rows(config, hardware)
    evaluator.check_memory(config, find_tasks(tasks), hardware)


def check(configs: Mapping[str, ConfigDict], tasks: Sequence[str]) -> None:
    """Raises UserError for the first cell that cannot run here. All processes must call it."""
    context_once = functools.cache(check_context)
    for name, config in configs.items():
        with blaming(name):
            mesh = make_mesh(config.mesh.fsdp)
            check_memory(config, tasks, hardware_of(config, mesh))
            check_users_functions(config, mesh)
            require_tokens_apart(model_config(config))
            on_main(functools.partial(context_once, problem_set(config), config.data.context))
            on_main(functools.partial(evaluator.check_sets, config, find_tasks(tasks)))

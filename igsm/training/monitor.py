"""Measures accuracy during training, every `train.eval_every` steps."""

import logging
from collections.abc import Callable

from jax.sharding import Mesh
from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.evaluation.evaluated import draw, solver
from igsm.evaluation.intervals import majority
from igsm.evaluation.searches import Decoder
from igsm.evaluation.sets import plain_set, validate_eval
from igsm.runs.config import is_unset
from igsm.runs.config.settings import model_config
from igsm.runs.mesh.hardware import Hardware
from igsm.runs.mesh.memory import state_bytes
from igsm.runs.mesh.memory.decoding import rows_to_decode
from igsm.runs.mesh.memory.training import held_between_steps
from models import Transformer

logger = logging.getLogger(__name__)


def monitor_rows(config: ConfigDict, hardware: Hardware) -> int:
    """The problems that a device decodes at once, or 0 if accuracy is never measured.

    Raises UserError if the user has asked for it, and it does not fit beside the training.
    """
    if not 0 < config.train.eval_every <= config.train.steps:
        return 0
    validate_eval(config)
    held = held_between_steps(config, hardware)
    try:
        return rows_to_decode(config, hardware, Decoder(), config.eval.monitor_problems, held)
    except UserError as error:
        _go_without(config, error)
        return 0


def _go_without(config: ConfigDict, refusal: UserError) -> None:
    if not is_unset(config, "train.eval_every"):
        raise refusal
    logger.warning("Decoding does not fit in memory beside training, so no accuracy is logged")


def accuracy_monitor(
    config: ConfigDict, mesh: Mesh, rows: int
) -> Callable[[Transformer], dict[str, float]]:
    """Greedy accuracy on a few fresh problems of the training distribution."""
    count = config.eval.monitor_problems
    state = state_bytes(model_config(config), config.mesh.fsdp)

    def measure(model: Transformer) -> dict[str, float]:
        drawn = draw(config, plain_set(config), count, stream="monitor")
        try:
            solving = solver(config, model, mesh, Decoder(), rows, state)
        except UserError as error:  # the compiler has the last word
            _go_without(config, error)
            return {}
        solutions = [each for _, of_chunk in solving.solve_chunks(drawn) for each in of_chunk]
        shares = {"accuracy": sum(x.verdict.correct for x in solutions) / count}
        if config.data.answer_only:
            shares["answer_accuracy"] = sum(x.verdict.answer_correct for x in solutions) / count
            shares["majority"] = majority(x.record for x in solutions)
        return shares

    return measure

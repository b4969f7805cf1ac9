"""The reversal curse and the need for chain of thought (arXiv 2405.04669)."""

import functools
import logging
from collections.abc import Callable

from ml_collections import ConfigDict

from igsm.errors import UserError
from igsm.requirements import require_among, require_at_least
from igsm.studies.directory import Outcome, Study
from igsm.studies.reversal import experiments
from igsm.studies.reversal.sections import EXPERIMENTS, report, verdict
from igsm.studies.reversal.sentences import SentenceTask
from igsm.studies.reversal.trials import KINDS, trials

__all__ = ["report", "run", "validate"]

logger = logging.getLogger(__name__)

_COUNTS = (
    *("seeds", "toy_seeds", "train.epochs", "train.batch_size", "machine.seeds_at_once"),
    *("bilinear.pairs", "bilinear.widths", "bilinear.steps", "one_layer.epochs"),
    *("in_context.epochs", "correlated.epochs"),
)
_AMOUNTS = (
    *("seed", "train.learning_rate", "train.weight_decay", "bilinear.init_std"),
    *("bilinear.learning_rate", "one_layer.learning_rate"),
)


def validate(config: ConfigDict) -> None:
    require_among(config, "experiments", tuple(EXPERIMENTS))
    require_at_least(config, dict.fromkeys(_COUNTS, 1) | dict.fromkeys(_AMOUNTS, 0))
    if 2 * config.bilinear.pairs > config.bilinear.tokens:
        raise UserError("bilinear.tokens must be at least twice bilinear.pairs, to make a split")
    SentenceTask.sized_by_vocabulary("chain", config.one_layer.vocabulary).check(
        "one_layer.vocabulary"
    )
    trials(config)


def run(study: Study) -> None:
    config, partial = study.config, functools.partial
    measurements: dict[str, Callable[[], Outcome]] = {}
    if "E1" in config.experiments:
        for width in config.bilinear.widths:
            measurements[f"E1, width={width}"] = partial(experiments.bilinear, config, width)
    if "E2" in config.experiments:
        for kind in KINDS.values():
            measurements[f"E2, {kind}"] = partial(experiments.one_layer, config, kind)
    for trial in trials(config):
        measurements[trial.name] = partial(experiments.transformer, study, trial)
    if "E5" in config.experiments:
        for experiment, kind in KINDS.items():
            measurements[f"E5, {kind}"] = partial(experiments.weights, study, experiment)

    study.run(measurements)
    logger.info("%s", verdict(study.lines()))

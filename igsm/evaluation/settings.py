"""What the `eval` keys of a config mean: the sets of problems, and the decoders."""

import dataclasses
from collections.abc import Iterable

from ml_collections import ConfigDict

from igsm.data import ProblemSet
from igsm.data.pieces import MAX_LENGTH
from igsm.errors import UserError
from igsm.evaluation.decoding import Decoder
from igsm.runs.config import require_at_least
from igsm.runs.settings import problem_set


def plain_set(config: ConfigDict, split: str = "train") -> ProblemSet:
    """The run's training distribution, without reask or retries."""
    return dataclasses.replace(problem_set(config), split=split, reask=False, retry_rate=0.0)


def exact_sets(
    config: ConfigDict, ops: Iterable[int], splits: Iterable[str], reask: bool = False
) -> list[ProblemSet]:
    return [
        dataclasses.replace(
            plain_set(config, split), max_op=op, exact_op=True, uniform_op=False, reask=reask
        )
        for split in splits
        for op in sorted(set(ops))
    ]


def table_of_sets(
    config: ConfigDict, ops: Iterable[int], splits: Iterable[str]
) -> list[ProblemSet]:
    """For each split: the training distribution, its longest problems, and each of `ops`."""
    ops = (config.data.max_op, *ops)
    sets = ([plain_set(config, split), *exact_sets(config, ops, [split])] for split in splits)
    return list(dict.fromkeys(each for of_split in sets for each in of_split))


def planning_sets(config: ConfigDict) -> list[ProblemSet]:
    return table_of_sets(config, config.eval.ops, config.eval.splits)


def accuracy_sets(config: ConfigDict) -> list[ProblemSet]:
    reasked = exact_sets(config, config.eval.reask_ops, config.eval.splits, reask=True)
    return planning_sets(config) + reasked


def decoders(config: ConfigDict) -> list[Decoder]:
    return [
        Decoder(name, config.eval.temperature, config.eval.beams) for name in config.eval.decoders
    ]


def validate_eval(config: ConfigDict) -> None:
    """Raises UserError for a wrong `eval` key, without touching a device."""
    counts = ("problems", "rows_per_device", "monitor_problems")
    require_at_least(
        config, {"eval.seed": 0, "mesh.memory_gib": 0} | {f"eval.{key}": 1 for key in counts}
    )
    if not 2 <= config.eval.context <= MAX_LENGTH:
        raise UserError(f"eval.context must be from 2 to {MAX_LENGTH}, not {config.eval.context}")
    if not accuracy_sets(config) or not decoders(config):
        raise UserError("eval.splits and eval.decoders must each name at least one")
